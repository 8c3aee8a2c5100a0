//! The encoders: one plain function for each way that a connection can frame its messages.

use spheromak_core::codec::{Encoder, Message};
use spheromak_core::{Error, Result};

use super::deflate::{self, NARROW_BITS, WIDE_BITS};
use super::frame::{self, BINARY, CLOSE, COMPRESSED, FIN, Mask, PONG, SHORT, TEXT};

/// The kind of a text message that came from a `str`, and so needs no check.
pub(super) const CHECKED_TEXT: u8 = u8::MAX;

/// How one side frames what it sends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Style {
    /// Clients mask their frames, and servers do not.
    pub is_client: bool,
    /// Whether a message of no stated kind is binary rather than text.
    pub is_binary: bool,
    /// The largest window that the peer can inflate, if permessage-deflate was agreed.
    pub window_bits: Option<u8>,
}

impl Style {
    pub fn encoder(self) -> Encoder {
        match (self.is_client, self.is_binary) {
            (false, false) => self.encoder_for::<false, false>(),
            (false, true) => self.encoder_for::<false, true>(),
            (true, false) => self.encoder_for::<true, false>(),
            (true, true) => self.encoder_for::<true, true>(),
        }
    }

    fn encoder_for<const CLIENT: bool, const IS_BINARY: bool>(self) -> Encoder {
        match self.window_bits {
            Some(WIDE_BITS) => encode::<CLIENT, IS_BINARY, WIDE_BITS>,
            Some(NARROW_BITS..) => encode::<CLIENT, IS_BINARY, NARROW_BITS>,
            _ => encode::<CLIENT, IS_BINARY, 0>,
        }
    }

    pub fn write_control(self, opcode: u8, payload: &[u8], out: &mut Vec<u8>) {
        frame::write(FIN | opcode, new_mask(self.is_client), payload, out);
    }
}

/// A mask must not be predictable from earlier ones (RFC 6455, section 5.3).
#[inline(always)]
fn new_mask(is_client: bool) -> Option<Mask> {
    is_client.then(|| rand::random::<u32>().to_ne_bytes())
}

#[cold]
fn not_text() -> Error {
    "a WebSocket text message must be UTF-8: state the kind websocket::BINARY, or set Config::binary"
        .into()
}

/// A message's kind is its opcode, or 0 for the connection's default. A window of 0 bits means no compression.
fn encode<const CLIENT: bool, const IS_BINARY: bool, const WINDOW_BITS: u8>(
    message: Message<'_>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let payload = message.payload;
    let opcode = match message.kind {
        CHECKED_TEXT if message.topic.is_none() => TEXT,
        0 if IS_BINARY => BINARY,
        0 | TEXT if simdutf8::basic::from_utf8(payload).is_err() => return Err(not_text()),
        0 | TEXT => TEXT,
        BINARY => BINARY,
        control @ CLOSE..=PONG if message.topic.is_none() && payload.len() <= SHORT => control,
        kind => return Err(format!("WebSocket cannot send this message as kind {kind}").into()),
    };
    let mask = new_mask(CLIENT);
    if WINDOW_BITS == 0 || opcode >= CLOSE {
        frame::write(FIN | opcode, mask, payload, out);
    } else {
        deflate::compress(payload, WINDOW_BITS, |shrunk| match shrunk {
            Some(shrunk) => frame::write(FIN | COMPRESSED | opcode, mask, shrunk, out),
            None => frame::write(FIN | opcode, mask, payload, out),
        });
    }
    Ok(())
}
