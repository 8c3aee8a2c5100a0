//! The servers that are drained, and how to talk to each.

pub struct Protocol {
    pub arguments: &'static [&'static str],
    /// It relays to an echo server.
    pub is_relayed: bool,
    /// What a client sends before its first request.
    pub opening: &'static [u8],
    pub request: &'static [u8],
    /// What each answer ends with.
    pub answer: &'static [u8],
}

const HTTP: Protocol = Protocol {
    arguments: &["http"],
    is_relayed: false,
    opening: b"",
    request: b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    answer: b"Hello, World!",
};

const WEBSOCKET: Protocol = Protocol {
    opening:
        b"GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
    // A text frame, masked with zeros.
    request: b"\x81\x85\0\0\0\0hello",
    answer: b"\x81\x05hello",
    ..HTTP
};

const ECHO: Protocol =
    Protocol { arguments: &["echo"], request: b"hello\n", answer: b"hello\n", ..HTTP };

pub const PROTOCOLS: [Protocol; 7] = [
    HTTP,
    Protocol { arguments: &["http", "--workers", "2"], ..HTTP },
    WEBSOCKET,
    Protocol { arguments: &["redis"], request: b"PING\r\n", answer: b"+PONG\r\n", ..HTTP },
    ECHO,
    Protocol { arguments: &["proxy"], is_relayed: true, ..ECHO },
    Protocol { arguments: &["echo", "--workers", "2"], ..ECHO },
];
