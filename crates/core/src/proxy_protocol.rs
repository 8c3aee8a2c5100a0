//! The PROXY protocol, versions 1 and 2: the header by which a gateway tells a server whose
//! connection it relays.
//!
//! [`Listener::proxy_protocol`](crate::Listener::proxy_protocol) reads one, and
//! [`Target::proxy_header`](crate::Target::proxy_header) sends one. This module knows no loop.
//!
//! ```
//! use spheromak::proxy_protocol::Header;
//!
//! let input = b"PROXY TCP4 192.0.2.7 192.0.2.1 50000 443\r\nhello";
//! let (header, length) = Header::parse(input)?.expect("it is whole");
//! assert_eq!(header.source(), Some("192.0.2.7:50000".parse()?));
//! assert_eq!(&input[length..], b"hello");
//! # Ok::<(), spheromak::Error>(())
//! ```

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::{fmt, iter};

const TEXT_SIGNATURE: &[u8] = b"PROXY ";
/// The longest line of version 1, with its CRLF.
const TEXT_BYTES: usize = 107;
const BINARY_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// Version 2 with each of its commands.
const LOCAL: u8 = 0x20;
const PROXY: u8 = 0x21;

/// The form in which a header is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// A line of text, without extensions.
    V1,
    /// Binary.
    V2,
}

/// What a gateway says of a connection. The default says nothing, as in a health check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The source and the destination, both of one family.
    addresses: Option<(SocketAddr, SocketAddr)>,
    /// Whole type-length-value entries.
    extensions: Vec<u8>,
}

/// Input that does not begin with a valid header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError(&'static str);

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no valid PROXY protocol header: {}", self.0)
    }
}

impl std::error::Error for ParseError {}

impl Header {
    /// For a client at `source` that has connected to `destination`. If only one is IPv4, it is
    /// mapped to IPv6.
    pub fn new(source: SocketAddr, destination: SocketAddr) -> Self {
        let is_v4 = [source, destination].iter().all(|end| end.ip().to_canonical().is_ipv4());
        let fit = |end: SocketAddr| {
            let ip = if is_v4 { end.ip().to_canonical() } else { as_v6(end.ip()).into() };
            SocketAddr::new(ip, end.port())
        };
        Self { addresses: Some((fit(source), fit(destination))), extensions: Vec::new() }
    }

    /// The client's address. `None` if the gateway speaks for itself, or the client has no IP address.
    pub fn source(&self) -> Option<SocketAddr> {
        self.addresses.map(|addresses| addresses.0)
    }

    /// The address that the client connected to.
    pub fn destination(&self) -> Option<SocketAddr> {
        self.addresses.map(|addresses| addresses.1)
    }

    /// Version 2's extensions, each with its type, such as 2 for the name that a TLS client asked
    /// for. None is interpreted, so a checksum is not verified.
    pub fn extensions(&self) -> impl Iterator<Item = (u8, &[u8])> {
        let mut rest = &self.extensions[..];
        iter::from_fn(move || next_extension(&mut rest))
    }

    /// The header that `input` starts with, in either version, and its length: at most 65,551
    /// bytes. `None` if more input is needed.
    pub fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, ParseError> {
        let may_be = |signature: &[u8]| iter::zip(signature, input).all(|(a, b)| a == b);
        if may_be(BINARY_SIGNATURE) {
            parse_binary(input)
        } else if may_be(TEXT_SIGNATURE) {
            parse_text(input)
        } else {
            Err(ParseError("the input starts with something else"))
        }
    }

    /// Its bytes on the wire.
    pub fn encode(&self, version: Version) -> Vec<u8> {
        match (version, self.addresses) {
            (Version::V1, None) => b"PROXY UNKNOWN\r\n".into(),
            (Version::V1, Some((from, to))) => {
                let family = if from.is_ipv4() { "TCP4" } else { "TCP6" };
                format!(
                    "PROXY {family} {} {} {} {}\r\n",
                    from.ip(),
                    to.ip(),
                    from.port(),
                    to.port()
                )
                .into()
            }
            (Version::V2, _) => self.encode_binary(),
        }
    }

    fn encode_binary(&self) -> Vec<u8> {
        let (mut kind, mut body) = ([LOCAL, 0], Vec::new());
        if let Some((from, to)) = self.addresses {
            kind = [PROXY, if from.is_ipv4() { 0x11 } else { 0x21 }];
            for end in [from, to] {
                match end.ip() {
                    IpAddr::V4(ip) => body.extend(ip.octets()),
                    IpAddr::V6(ip) => body.extend(ip.octets()),
                }
            }
            body.extend([from, to].iter().flat_map(|end| end.port().to_be_bytes()));
        } else if !self.extensions.is_empty() {
            kind = [PROXY, 0];
        }
        // Extensions come only from a parsed header, whose addresses took no less room.
        body.extend(&self.extensions);
        [BINARY_SIGNATURE, &kind, &(body.len() as u16).to_be_bytes(), &body].concat()
    }
}

fn as_v6(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

fn parse_text(input: &[u8]) -> Result<Option<(Header, usize)>, ParseError> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(TEXT_BYTES)]) else {
        return if input.len() < TEXT_BYTES {
            Ok(None)
        } else {
            Err(ParseError("too long a line"))
        };
    };
    let line = input[..end].strip_suffix(b"\r").ok_or(ParseError("no CR before the LF"))?;
    let words: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let addresses = match words[1..] {
        [b"UNKNOWN", ..] => None,
        [family @ (b"TCP4" | b"TCP6"), from, to, from_port, to_port] => {
            let read = |ip, port| {
                let address = text_address(ip, port);
                address.filter(|address| address.is_ipv4() == (family == b"TCP4"))
            };
            Some(read(from, from_port).zip(read(to, to_port)).ok_or(ParseError("a bad address"))?)
        }
        _ => return Err(ParseError("expected TCP4 or TCP6, two addresses and two ports")),
    };
    Ok(Some((Header { addresses, extensions: Vec::new() }, end + 1)))
}

fn text_address(ip: &[u8], port: &[u8]) -> Option<SocketAddr> {
    // Neither a sign nor a leading zero is allowed.
    let port = matches!(port, b"0" | [b'1'..=b'9', ..]).then_some(port)?;
    let (ip, port) = (str::from_utf8(ip).ok()?, str::from_utf8(port).ok()?);
    Some(SocketAddr::new(ip.parse().ok()?, port.parse().ok()?))
}

fn parse_binary(input: &[u8]) -> Result<Option<(Header, usize)>, ParseError> {
    let Some((&[.., command, kind, high, low], rest)) = input.split_first_chunk::<16>() else {
        return Ok(None);
    };
    let address_bytes = match (command, kind) {
        (LOCAL, _) | (PROXY, 0x00..=0x02 | 0x10 | 0x20 | 0x30) => 0,
        (PROXY, 0x11 | 0x12) => 12,
        (PROXY, 0x21 | 0x22) => 36,
        (PROXY, 0x31 | 0x32) => 216,
        (PROXY, _) => return Err(ParseError("an unknown address family or transport")),
        _ => return Err(ParseError("an unknown version or command")),
    };
    let length = usize::from(u16::from_be_bytes([high, low]));
    if length < address_bytes {
        return Err(ParseError("too short for its addresses"));
    }
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    // With a family but no use for it, nothing tells where the extensions would start.
    if command == LOCAL || (address_bytes == 0 && kind != 0) {
        return Ok(Some((Header::default(), 16 + length)));
    }
    let (block, extensions) = body.split_at(address_bytes);
    let mut unchecked = extensions;
    while next_extension(&mut unchecked).is_some() {}
    if !unchecked.is_empty() && address_bytes > 0 {
        return Err(ParseError("an extension is cut short"));
    }
    let addresses = binary_addresses::<4>(block).or_else(|| binary_addresses::<16>(block));
    let extensions = if unchecked.is_empty() { extensions.into() } else { Vec::new() };
    Ok(Some((Header { addresses, extensions }, 16 + length)))
}

/// `None` unless `block` is two addresses of `N` bytes and two ports.
fn binary_addresses<const N: usize>(block: &[u8]) -> Option<(SocketAddr, SocketAddr)>
where
    IpAddr: From<[u8; N]>,
{
    let (&from, rest) = block.split_first_chunk::<N>()?;
    let (&to, ports) = rest.split_first_chunk::<N>()?;
    let [a, b, c, d] = ports.try_into().ok()?;
    let address = |ip, port| SocketAddr::new(IpAddr::from(ip), u16::from_be_bytes(port));
    Some((address(from, [a, b]), address(to, [c, d])))
}

fn next_extension<'a>(input: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (&[kind, high, low], rest) = input.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u16::from_be_bytes([high, low]).into())?;
    *input = rest;
    Some((kind, value))
}
