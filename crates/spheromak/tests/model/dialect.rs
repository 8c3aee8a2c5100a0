//! The two codecs that the model's handlers speak. Each makes a handler of another type.

use spheromak::Result;
use spheromak::codec::{Byte, Codec, Decoded, Delimited, Frame, Lines, Message};

pub const NEWLINE: u8 = b'\n';
pub const NUL: u8 = 0;

pub trait Dialect: Codec {
    /// The byte that ends each message, in both directions.
    const ENDING: u8;
    type Other: Dialect;

    fn text<'a>(frame: Frame<'a, Self>) -> &'a [u8];
}

impl Dialect for Lines {
    const ENDING: u8 = NEWLINE;
    type Other = Records;

    fn text<'a>(frame: Frame<'a, Self>) -> &'a [u8] {
        frame.as_bytes()
    }
}

/// Messages that end in a zero byte. As with [`Lines`], the last one needs no ending.
#[derive(Default)]
pub struct Records(Delimited<Byte<NUL>>);

impl Codec for Records {
    type Frame<'a> = &'a [u8];

    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<&'a [u8]>> {
        self.0.decode(input)
    }

    fn decode_last<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<&'a [u8]>> {
        Ok(Decoded::Frame(input, input.len()))
    }

    fn encode(message: Message<'_>, out: &mut Vec<u8>) -> Result<()> {
        Delimited::<Byte<NUL>>::encode(message, out)
    }
}

impl Dialect for Records {
    const ENDING: u8 = NUL;
    type Other = Lines;

    fn text<'a>(frame: Frame<'a, Self>) -> &'a [u8] {
        frame
    }
}

/// The ending that is in use after so many changes of dialect.
pub fn ending_after(changes: usize) -> u8 {
    [NEWLINE, NUL][changes % 2]
}
