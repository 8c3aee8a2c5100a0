//! The bytes of the model's protocol: numbered lines.

use std::sync::LazyLock;

use crate::program::GIANT_BYTES;

const PERIOD: usize = 89;

/// A number, and `bytes` of a pattern that depends on it and on the position.
pub fn line(number: usize, bytes: usize) -> String {
    static PATTERN: LazyLock<String> = LazyLock::new(|| {
        String::from_iter((b'!'..).take(PERIOD).map(char::from)).repeat(GIANT_BYTES / PERIOD + 2)
    });
    format!("{number} {}", &PATTERN[number % PERIOD..][..bytes])
}
