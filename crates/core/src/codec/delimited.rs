use std::marker::PhantomData;

use memchr::memmem;

use super::{Codec, Decoded, Message};
use crate::Result;

/// The bytes that end each frame of a [`Delimited`] stream.
///
/// ```
/// use spheromak::codec::{Delimited, Delimiter};
///
/// struct Netconf;
///
/// impl Delimiter for Netconf {
///     const BYTES: &'static [u8] = b"]]>]]>";
/// }
///
/// let codec = Delimited::<Netconf>::with_limit(1 << 20);
/// ```
pub trait Delimiter: Send + 'static {
    /// At least one byte.
    const BYTES: &'static [u8];
}

/// A delimiter of one byte, such as `Byte<0>` or `Byte<b';'>`.
#[derive(Clone, Copy, Debug)]
pub struct Byte<const BYTE: u8>;

impl<const BYTE: u8> Delimiter for Byte<BYTE> {
    const BYTES: &'static [u8] = &[BYTE];
}

/// Exactly CR LF. [`Lines`](super::Lines) also takes a bare LF.
#[derive(Clone, Copy, Debug)]
pub struct CrLf;

impl Delimiter for CrLf {
    const BYTES: &'static [u8] = b"\r\n";
}

/// Frames that each end in `D`. The handler gets them without it.
///
/// Sending a message that the peer would cut in two is an error.
#[derive(Clone, Copy, Debug)]
pub struct Delimited<D> {
    limit: usize,
    /// No delimiter starts before this offset.
    searched: usize,
    delimiter: PhantomData<D>,
}

impl<D: Delimiter> Delimited<D> {
    /// Frames of at most `limit` bytes, not counting the delimiter. The default is 64 KiB.
    pub fn with_limit(limit: usize) -> Self {
        Self { limit, searched: 0, delimiter: PhantomData }
    }

    #[inline]
    fn find(bytes: &[u8]) -> Option<usize> {
        const { assert!(!D::BYTES.is_empty(), "a delimiter needs at least one byte") };
        match *D::BYTES {
            [byte] => memchr::memchr(byte, bytes),
            _ => memmem::find(bytes, D::BYTES),
        }
    }
}

impl<D: Delimiter> Default for Delimited<D> {
    fn default() -> Self {
        Self::with_limit(64 * 1024)
    }
}

impl<D: Delimiter> Codec for Delimited<D> {
    type Frame<'a> = &'a [u8];

    #[inline]
    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<&'a [u8]>> {
        let found = Self::find(&input[self.searched..]).map(|at| self.searched + at);
        let end = found.unwrap_or((input.len() + 1).saturating_sub(D::BYTES.len()));
        if end > self.limit {
            return Err(format!("a frame is longer than {} bytes", self.limit).into());
        }
        if found.is_none() {
            self.searched = end;
            return Ok(Decoded::Incomplete);
        }
        self.searched = 0;
        Ok(Decoded::Frame(&input[..end], end + D::BYTES.len()))
    }

    fn encode(message: Message<'_>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.extend_from_slice(message.payload);
        out.extend_from_slice(D::BYTES);
        // Searching both together also finds a delimiter that starts in the payload's last bytes.
        if Self::find(&out[start..]) != Some(message.payload.len()) {
            out.truncate(start);
            return Err("a message contains the delimiter".into());
        }
        Ok(())
    }
}
