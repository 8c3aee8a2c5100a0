//! The header lines of a WebSocket handshake and the frames behind them, to a simulated server
//! and to a simulated client.
#![no_main]

use std::io::{BufRead, BufReader, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use spheromak::http::{Http, Router};
use spheromak::testing::{Peer, Simulation};
use spheromak::websocket::{Client, Config, Message, WebSocket};
use spheromak::{Context, Handler, Result, Server};
use spheromak_fuzz::Case;

const ADDRESS: &str = "127.0.0.1:80";

/// An empty entry for each open, and each message.
type Record = Vec<Vec<u8>>;

struct Recorder;

impl Handler<Record> for Recorder {
    type Codec = WebSocket;

    fn on_open(&mut self, cx: &mut Context<Self, Record>) {
        cx.state().push(Vec::new());
    }

    fn on_message(&mut self, cx: &mut Context<Self, Record>, message: Message<'_>) -> Result<()> {
        cx.state().push(message.as_bytes().into());
        Ok(())
    }
}

fn config() -> Config {
    Config::new().deflate(true).protocol("chat").message_limit(10_000)
}

/// Reads a client's request, and begins an answer that accepts its key.
fn accept(peer: &mut Peer) {
    let mut lines = BufReader::new(&mut *peer).lines().map(Result::unwrap);
    let key = lines.find_map(|line| Some(line.strip_prefix("Sec-WebSocket-Key: ")?.to_owned()));
    let hash = sha1_smol::Sha1::from(key.unwrap() + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    let accept = BASE64_STANDARD.encode(hash.digest().bytes());
    peer.send(format!("HTTP/1.1 101 OK\r\nSec-WebSocket-Accept: {accept}\r\n"));
}

fn play(is_client: bool, pieces: Vec<&[u8]>) -> Record {
    let sim = Simulation::new(0);
    let router = Router::new().get("/", |request, cx| Ok(config().upgrade(&request, cx, Recorder)));
    let server = Server::with_state(|_| Record::new()).loops(1);
    let server =
        sim.start(server.listen("127.0.0.1:0", move || Http::new(router.clone()))).unwrap();
    let mut peer = if is_client {
        let listener = sim.listen(ADDRESS).unwrap();
        let client = Client::new(&format!("ws://{ADDRESS}/"), config()).unwrap();
        server.on_loop(0, move |cx| cx.connect(client.target(), client.handshake(Recorder)));
        listener.accept().unwrap()
    } else {
        server.connect()
    };
    if is_client {
        accept(&mut peer)
    } else {
        peer.send("GET / HTTP/1.1\r\nHost: a\r\n")
    }
    for piece in pieces {
        // The other side may have closed by now.
        _ = peer.write_all(piece);
        peer.received();
    }
    server.on_loop(0, |cx| std::mem::take(cx.state()))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let case = Case::new(&input[..input.len().min(600)]);
    case.compare(|pieces| play(case.options & 1 != 0, pieces));
});
