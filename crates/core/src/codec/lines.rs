use super::{Codec, Decoded, Message};
use crate::Result;

/// UTF-8 lines that end in LF or CRLF. The handler gets each without its ending, also a last line
/// that has none. Messages go out with an LF behind them.
///
/// Sending a message that contains an LF is an error, since the peer would take it for two. Send
/// each line by itself, or [`write`](crate::Connection::write) text that has its own endings.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    limit: usize,
    searched: usize,
}

impl Lines {
    /// Lines of at most `limit` bytes, not counting the ending. The default is 64 KiB.
    pub fn with_limit(limit: usize) -> Self {
        Self { limit, searched: 0 }
    }

    #[inline]
    fn without_ending<'a>(&self, line: &'a [u8]) -> Result<&'a [u8]> {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > self.limit {
            return Err(format!("a line is longer than {} bytes", self.limit).into());
        }
        Ok(line)
    }

    #[inline]
    fn frame<'a>(&mut self, line: &'a [u8], used: usize) -> Result<Decoded<&'a str>> {
        self.searched = 0;
        let text = simdutf8::basic::from_utf8(self.without_ending(line)?);
        Ok(Decoded::Frame(text.map_err(|_| "a line is not UTF-8")?, used))
    }
}

impl Default for Lines {
    fn default() -> Self {
        Self::with_limit(64 * 1024)
    }
}

impl Codec for Lines {
    type Frame<'a> = &'a str;

    #[inline]
    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<&'a str>> {
        let Some(found) = memchr::memchr(b'\n', &input[self.searched..]) else {
            self.searched = input.len();
            return self.without_ending(input).map(|_| Decoded::Incomplete);
        };
        let end = self.searched + found;
        self.frame(&input[..end], end + 1)
    }

    fn decode_last<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<&'a str>> {
        self.frame(input, input.len())
    }

    fn encode(message: Message<'_>, out: &mut Vec<u8>) -> Result<()> {
        if memchr::memchr(b'\n', message.payload).is_some() {
            return Err(
                "a message for `Lines` contains a line feed; send each line by itself".into()
            );
        }
        out.extend_from_slice(message.payload);
        out.push(b'\n');
        Ok(())
    }
}
