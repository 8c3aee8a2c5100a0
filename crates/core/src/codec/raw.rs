use super::{Codec, Decoded};
use crate::Result;

/// No framing: the handler gets bytes as they arrive, and may change them in place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Codec for Raw {
    type Frame<'a> = &'a mut [u8];

    const HAS_MESSAGES: bool = false;

    #[inline]
    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<&'a mut [u8]>> {
        let length = input.len();
        Ok(Decoded::Frame(input, length))
    }
}
