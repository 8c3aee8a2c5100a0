//! The peer's side of the protocol, written without the library.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use spheromak::websocket::{Config, Message, WebSocket};

use crate::split::{self, Outcome};

/// First bytes of frames. Without `FIN` a frame is a fragment.
pub const FIN: u8 = 0x80;
pub const RSV1: u8 = 0x40;
pub const MORE: u8 = 0x00;
pub const TEXT: u8 = 0x81;
pub const BINARY: u8 = 0x82;
pub const CLOSE: u8 = 0x88;
pub const PING: u8 = 0x89;
pub const PONG: u8 = 0x8a;

pub const PATIENCE: Duration = Duration::from_secs(30);

/// A frame's first byte and its payload.
pub type Frame = (u8, Vec<u8>);

pub fn frame(first: u8, payload: impl AsRef<[u8]>) -> Frame {
    (first, payload.as_ref().to_vec())
}

/// A frame as a server sends it.
pub fn bare(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    let length = match payload.len() {
        short @ ..126 => vec![short as u8],
        medium @ ..65_536 => [&[126][..], &(medium as u16).to_be_bytes()].concat(),
        long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
    };
    [&[first][..], &length, payload].concat()
}

/// A frame as a client sends it.
pub fn masked(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let (key, payload) = ([0x37, 0xfa, 0x21, 0x3d], payload.as_ref());
    let mut bytes = bare(first, payload);
    bytes.truncate(bytes.len() - payload.len());
    bytes[1] |= 0x80;
    bytes.extend(key);
    bytes.extend(payload.iter().zip(key.iter().cycle()).map(|(byte, key)| byte ^ key));
    bytes
}

pub fn closing(code: u16, reason: &str) -> Vec<u8> {
    [&code.to_be_bytes(), reason.as_bytes()].concat()
}

/// Reads a frame, which must be masked if and only if `from_client`.
pub fn read_frame(input: &mut impl Read, from_client: bool) -> Frame {
    let mut take = |count: usize| {
        let mut bytes = vec![0; count];
        input.read_exact(&mut bytes).expect("a whole frame");
        bytes
    };
    let number = |bytes: Vec<u8>| bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let start = take(2);
    assert_eq!(start[1] & 0x80 != 0, from_client, "the mask bit");
    let length = match start[1] & 0x7f {
        126 => number(take(2)),
        127 => number(take(8)),
        short => short.into(),
    };
    let key = if from_client { take(4) } else { vec![0] };
    let payload = take(length).into_iter().zip(key.iter().cycle());
    (start[0], payload.map(|(byte, key)| byte ^ key).collect())
}

pub fn owned(message: Message<'_>) -> Frame {
    frame(if message.text().is_ok() { TEXT } else { BINARY }, message.as_bytes())
}

/// What a server's codec makes of `input`, however that is split.
#[track_caller]
pub fn decode(config: &Config, input: &[u8]) -> Outcome<Frame> {
    split::every_way(|| WebSocket::server(config), input, owned)
}

/// The code of the close frame that is all that a server's codec sent.
#[track_caller]
pub fn close_code(outcome: &Outcome<Frame>) -> u16 {
    let (first, payload) = read_frame(&mut &outcome.sent[..], false);
    assert_eq!((first, outcome.sent.len()), (CLOSE, payload.len() + 2));
    u16::from_be_bytes([payload[0], payload[1]])
}

pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

/// A socket on which the test speaks.
pub struct Peer(pub BufReader<TcpStream>);

impl Peer {
    pub fn new(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    pub fn read_head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "EOF after {head:?}");
        }
        head
    }

    /// Reads a frame from a server.
    pub fn read(&mut self) -> Frame {
        read_frame(&mut self.0, false)
    }

    pub fn expect_eof(&mut self) {
        assert_eq!(self.0.fill_buf().unwrap(), b"");
    }
}

pub fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}
