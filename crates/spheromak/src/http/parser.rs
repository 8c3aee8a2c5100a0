//! Cuts a stream of bytes into requests and pieces of their bodies.

use std::time::{Duration, Instant};

use super::{Limits, Refusal, Request, head, syntax, wire};
use crate::CloseReason;
use crate::codec::{Codec, Decoded};

/// Blank lines before a request count as progress, so there must be an end to them.
const MAX_BLANK_BYTES: u16 = 256;
const MAX_CHUNK_LINE: usize = 4096;

/// What [`Parser`] finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    /// A request with all of its body, if it has one.
    Whole(Request<'a>),
    /// A request whose body follows.
    Head(Request<'a>),
    /// A piece of the body, without the chunked framing.
    Body {
        /// The bytes. Only the last piece can be empty.
        data: &'a [u8],
        /// Whether the request ends here.
        last: bool,
    },
    /// A request that cannot be served. The rest of the stream is skipped.
    ///
    /// It is not an error of the codec, since only the handler knows whether a response has begun.
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Expecting {
    Head { blank_bytes: u16 },
    Body { left: u64 },
    ChunkSize,
    Chunk { left: u64 },
    ChunkEnd,
    Trailer { room: usize },
    Nothing,
}

const NEXT_REQUEST: Expecting = Expecting::Head { blank_bytes: 0 };

type Step<'a> = Result<Decoded<Part<'a>>, Refusal>;

/// The [`Codec`] for HTTP/1.1 requests. It never copies or allocates.
///
/// Lines of the head may end in LF alone. Those of a chunked body may not, because proxies
/// disagree on what that would mean. Trailers are checked and dropped.
///
/// ```
/// use spheromak::codec::{Codec, Decoded};
/// use spheromak::http::{Parser, Part};
///
/// let mut input = *b"GET /a?b HTTP/1.1\r\nHost: example.com\r\n\r\n";
/// let mut parser = Parser::default();
/// let Decoded::Frame(Part::Whole(request), _) = parser.decode(&mut input)? else { panic!() };
/// assert_eq!((request.path(), request.host()), ("/a", Some("example.com")));
/// # spheromak::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Parser {
    expecting: Expecting,
    /// How much of the input is known not to hold the end of the head or the line.
    searched: usize,
    max_head: usize,
    request_timeout: Duration,
}

impl Default for Parser {
    fn default() -> Self {
        Self::new(&Limits::default())
    }
}

impl Parser {
    /// A parser that keeps to the limits on a head's size and a request's time.
    pub fn new(limits: &Limits) -> Self {
        Self {
            expecting: NEXT_REQUEST,
            searched: 0,
            max_head: limits.max_head,
            request_timeout: limits.request_timeout,
        }
    }

    #[inline]
    fn head<'a>(&mut self, input: &'a [u8], blank_bytes: u16) -> Step<'a> {
        if let [b'\r' | b'\n', ..] = input {
            return self.blank_line(input, blank_bytes);
        }
        let allowed = &input[..input.len().min(self.max_head)];
        let has_room = allowed.len() < self.max_head;
        // A head is parsed when it begins and when it ends, however many reads lie between.
        let is_unfinished = self.searched > 0 && has_room && !self.finds_blank_line(allowed);
        let parsed = if is_unfinished { None } else { head::parse(allowed)? };
        let Some((mut request, end)) = parsed else {
            self.searched = allowed.len();
            return has_room.then_some(Decoded::Incomplete).ok_or(Refusal::HEAD_TOO_LARGE);
        };
        self.searched = 0;
        self.expecting = match request.length {
            Some(length) if length <= (input.len() - end) as u64 => {
                request.body = &input[end..][..length as usize];
                self.expecting = NEXT_REQUEST;
                let used = end + request.body.len();
                return Ok(Decoded::Frame(Part::Whole(request), used));
            }
            Some(left) => Expecting::Body { left },
            None => Expecting::ChunkSize,
        };
        Ok(Decoded::Frame(Part::Head(request), end))
    }

    fn finds_blank_line(&self, input: &[u8]) -> bool {
        let fresh = &input[self.searched.saturating_sub(2)..];
        memchr::memchr_iter(b'\n', fresh)
            .any(|end| matches!(fresh[end + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
    }

    #[cold]
    fn blank_line<'a>(&mut self, input: &[u8], so_far: u16) -> Step<'a> {
        let length = match input {
            [b'\r'] => return Ok(Decoded::Incomplete),
            [b'\n', ..] if so_far < MAX_BLANK_BYTES => 1,
            [b'\r', b'\n', ..] if so_far < MAX_BLANK_BYTES => 2,
            _ => return Err(Refusal::malformed("the request line is missing")),
        };
        let blank_bytes = so_far + length;
        self.expecting = Expecting::Head { blank_bytes };
        Ok(Decoded::Skip(length.into()))
    }

    fn body<'a>(&mut self, input: &'a [u8]) -> Step<'a> {
        match &mut self.expecting {
            Expecting::Body { left } | Expecting::Chunk { left } => {
                let data = &input[..(*left).min(input.len() as u64) as usize];
                *left -= data.len() as u64;
                self.expecting = match self.expecting {
                    Expecting::Body { left: 0 } => NEXT_REQUEST,
                    Expecting::Chunk { left: 0 } => Expecting::ChunkEnd,
                    unfinished => unfinished,
                };
                let last = self.expecting == NEXT_REQUEST;
                Ok(Decoded::Frame(Part::Body { data, last }, data.len()))
            }
            Expecting::ChunkSize => self.chunk_size(input),
            Expecting::ChunkEnd => match input {
                [b'\r'] => Ok(Decoded::Incomplete),
                [b'\r', b'\n', ..] => {
                    self.expecting = Expecting::ChunkSize;
                    Ok(Decoded::Skip(2))
                }
                _ => Err(Refusal::malformed("a chunk does not end where it should")),
            },
            &mut Expecting::Trailer { room } => self.trailer(input, room),
            Expecting::Head { .. } | Expecting::Nothing => Ok(Decoded::Skip(input.len())),
        }
    }

    fn chunk_size<'a>(&mut self, input: &[u8]) -> Step<'a> {
        const MALFORMED: Refusal = Refusal::malformed("a chunk's size is malformed");
        let Some(line) = self.line(input, MAX_CHUNK_LINE, MALFORMED)? else {
            return Ok(Decoded::Incomplete);
        };
        let size = line.split(|&byte| byte == b';').next().unwrap_or(line);
        self.expecting = match syntax::number(size.trim_ascii_end(), 16) {
            None | Some(u64::MAX) => return Err(MALFORMED),
            Some(0) => Expecting::Trailer { room: self.max_head },
            Some(left) => Expecting::Chunk { left },
        };
        Ok(Decoded::Skip(line.len() + 2))
    }

    fn trailer<'a>(&mut self, input: &[u8], room: usize) -> Step<'a> {
        let Some(line) = self.line(input, room, Refusal::HEAD_TOO_LARGE)? else {
            return Ok(Decoded::Incomplete);
        };
        let used = line.len() + 2;
        if line.is_empty() {
            self.expecting = NEXT_REQUEST;
            let (data, last) = (&[], true);
            return Ok(Decoded::Frame(Part::Body { data, last }, used));
        }
        if !memchr::memchr(b':', line).is_some_and(|colon| syntax::is_token(&line[..colon])) {
            return Err(Refusal::malformed("a trailer is malformed"));
        }
        self.expecting = Expecting::Trailer { room: room - used };
        Ok(Decoded::Skip(used))
    }

    /// A line of the chunked framing, without its CRLF, which counts toward `limit`.
    fn line<'a>(
        &mut self,
        input: &'a [u8],
        limit: usize,
        too_long: Refusal,
    ) -> Result<Option<&'a [u8]>, Refusal> {
        let allowed = &input[..input.len().min(limit)];
        let Some(found) = memchr::memchr(b'\n', &allowed[self.searched..]) else {
            self.searched = allowed.len();
            return (allowed.len() < limit).then_some(None).ok_or(too_long);
        };
        let end = std::mem::take(&mut self.searched) + found;
        match input[..end].strip_suffix(b"\r") {
            Some(line) if syntax::is_field_value(line) => Ok(Some(line)),
            _ => Err(Refusal::malformed(
                "a line of a chunked body must end in CRLF and hold no control character",
            )),
        }
    }

    #[cold]
    fn refuse<'a>(&mut self, refusal: Refusal, input: &[u8]) -> Decoded<Part<'a>> {
        self.expecting = Expecting::Nothing;
        self.searched = 0;
        Decoded::Frame(Part::Refused(refusal), input.len())
    }
}

impl Codec for Parser {
    type Frame<'a> = Part<'a>;

    #[inline]
    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> crate::Result<Decoded<Part<'a>>> {
        let step = match self.expecting {
            Expecting::Head { blank_bytes } => self.head(input, blank_bytes),
            _ => self.body(input),
        };
        Ok(step.unwrap_or_else(|refusal| self.refuse(refusal, input)))
    }

    fn decode_last<'a>(&'a mut self, input: &'a mut [u8]) -> crate::Result<Decoded<Part<'a>>> {
        let fault = match self.expecting {
            Expecting::Head { .. } => head::parse(input).err(),
            _ => None,
        };
        Ok(self.refuse(fault.unwrap_or(Refusal::CUT_SHORT), input))
    }

    fn farewell(&mut self, reason: &CloseReason, out: &mut Vec<u8>) {
        // Within a body a response may have begun, which another would corrupt.
        if matches!(reason, CloseReason::TimedOut) && !self.is_mid_message() {
            wire::write_failure(408, "the request took too long", false, Instant::now(), out);
        }
    }

    fn is_mid_message(&self) -> bool {
        !matches!(self.expecting, Expecting::Head { .. } | Expecting::Nothing)
    }

    fn patience(&self) -> Option<Duration> {
        Some(self.request_timeout)
    }
}
