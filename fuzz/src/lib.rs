//! What the fuzz targets share: each parses its input whole and in pieces, and compares.

#[path = "../../crates/spheromak/tests/support/split.rs"]
pub mod split;

use std::fmt::Debug;

use spheromak::codec::{Codec, Frame};

/// A fuzzer's input: a byte of options, a byte that says where to cut, and the stream.
pub struct Case<'a> {
    pub options: u8,
    pub cutting: u8,
    pub stream: &'a [u8],
}

impl<'a> Case<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        match *input {
            [options, cutting, ref stream @ ..] => Self { options, cutting, stream },
            _ => Self { options: 0, cutting: 0, stream: &[] },
        }
    }

    /// A limit from the options' upper half: mostly one that short inputs reach.
    pub fn limit(&self) -> usize {
        match usize::from(self.options >> 4) {
            0 => 1 << 20,
            size => size * size,
        }
    }

    /// Asserts that `parse` makes the same of the stream whole, byte by byte, and in random pieces.
    pub fn compare<T: Debug + PartialEq>(&self, mut parse: impl FnMut(Vec<&'a [u8]>) -> T) -> T {
        let whole = parse(vec![self.stream]);
        assert_eq!(parse(self.stream.chunks(1).collect()), whole, "byte by byte, and whole");
        assert_eq!(parse(self.pieces()), whole, "in pieces, and whole");
        whole
    }

    /// [Compares](Self::compare) all that a codec does. `own` copies a frame.
    pub fn compare_codec<C: Codec, T: Debug + PartialEq>(
        &self,
        codec: impl Fn() -> C,
        mut own: impl FnMut(Frame<'_, C>) -> T,
    ) -> Vec<T> {
        self.compare(|pieces| split::drive(codec(), pieces, &mut own)).frames
    }

    fn pieces(&self) -> Vec<&'a [u8]> {
        let mut random = fastrand::Rng::with_seed(self.cutting.into());
        let (mut rest, longest) = (self.stream, 2 << (self.cutting % 10));
        std::iter::from_fn(|| {
            let length = random.usize(1..=longest).min(rest.len());
            rest.split_off(..length).filter(|piece| !piece.is_empty())
        })
        .collect()
    }
}
