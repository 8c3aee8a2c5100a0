//! What WebSocket messages cost in allocations and in memory kept.
#![cfg(feature = "websocket")]
#![allow(dead_code, reason = "this program uses a part of `wire`")]

#[path = "support/memory.rs"]
mod memory;
#[path = "support/split.rs"]
mod split;
#[path = "websocket/wire.rs"]
mod wire;

use std::net::TcpStream;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};

use spheromak::websocket::{Config, Message, SendMessage, WebSocket};
use spheromak::{Context, Handler, Result, Running, Server};
use wire::*;

/// Echoes binary messages, and answers text with its thread's count of allocations.
struct Counter;

impl Handler for Counter {
    type Codec = WebSocket;

    fn codec(&self) -> WebSocket {
        WebSocket::server(&Config::new().deflate(true))
    }

    fn on_message(&mut self, cx: &mut Context<Self>, message: Message<'_>) -> Result<()> {
        match message {
            Message::Text(_) => {
                cx.send_message(Message::Binary(&memory::allocations().to_ne_bytes()))
            }
            Message::Binary(bytes) => {
                cx.send_message(Message::Binary(&bytes[..bytes.len().min(999)]))
            }
        }
        Ok(())
    }
}

/// Live bytes are counted over the process, so one server runs at a time.
fn start() -> (MutexGuard<'static, ()>, Running, Peer) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let server = Server::new().loops(1).listen("127.0.0.1:0", || Counter).start().unwrap();
    let peer = Peer::new(TcpStream::connect(server.address().to_string()).unwrap());
    (turn, server, peer)
}

#[test]
fn whole_fragmented_and_compressed_messages_cost_no_allocation() {
    let (_turn, _server, mut peer) = start();
    let messages = [
        masked(BINARY, pattern(64)),
        [masked(BINARY ^ FIN, pattern(500)), masked(FIN, pattern(400))].concat(),
        masked(BINARY | RSV1, b"\x00\x02\x00\xfd\xffhi\x00"),
    ];
    let mut count_after_a_round = || {
        for message in messages.iter().cycle().take(300) {
            peer.write(message);
            peer.read();
        }
        peer.write(masked(TEXT, ""));
        peer.read().1
    };
    assert_eq!(count_after_a_round(), count_after_a_round());
}

#[test]
fn a_quiet_connection_does_not_keep_its_last_message() {
    let (_turn, server, mut peer) = start();
    // The loop's own buffers exist once it has served something.
    peer.write(masked(BINARY, pattern(1 << 20)));
    peer.read();
    let before = memory::live_bytes();
    peer.write(masked(BINARY, vec![0; 16 << 20]));
    peer.read();
    // The reply can leave before the callback that made it has been cleaned up after.
    let (done, posted) = mpsc::channel();
    server.handle().post(move |_| done.send(()).unwrap()).unwrap();
    posted.recv_timeout(PATIENCE).unwrap();
    let growth = memory::growth_since(before);
    assert!(growth < 8 << 20, "{growth} bytes are kept");
}
