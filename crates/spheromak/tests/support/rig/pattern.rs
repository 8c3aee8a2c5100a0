//! Bytes that depend on their position, so that any loss, doubling or swap shows.

use std::ops::Range;
use std::sync::LazyLock;

/// A prime, so no buffer's size is a multiple of it.
const PERIOD: usize = 65_521;

static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut table = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut table);
    table
});

/// That part of an endless stream.
pub fn pattern(range: Range<usize>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(range.len());
    while bytes.len() < range.len() {
        let rest = &TABLE[(range.start + bytes.len()) % PERIOD..];
        bytes.extend_from_slice(&rest[..rest.len().min(range.len() - bytes.len())]);
    }
    bytes
}

#[track_caller]
pub fn assert_pattern(bytes: &[u8], start: usize) {
    let expected = pattern(start..start + bytes.len());
    if bytes != expected {
        let at = bytes.iter().zip(expected).position(|(found, expected)| *found != expected);
        panic!("the stream is wrong at byte {}", start + at.unwrap());
    }
}
