use std::marker::PhantomData;

use super::{Codec, Decoded, Message};
use crate::Result;

/// How a [`LengthPrefixed`] stream writes the length of each payload.
pub trait Prefix: Send + 'static {
    /// The payload's length and the size of the prefix itself, or `None` until the prefix is whole.
    fn read(input: &[u8]) -> Result<Option<(u64, usize)>>;

    /// Appends the prefix for a payload of `length` bytes. It fails if the length does not fit.
    fn write(length: u64, out: &mut Vec<u8>) -> Result<()>;
}

/// An unsigned length in `WIDTH` bytes, from 1 to 8. [`U32Be`] and its kin name the usual ones.
#[derive(Clone, Copy, Debug)]
pub struct Unsigned<const WIDTH: usize, const BIG_ENDIAN: bool>;

/// One byte.
pub type U8 = Unsigned<1, true>;
/// Two bytes, big-endian.
pub type U16Be = Unsigned<2, true>;
/// Two bytes, little-endian.
pub type U16Le = Unsigned<2, false>;
/// Four bytes, big-endian.
pub type U32Be = Unsigned<4, true>;
/// Four bytes, little-endian.
pub type U32Le = Unsigned<4, false>;
/// Eight bytes, big-endian.
pub type U64Be = Unsigned<8, true>;
/// Eight bytes, little-endian.
pub type U64Le = Unsigned<8, false>;

impl<const WIDTH: usize, const BIG_ENDIAN: bool> Unsigned<WIDTH, BIG_ENDIAN> {
    const LARGEST: u64 = {
        assert!(WIDTH >= 1 && WIDTH <= 8, "a prefix has from 1 to 8 bytes");
        u64::MAX >> (64 - 8 * WIDTH)
    };
}

impl<const WIDTH: usize, const BIG_ENDIAN: bool> Prefix for Unsigned<WIDTH, BIG_ENDIAN> {
    #[inline]
    fn read(input: &[u8]) -> Result<Option<(u64, usize)>> {
        Ok(input.first_chunk::<WIDTH>().map(|prefix| {
            let mut bytes = [0; 8];
            bytes[..WIDTH].copy_from_slice(prefix);
            if BIG_ENDIAN {
                bytes[..WIDTH].reverse();
            }
            (u64::from_le_bytes(bytes), WIDTH)
        }))
    }

    #[inline]
    fn write(length: u64, out: &mut Vec<u8>) -> Result<()> {
        if length > Self::LARGEST {
            return Err(
                format!("a message of {length} bytes overflows a {WIDTH}-byte prefix").into()
            );
        }
        match BIG_ENDIAN {
            true => out.extend_from_slice(&length.to_be_bytes()[8 - WIDTH..]),
            false => out.extend_from_slice(&length.to_le_bytes()[..WIDTH]),
        }
        Ok(())
    }
}

/// Seven bits a byte, the lowest first, with the high bit set on all but the last: unsigned
/// LEB128, as Protocol Buffers use it.
#[derive(Clone, Copy, Debug)]
pub struct Varint;

impl Prefix for Varint {
    #[inline]
    fn read(input: &[u8]) -> Result<Option<(u64, usize)>> {
        let mut length = 0;
        for (index, &byte) in input.iter().enumerate() {
            // The tenth byte has room for the 64th bit alone.
            if index == 9 && byte > 1 {
                return Err("a varint prefix overflows 64 bits".into());
            }
            length |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Ok(Some((length, index + 1)));
            }
        }
        Ok(None)
    }

    #[inline]
    fn write(mut length: u64, out: &mut Vec<u8>) -> Result<()> {
        while length >= 0x80 {
            out.push(length as u8 | 0x80);
            length >>= 7;
        }
        out.push(length as u8);
        Ok(())
    }
}

/// Frames that start with their payload's length, written as `P`. The handler gets the payload.
#[derive(Clone, Copy, Debug)]
pub struct LengthPrefixed<P = U32Be> {
    limit: usize,
    prefix: PhantomData<P>,
}

impl<P: Prefix> LengthPrefixed<P> {
    /// Payloads of at most `limit` bytes. The default is 16 MiB. A longer one is refused as soon
    /// as its prefix arrives.
    pub fn with_limit(limit: usize) -> Self {
        Self { limit, prefix: PhantomData }
    }
}

impl<P: Prefix> Default for LengthPrefixed<P> {
    fn default() -> Self {
        Self::with_limit(16 * 1024 * 1024)
    }
}

impl<P: Prefix> Codec for LengthPrefixed<P> {
    type Frame<'a> = &'a [u8];

    #[inline]
    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<&'a [u8]>> {
        let Some((length, start)) = P::read(input)? else {
            return Ok(Decoded::Incomplete);
        };
        if length > self.limit as u64 {
            let limit = self.limit;
            return Err(format!("a frame of {length} bytes is over the limit of {limit}").into());
        }
        Ok(match input[start..].get(..length as usize) {
            Some(payload) => Decoded::Frame(payload, start + payload.len()),
            None => Decoded::Incomplete,
        })
    }

    fn encode(message: Message<'_>, out: &mut Vec<u8>) -> Result<()> {
        P::write(message.payload.len() as u64, out)?;
        out.extend_from_slice(message.payload);
        Ok(())
    }
}
