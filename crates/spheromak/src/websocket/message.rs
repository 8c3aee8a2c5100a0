//! Whole messages, as handlers get and send them.

use super::{Close, frame};
use crate::Connection;

/// A whole message: unmasked, put together and inflated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// Text, checked to be UTF-8.
    Text(&'a str),
    /// Any bytes.
    Binary(&'a [u8]),
}

impl<'a> Message<'a> {
    /// The payload, of either kind.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }

    /// The text. For a binary message the error, returned with `?`, closes with code 1003.
    pub fn text(self) -> Result<&'a str, Close> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Binary(_) => Err(Close::new(Close::UNSUPPORTED, "only text is accepted")),
        }
    }

    #[inline(always)]
    pub(super) fn checked(is_text: bool, payload: &'a [u8]) -> Result<Self, Close> {
        if !is_text {
            return Ok(Self::Binary(payload));
        }
        let text = simdutf8::basic::from_utf8(payload);
        text.map(Self::Text).map_err(|_| Close::not_utf8())
    }
}

/// Sends on a WebSocket connection with the kind of message stated. Plain
/// [`send`](Connection::send) leaves the kind to [`Config::binary`](super::Config::binary).
pub trait SendMessage {
    /// Queues a text or a binary message.
    fn send_message(&mut self, message: Message<'_>);
}

impl SendMessage for Connection<'_> {
    #[inline]
    fn send_message(&mut self, message: Message<'_>) {
        let opcode = match message {
            Message::Text(_) => frame::TEXT,
            Message::Binary(_) => frame::BINARY,
        };
        self.send_as(opcode, message.as_bytes());
    }
}
