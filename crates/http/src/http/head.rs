//! A request's head: the rules of RFC 9112 that decide where its body ends.

use super::request::Terms;
use super::scanner::{Scanner, Stop};
use super::{Refusal, Request, Version, syntax};

const MAX_FIELDS: usize = 256;

type Checked<T = ()> = Result<T, &'static Refusal>;

/// The request whose head starts `input`, and the length of that head.
#[inline(always)]
pub fn parse(input: &[u8]) -> Result<(Request<'_>, usize), Stop> {
    let mut scanner = Scanner(input);
    let (method, target, version) = (scanner.method()?, scanner.target()?, scanner.version()?);
    if !target.starts_with('/') || method == "CONNECT" {
        check_unusual_target(method, target).map_err(Stop::Refused)?;
    }
    let (lines, mut seen) = (scanner.0, Seen::default());
    while let name @ [_, ..] = scanner.name()? {
        seen.note(name, scanner.value()?).map_err(Stop::Refused)?;
    }
    let is_current = version == Version::Http11;
    if is_current && !seen.host {
        return Err(Stop::Refused(const { &Refusal::malformed("the Host header is missing") }));
    }
    let request = Request {
        method,
        target,
        lines: &lines[..lines.len() - scanner.0.len()],
        body: &[],
        length: seen.body_length(version).map_err(Stop::Refused)?,
        terms: Terms {
            version,
            is_head: method == "HEAD",
            keep_alive: !seen.close && (is_current || seen.keep_alive),
            expects_continue: is_current && seen.expects_continue,
        },
    };
    Ok((request, input.len() - scanner.0.len()))
}

#[cold]
fn check_unusual_target(method: &str, target: &str) -> Checked {
    let names_a_host =
        |(host, _): (&str, _)| !host.is_empty() && syntax::is_authority(host.as_ref());
    match (method, target) {
        ("CONNECT", _) => Err(const { &Refusal::new(501, "this server is not a proxy") }),
        ("OPTIONS", "*") => Ok(()),
        _ if syntax::split_absolute(target).is_some_and(names_a_host) => Ok(()),
        _ => Err(const { &Refusal::malformed("the target is neither a path nor a URL") }),
    }
}

/// The headers that matter to the protocol itself.
#[derive(Default)]
struct Seen {
    count: usize,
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
    #[inline(always)]
    fn note(&mut self, name: &[u8], value: &[u8]) -> Checked {
        self.count += 1;
        if self.count > MAX_FIELDS {
            return Err(const { &Refusal::new(431, "there are too many header fields") });
        }
        match name.len() {
            4 if name.eq_ignore_ascii_case(b"host") => self.note_host(value),
            6 if name.eq_ignore_ascii_case(b"expect") => self.note_expectation(value),
            10 if name.eq_ignore_ascii_case(b"connection") => {
                for option in syntax::elements(value) {
                    self.close |= option.eq_ignore_ascii_case(b"close");
                    self.keep_alive |= option.eq_ignore_ascii_case(b"keep-alive");
                }
                Ok(())
            }
            14 if name.eq_ignore_ascii_case(b"content-length") => self.note_length(value),
            17 if name.eq_ignore_ascii_case(b"transfer-encoding") => self.note_codings(value),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn note_host(&mut self, value: &[u8]) -> Checked {
        if self.host {
            return Err(const { &Refusal::malformed("there is more than one Host header") });
        }
        if !syntax::is_authority(value.trim_ascii()) {
            return Err(const { &Refusal::malformed("the Host header is malformed") });
        }
        self.host = true;
        Ok(())
    }

    fn note_expectation(&mut self, value: &[u8]) -> Checked {
        for expectation in syntax::elements(value) {
            if !expectation.eq_ignore_ascii_case(b"100-continue") {
                return Err(const { &Refusal::new(417, "only 100-continue can be expected") });
            }
            self.expects_continue = true;
        }
        Ok(())
    }

    fn note_length(&mut self, value: &[u8]) -> Checked {
        match syntax::number(value.trim_ascii(), 10) {
            None => Err(const { &Refusal::malformed("Content-Length is not a number") }),
            Some(u64::MAX) => Err(&Refusal::BODY_TOO_LARGE),
            Some(length) if *self.length.get_or_insert(length) == length => Ok(()),
            Some(_) => Err(const { &Refusal::malformed("the Content-Length headers disagree") }),
        }
    }

    fn note_codings(&mut self, value: &[u8]) -> Checked {
        self.coded = true;
        for coding in syntax::elements(value) {
            if self.chunked {
                return Err(&Self::NOT_CHUNKED);
            }
            self.chunked = coding.eq_ignore_ascii_case(b"chunked");
            self.other_coding |= !self.chunked;
        }
        Ok(())
    }

    const NOT_CHUNKED: Refusal = Refusal::malformed("Transfer-Encoding must end with one chunked");

    /// `None` for a chunked body. Whatever two servers could read differently is refused.
    #[inline(always)]
    fn body_length(&self, version: Version) -> Checked<Option<u64>> {
        if !self.coded {
            Ok(Some(self.length.unwrap_or(0)))
        } else if self.length.is_some() {
            Err(
                const { &Refusal::malformed("Content-Length and Transfer-Encoding exclude each other") },
            )
        } else if version == Version::Http10 {
            Err(const { &Refusal::malformed("HTTP/1.0 has no Transfer-Encoding") })
        } else if !self.chunked {
            Err(&Self::NOT_CHUNKED)
        } else if self.other_coding {
            Err(const { &Refusal::new(501, "chunked is the only transfer coding here") })
        } else {
            Ok(None)
        }
    }
}
