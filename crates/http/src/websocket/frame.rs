//! The frame layout of RFC 6455, section 5.2.

pub(super) const FIN: u8 = 0x80;
/// RSV1, which permessage-deflate sets on a compressed message's first frame.
pub(super) const COMPRESSED: u8 = 0x40;
const MASKED: u8 = 0x80;

pub(super) const CONTINUATION: u8 = 0;
pub(super) const TEXT: u8 = 1;
pub(super) const BINARY: u8 = 2;
pub(super) const CLOSE: u8 = 8;
pub(super) const PING: u8 = 9;
pub(super) const PONG: u8 = 10;

/// The longest payload whose length fits the second byte, and so the longest of a control frame.
pub(super) const SHORT: usize = 125;

pub(super) type Mask = [u8; 4];

/// What precedes a frame's payload.
#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    /// FIN, the three reserved bits and the opcode.
    pub first: u8,
    pub mask: Option<Mask>,
    /// The bytes of the header itself.
    pub size: usize,
    /// The bytes of the payload.
    pub length: u64,
}

impl Header {
    /// Reads the header at the start of `input`, if all of it is there.
    #[inline(always)]
    pub fn parse(input: &[u8]) -> Option<Self> {
        let (&[first, second], rest) = input.split_first_chunk()?;
        let (length, size) = match second & !MASKED {
            126 => (u16::from_be_bytes(*rest.first_chunk()?).into(), 4),
            127 => (u64::from_be_bytes(*rest.first_chunk()?), 10),
            short => (short.into(), 2),
        };
        let (mask, size) = match second & MASKED {
            0 => (None, size),
            _ => (Some(*input[size..].first_chunk()?), size + 4),
        };
        Some(Self { first, mask, size, length })
    }

    pub fn opcode(&self) -> u8 {
        self.first & 0x0f
    }

    pub fn reserved_bits(&self) -> u8 {
        self.first & 0x70
    }

    pub fn is_final(&self) -> bool {
        self.first & FIN != 0
    }
}

/// Appends one whole frame.
#[inline(always)]
pub(super) fn write(first: u8, mask: Option<Mask>, payload: &[u8], out: &mut Vec<u8>) {
    out.reserve(payload.len() + 14);
    write_header(first, mask, payload.len(), out);
    let start = out.len();
    out.extend_from_slice(payload);
    toggle_mask(&mut out[start..], mask);
}

#[inline(always)]
pub(super) fn write_header(first: u8, mask: Option<Mask>, length: usize, out: &mut Vec<u8>) {
    let masked = if mask.is_some() { MASKED } else { 0 };
    if length <= SHORT {
        out.extend_from_slice(&[first, masked | length as u8]);
    } else if let Ok(length) = u16::try_from(length) {
        let [high, low] = length.to_be_bytes();
        out.extend_from_slice(&[first, masked | 126, high, low]);
    } else {
        out.extend_from_slice(&[first, masked | 127]);
        out.extend_from_slice(&(length as u64).to_be_bytes());
    }
    if let Some(mask) = mask {
        out.extend_from_slice(&mask);
    }
}

/// Masks or unmasks in place.
#[inline(always)]
pub(super) fn toggle_mask(bytes: &mut [u8], mask: Option<Mask>) {
    let Some(mask) = mask else { return };
    let word = u32::from_ne_bytes(mask);
    let toggle = |bytes: &mut [u8; 4]| *bytes = (u32::from_ne_bytes(*bytes) ^ word).to_ne_bytes();
    let (words, tail) = bytes.as_chunks_mut();
    // Blocks of a fixed size compile to vector instructions with no set-up for short payloads.
    let (blocks, words) = words.as_chunks_mut::<16>();
    blocks.iter_mut().for_each(|block| block.iter_mut().for_each(toggle));
    words.iter_mut().for_each(toggle);
    for (byte, key) in tail.iter_mut().zip(mask) {
        *byte ^= key;
    }
}
