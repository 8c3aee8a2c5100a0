//! A request's head: its syntax, and the rules of RFC 9112 that decide where its body ends.

use std::mem::MaybeUninit;

use super::request::Terms;
use super::{Refusal, Request, Version, syntax};

const MAX_FIELDS: usize = 256;

/// The request whose head starts `input`, and the length of that head, if it is all there.
#[inline]
pub fn parse(input: &[u8]) -> Result<Option<(Request<'_>, usize)>, Refusal> {
    let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut parsed = httparse::Request::new(&mut []);
    let status = parsed
        .parse_with_uninit_headers(input, &mut fields)
        .map_err(|error| explain(error, input))?;
    let (httparse::Status::Complete(end), Some(method), Some(target)) =
        (status, parsed.method, parsed.path)
    else {
        return Ok(None);
    };
    let version = match parsed.version {
        Some(0) => Version::Http10,
        _ => Version::Http11,
    };
    if !target.starts_with('/') || method == "CONNECT" {
        check_unusual_target(method, target)?;
    }
    let mut seen = Seen::default();
    for field in parsed.headers.iter() {
        seen.note(field.name, field.value)?;
    }
    let is_current = version == Version::Http11;
    if is_current && !seen.host {
        return Err(Refusal::malformed("the Host header is missing"));
    }
    let request = Request {
        method,
        target,
        lines: &input[method.len() + target.len()..end],
        body: &[],
        length: seen.body_length(version)?,
        terms: Terms {
            version,
            is_head: method == "HEAD",
            keep_alive: !seen.close && (is_current || seen.keep_alive),
            expects_continue: is_current && seen.expects_continue,
        },
    };
    Ok(Some((request, end)))
}

#[cold]
fn explain(error: httparse::Error, input: &[u8]) -> Refusal {
    use httparse::Error::{HeaderName, HeaderValue, TooManyHeaders, Version};
    match error {
        TooManyHeaders => Refusal::new(431, "there are too many header fields"),
        HeaderName => Refusal::malformed("a header's name is malformed"),
        HeaderValue => Refusal::malformed("a header's value is malformed"),
        Version if names_another_version(input) => {
            Refusal::new(505, "this server speaks HTTP/1.1 and HTTP/1.0")
        }
        _ => Refusal::malformed("the request line is malformed"),
    }
}

fn names_another_version(input: &[u8]) -> bool {
    let version = input.splitn(3, |&byte| byte == b' ').nth(2);
    matches!(
        version.and_then(|version| version.strip_prefix(b"HTTP/")),
        Some([b'0' | b'2'..=b'9', ..])
    )
}

#[cold]
fn check_unusual_target(method: &str, target: &str) -> Result<(), Refusal> {
    let names_a_host =
        |(host, _): (&str, _)| !host.is_empty() && syntax::is_authority(host.as_ref());
    match (method, target) {
        ("CONNECT", _) => Err(Refusal::new(501, "this server is not a proxy")),
        ("OPTIONS", "*") => Ok(()),
        _ if syntax::split_absolute(target).is_some_and(names_a_host) => Ok(()),
        _ => Err(Refusal::malformed("the target is neither a path nor a URL")),
    }
}

/// The headers that matter to the protocol itself.
#[derive(Default)]
struct Seen {
    length: Option<u64>,
    host: bool,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
    coded: bool,
    chunked: bool,
    other_coding: bool,
}

impl Seen {
    #[inline]
    fn note(&mut self, name: &str, value: &[u8]) -> Result<(), Refusal> {
        match name.len() {
            4 if name.eq_ignore_ascii_case("host") => self.note_host(value),
            6 if name.eq_ignore_ascii_case("expect") => self.note_expectation(value),
            10 if name.eq_ignore_ascii_case("connection") => {
                for option in syntax::elements(value) {
                    self.close |= option.eq_ignore_ascii_case(b"close");
                    self.keep_alive |= option.eq_ignore_ascii_case(b"keep-alive");
                }
                Ok(())
            }
            14 if name.eq_ignore_ascii_case("content-length") => self.note_length(value),
            17 if name.eq_ignore_ascii_case("transfer-encoding") => self.note_codings(value),
            _ => Ok(()),
        }
    }

    #[inline]
    fn note_host(&mut self, value: &[u8]) -> Result<(), Refusal> {
        if self.host {
            return Err(Refusal::malformed("there is more than one Host header"));
        }
        if !syntax::is_authority(value) {
            return Err(Refusal::malformed("the Host header is malformed"));
        }
        self.host = true;
        Ok(())
    }

    fn note_expectation(&mut self, value: &[u8]) -> Result<(), Refusal> {
        for expectation in syntax::elements(value) {
            if !expectation.eq_ignore_ascii_case(b"100-continue") {
                return Err(Refusal::new(417, "only 100-continue can be expected"));
            }
            self.expects_continue = true;
        }
        Ok(())
    }

    fn note_length(&mut self, value: &[u8]) -> Result<(), Refusal> {
        match syntax::number(value, 10) {
            None => Err(Refusal::malformed("Content-Length is not a number")),
            Some(u64::MAX) => Err(Refusal::BODY_TOO_LARGE),
            Some(length) if *self.length.get_or_insert(length) == length => Ok(()),
            Some(_) => Err(Refusal::malformed("the Content-Length headers disagree")),
        }
    }

    fn note_codings(&mut self, value: &[u8]) -> Result<(), Refusal> {
        self.coded = true;
        for coding in syntax::elements(value) {
            if self.chunked {
                return Err(Self::NOT_CHUNKED);
            }
            self.chunked = coding.eq_ignore_ascii_case(b"chunked");
            self.other_coding |= !self.chunked;
        }
        Ok(())
    }

    const NOT_CHUNKED: Refusal = Refusal::malformed("Transfer-Encoding must end with one chunked");

    /// `None` for a chunked body. Whatever two servers could read differently is refused.
    #[inline]
    fn body_length(&self, version: Version) -> Result<Option<u64>, Refusal> {
        if !self.coded {
            Ok(Some(self.length.unwrap_or(0)))
        } else if self.length.is_some() {
            Err(Refusal::malformed("Content-Length and Transfer-Encoding exclude each other"))
        } else if version == Version::Http10 {
            Err(Refusal::malformed("HTTP/1.0 has no Transfer-Encoding"))
        } else if !self.chunked {
            Err(Self::NOT_CHUNKED)
        } else if self.other_coding {
            Err(Refusal::new(501, "chunked is the only transfer coding here"))
        } else {
            Ok(None)
        }
    }
}
