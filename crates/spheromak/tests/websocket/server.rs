//! The server, against a raw socket.

use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use spheromak::http::{Http, Router};
use spheromak::testing::simulate;
use spheromak::websocket::{Close, Config, Message, SendMessage, WebSocket};
use spheromak::{CloseReason, Context, Handler, Listener, Result, Running, Server};

use crate::wire::*;

/// Echoes, but for a few commands. It is subscribed to a topic, and reports how it closed.
struct Obliging(Sender<String>);

impl Handler for Obliging {
    type Codec = WebSocket;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        cx.subscribe("news");
    }

    fn on_message(&mut self, cx: &mut Context<Self>, message: Message<'_>) -> Result<()> {
        match message {
            Message::Text("close") => cx.close(),
            Message::Text("refuse") => return Err(Close::new(4003, "not you").into()),
            Message::Text("offload") => cx.offload(|| "worked", |_, cx, reply| cx.send(reply)),
            Message::Text("move") => {
                let other = 1 - cx.loop_index();
                cx.move_to(other);
            }
            _ => cx.send_message(message),
        }
        Ok(())
    }

    fn on_close(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        _ = self.0.send(reason.to_string());
    }
}

pub struct Lab {
    pub server: Running,
    closes: Receiver<String>,
}

impl Lab {
    pub fn start(config: Config) -> Self {
        Self::start_on(Listener::new("127.0.0.1:0"), config)
    }

    pub fn start_on(listener: Listener, config: Config) -> Self {
        let (report, closes) = mpsc::channel();
        let router = Router::new().any("/ws", move |request, cx| {
            Ok(config.upgrade(&request, cx, Obliging(report.clone())))
        });
        let server = Server::new().loops(2).listen(listener, move || Http::new(router.clone()));
        Self { server: server.start().unwrap(), closes }
    }

    fn connect(&self) -> Peer {
        Peer::new(TcpStream::connect(self.server.address().to_string()).unwrap())
    }

    /// Sends a request, and reads the head of the response.
    pub fn ask(&self, request: &str) -> (Peer, String) {
        let mut peer = self.connect();
        peer.write(request);
        let head = peer.read_head();
        (peer, head)
    }

    /// A peer whose handler has opened.
    fn open(&self, headers: &str) -> Peer {
        let (mut peer, _) = self.ask(&request(headers));
        peer.write(masked(TEXT, "open?"));
        assert_eq!(peer.read(), frame(TEXT, "open?"));
        peer
    }

    fn status(&self, request: &str) -> u16 {
        self.ask(request).1[9..12].parse().unwrap()
    }

    pub fn next_close(&self) -> String {
        self.closes.recv_timeout(PATIENCE).unwrap()
    }
}

/// A handshake with the key of RFC 6455's example, and further `headers`.
pub fn request(headers: &str) -> String {
    format!(
        "GET /ws HTTP/1.1\r\nHost: chat.test\r\nupgrade: WebSocket\r\n\
         connection: keep-alive, Upgrade\r\nSec-WebSocket-Version: 13\r\n\
         Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n{headers}\r\n"
    )
}

#[test]
fn frames_right_behind_the_handshake_arrive_wherever_the_write_is_cut() {
    let lab = Lab::start(Config::new());
    let input = [request("").into_bytes(), masked(TEXT, "one"), masked(BINARY, "two")].concat();
    for cut in 0..input.len() {
        let mut peer = lab.connect();
        peer.write(&input[..cut]);
        peer.write(&input[cut..]);
        let head = peer.read_head();
        assert_eq!(header(&head, "Sec-WebSocket-Accept"), Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
        assert_eq!([peer.read(), peer.read()], [frame(TEXT, "one"), frame(BINARY, "two")]);
    }
}

#[test]
fn a_request_that_is_no_handshake_is_refused() {
    let lab = Lab::start(Config::new());
    for (right, wrong, status) in [
        ("GET", "POST", 426),
        ("HTTP/1.1", "HTTP/1.0", 426),
        ("upgrade: WebSocket", "upgrade: h2c", 426),
        (", Upgrade", "", 426),
        ("Version: 13", "Version: 8", 426),
        ("Sec-WebSocket-Key", "Other", 400),
        ("dGhlIHNh", "", 400),
        ("Host", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nHost", 400),
    ] {
        assert_eq!(lab.status(&request("").replace(right, wrong)), status, "{right} as {wrong}");
    }
}

#[test]
fn only_the_servers_own_pages_and_those_listed_may_connect() {
    let strict = Lab::start(Config::new());
    let listing = Lab::start(Config::new().allow_origin("https://App.test:443/"));
    let open = Lab::start(Config::new().allow_any_origin());
    for (origin, statuses) in [
        ("http://chat.test", [101, 101, 101]),
        ("https://CHAT.test:443", [101, 101, 101]),
        ("https://app.test", [403, 101, 101]),
        ("http://app.test", [403, 403, 101]),
        ("http://chat.test:8080", [403, 403, 101]),
        ("http://chat.test.other.test", [403, 403, 101]),
        ("null", [403, 403, 101]),
    ] {
        let request = request(&format!("Origin: {origin}\r\n"));
        assert_eq!(
            [&strict, &listing, &open].map(|lab| lab.status(&request)),
            statuses,
            "{origin}"
        );
    }
}

#[test]
fn the_server_picks_its_favourite_of_the_offered_subprotocols() {
    let lab = Lab::start(Config::new().protocol("v2").protocol("v1"));
    for (offer, choice) in [("v1, v2", Some("v2")), ("v0,v1", Some("v1")), ("V2", None)] {
        let (_, head) = lab.ask(&request(&format!("Sec-WebSocket-Protocol: {offer}\r\n")));
        assert_eq!(header(&head, "Sec-WebSocket-Protocol"), choice);
    }
}

#[test]
fn a_large_message_comes_back_whole_to_a_late_reader() {
    let lab = Lab::start(Config::new());
    let (mut peer, message) = (lab.open(""), pattern(6 << 20));
    peer.write([masked(BINARY, &message), masked(CLOSE, [])].concat());
    assert!(peer.read() == (BINARY, message));
    assert_eq!(peer.read(), frame(CLOSE, closing(1000, "")));
    peer.expect_eof();
}

#[test]
fn every_close_sends_its_code_behind_the_owed_replies_and_reports_its_reason() {
    let lab = Lab::start(Config::new());
    for (last, farewell, reason) in [
        (masked(TEXT, "close"), closing(1000, ""), "closed by this side"),
        (masked(CLOSE, closing(1001, "")), closing(1001, ""), "closed by the peer"),
        (masked(CLOSE, closing(4000, "")), closing(4000, ""), "closed by the peer with code 4000"),
        (
            masked(TEXT, "refuse"),
            closing(4003, "not you"),
            "closed by this side with code 4003: \"not you\"",
        ),
    ] {
        let mut peer = lab.open("");
        peer.write([masked(TEXT, "offload"), masked(PING, "p"), last].concat());
        let expected = [frame(PONG, "p"), frame(TEXT, "worked"), frame(CLOSE, farewell)];
        assert_eq!([peer.read(), peer.read(), peer.read()], expected);
        peer.expect_eof();
        drop(peer);
        assert_eq!(lab.next_close(), reason);
    }
}

#[test]
fn a_draining_server_answers_a_begun_message_and_then_goes_away() {
    let lab = Lab::start(Config::new());
    let (mut idle, mut busy) = (lab.open(""), lab.open(""));
    busy.write([masked(TEXT ^ FIN, "be"), masked(PING, "")].concat());
    assert_eq!(busy.read(), frame(PONG, ""));
    lab.server.shutdown();
    let going_away = frame(CLOSE, closing(1001, "the server stopped"));
    assert_eq!(idle.read(), going_away);
    busy.write(masked(FIN, "gun"));
    assert_eq!([busy.read(), busy.read()], [frame(TEXT, "begun"), going_away]);
}

#[test]
fn a_draining_server_stops_a_client_that_is_always_in_the_middle_of_a_message() {
    let lab = Lab::start(Config::new());
    let mut peer = lab.open("");
    peer.write(masked(TEXT ^ FIN, "be"));
    lab.server.shutdown();
    let last = loop {
        peer.write([masked(FIN, "gun"), masked(TEXT ^ FIN, "be")].concat());
        match peer.read() {
            echo if echo == frame(TEXT, "begun") => {}
            other => break other,
        }
    };
    assert_eq!(last, frame(CLOSE, closing(1001, "the server stopped")));
}

#[test]
fn published_messages_are_framed_for_each_subscriber_also_after_a_move() {
    let text = "news ".repeat(100);
    for (is_binary, kind) in [(false, TEXT), (true, BINARY)] {
        let lab = Lab::start(Config::new().deflate(true).binary(is_binary));
        let mut plain = lab.open("");
        let mut deflating = lab.open("Sec-WebSocket-Extensions: permessage-deflate\r\n");
        plain.write([masked(TEXT, "move"), masked(TEXT ^ FIN, "mo"), masked(FIN, "ved")].concat());
        assert_eq!(plain.read(), frame(TEXT, "moved"));

        lab.server.handle().publish("news", &text).unwrap();
        lab.server.handle().publish_as("news", spheromak::websocket::BINARY, [0xff]).unwrap();
        assert_eq!([plain.read(), plain.read()], [frame(kind, &text), frame(BINARY, [0xff])]);
        let (first, payload) = deflating.read();
        assert_eq!((first, payload.len() < 50), (kind | RSV1, true));
    }
}

#[test]
fn a_silent_peer_is_pinged_and_then_dropped() {
    let lab = Lab::start(Config::new().heartbeat(Duration::from_millis(200)));
    let (mut peer, _) = lab.ask(&request(""));
    assert_eq!(peer.read(), frame(PING, ""));
    assert!(lab.next_close().contains("no answer to a ping"));
}

const PERIOD: Duration = Duration::from_secs(30);
const SECOND: Duration = Duration::from_secs(1);

/// A simulated server on the default heartbeat, a client that has upgraded, and the reasons of closes.
fn simulated_pair(
    sim: &spheromak::testing::Simulation,
) -> (spheromak::testing::Simulated, spheromak::testing::Peer, mpsc::Receiver<String>) {
    let (config, (report, closes)) = (Config::new(), mpsc::channel());
    let router = Router::new()
        .any("/ws", move |request, cx| Ok(config.upgrade(&request, cx, Obliging(report.clone()))));
    let server = Server::new().listen("127.0.0.1:1", move || Http::new(router.clone()));
    let server = sim.start(server).unwrap();
    let mut peer = server.connect();
    peer.send(request(""));
    assert!(peer.received().starts_with(b"HTTP/1.1 101"));
    (server, peer, closes)
}

#[test]
fn after_the_server_was_frozen_a_quiet_peer_is_pinged_and_has_a_whole_period_to_answer() {
    simulate(|sim| {
        let (server, mut peer, closes) = simulated_pair(sim);
        sim.advance(28 * SECOND);
        server.set_frozen(true);
        sim.advance(34 * SECOND);
        server.set_frozen(false);
        peer.expect(bare(PING, ""));
        sim.advance(PERIOD * 99 / 100);
        peer.send([masked(PONG, ""), masked(TEXT, "still here")].concat());
        assert_eq!(peer.received(), bare(TEXT, "still here"));
        assert_eq!(closes.try_recv().ok(), None);
    });
}

#[test]
fn a_pong_that_came_while_the_server_was_frozen_counts_whenever_it_is_read() {
    simulate(|sim| {
        let (server, mut peer, closes) = simulated_pair(sim);
        peer.expect(bare(PING, ""));
        server.set_frozen(true);
        peer.send(masked(PONG, ""));
        sim.advance(10 * PERIOD);
        server.set_frozen(false);
        peer.expect(bare(PING, ""));
        assert_eq!(closes.try_recv().ok(), None);
    });
}

#[test]
fn a_peer_that_steadily_reads_a_long_message_is_alive_and_one_that_stops_is_not() {
    use std::io::Read;

    // The kernel holds a little of the message, or nearly all.
    for (buffer_bytes, stops) in [(64 << 10, false), (1 << 20, false), (1 << 20, true)] {
        spheromak::testing::simulate_seeds(0..4, |sim| {
            sim.set_buffer_bytes(buffer_bytes);
            let (_server, mut peer, closes) = simulated_pair(sim);
            let message = pattern(buffer_bytes + (3 << 19));
            peer.send(masked(BINARY, &message));
            let mut got = vec![0; 10 + message.len()];
            // A peer's own buffer hides its reading, so that last part is read at once.
            let (slowly, at_once) = got.split_at_mut(3 << 19);
            for piece in slowly.chunks_mut(16 << 10).take(if stops { 40 } else { usize::MAX }) {
                peer.read_exact(piece).unwrap();
                sim.advance(SECOND);
            }
            assert_eq!(closes.try_recv().ok(), None);
            if stops {
                sim.advance(2 * PERIOD);
                assert!(closes.try_recv().unwrap().contains("no answer to a ping"));
            } else {
                peer.read_exact(at_once).unwrap();
                assert!(got[10..] == message);
            }
        });
    }
}

#[test]
fn messages_for_a_peer_that_has_vanished_do_not_keep_it_alive() {
    simulate(|sim| {
        let (server, peer, closes) = simulated_pair(sim);
        peer.vanish();
        for _ in 0..61 {
            server.handle().publish("news", "tick").unwrap();
            sim.advance(SECOND);
        }
        assert!(closes.try_recv().unwrap().contains("no answer to a ping"));
    });
}
