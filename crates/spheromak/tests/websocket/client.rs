//! The client, against the server and against a raw socket.

use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use spheromak::websocket::{Client, Config, Message, WebSocket};
use spheromak::{
    CloseReason, ConnHandle, ConnId, Context, Handler, LoopContext, Result, Running, Server, Target,
};

use crate::server::Lab;
use crate::wire::*;

enum Seen {
    Open(ConnHandle, String),
    Message(Frame),
    Ended(String),
}

struct Reporter {
    protocol: String,
    report: Sender<Seen>,
}

impl Handler for Reporter {
    type Codec = WebSocket;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        _ = self.report.send(Seen::Open(cx.handle(), self.protocol.clone()));
    }

    fn on_message(&mut self, _: &mut Context<Self>, message: Message<'_>) -> Result<()> {
        Ok(self.report.send(Seen::Message(owned(message)))?)
    }

    fn on_close(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        _ = self.report.send(Seen::Ended(format!("close: {reason}")));
    }

    fn on_connect_failed(&mut self, _: &mut LoopContext, reason: &CloseReason) {
        _ = self.report.send(Seen::Ended(format!("failed: {reason}")));
    }
}

/// A client on a loop of its own.
struct Caller {
    seen: Receiver<Seen>,
    _host: Running,
}

impl Caller {
    fn start(client: Client) -> Self {
        Self::start_then(client, |_, _| {})
    }

    fn start_then(client: Client, then: fn(&mut LoopContext, ConnId)) -> Self {
        Self::start_at(client.target(), client, then)
    }

    fn start_at(target: Target, client: Client, then: fn(&mut LoopContext, ConnId)) -> Self {
        let (report, seen) = mpsc::channel();
        let host = Server::new().loops(1).on_start(move |cx| {
            let reporter = Reporter { protocol: String::new(), report: report.clone() };
            let handshake = client.handshake(reporter);
            let id = cx.connect(
                target.clone(),
                handshake.on_protocol(|me, name| me.protocol = name.into()),
            );
            then(cx, id);
            Ok(())
        });
        Self { seen, _host: host.start().unwrap() }
    }

    /// A client, and the raw socket that it has connected to with its request.
    fn to_socket(make: impl FnOnce(&str) -> Client) -> (Self, Peer, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = Self::start(make(&format!("WS://{}?room=a", listener.local_addr().unwrap())));
        let mut peer = Peer::new(listener.accept().unwrap().0);
        let request = peer.read_head();
        (caller, peer, request)
    }

    fn opened(&self) -> (ConnHandle, String) {
        match self.seen.recv_timeout(PATIENCE).unwrap() {
            Seen::Open(handle, protocol) => (handle, protocol),
            Seen::Ended(reason) => panic!("{reason}"),
            Seen::Message(_) => panic!("a message before on_open"),
        }
    }

    fn message(&self) -> Frame {
        let Ok(Seen::Message(frame)) = self.seen.recv_timeout(PATIENCE) else {
            panic!("no message")
        };
        frame
    }

    fn ending(&self) -> String {
        let Ok(Seen::Ended(reason)) = self.seen.recv_timeout(PATIENCE) else { panic!("no end") };
        reason
    }
}

fn plain(url: &str) -> Client {
    Client::new(url, Config::new()).unwrap()
}

fn agreement(request: &str) -> String {
    let key = header(request, "Sec-WebSocket-Key").unwrap();
    let hash = sha1_smol::Sha1::from(format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11"));
    format!(
        "HTTP/1.1 101 Fine\r\nupgrade: WebSocket\r\nconnection: upgrade\r\n\
         sec-websocket-accept: {}\r\n\r\n",
        BASE64_STANDARD.encode(hash.digest().bytes())
    )
}

#[test]
fn our_client_and_our_server_agree_with_and_without_compression() {
    for (server_deflates, client_deflates) in [(false, true), (true, false), (true, true)] {
        let lab = Lab::start(Config::new().deflate(server_deflates).protocol("v2"));
        let config = Config::new().deflate(client_deflates).protocol("v1").protocol("v2");
        let url = format!("ws://{}/ws", lab.server.address());
        let caller = Caller::start(Client::new(&url, config).unwrap());
        let (handle, protocol) = caller.opened();
        assert_eq!(protocol, "v2");
        for message in [frame(TEXT, ""), frame(TEXT, "é".repeat(999)), (BINARY, pattern(1 << 20))]
        {
            handle.send_as(message.0 ^ FIN, message.1.clone()).unwrap();
            assert!(caller.message() == message);
        }
        handle.close();
        assert_eq!(caller.ending(), "close: closed by this side");
        assert_eq!(lab.next_close(), "closed by the peer");
    }
}

#[test]
fn frames_in_the_same_write_as_the_answer_arrive() {
    for line_ending in ["\r\n", "\n"] {
        let (caller, mut peer, request) =
            Caller::to_socket(|url| plain(url).header("Authorization", "Bearer 7").unwrap());
        assert!(request.starts_with("GET /?room=a HTTP/1.1\r\nHost: 127.0.0.1:"), "{request}");
        assert_eq!(header(&request, "Authorization"), Some("Bearer 7"));

        let answer = agreement(&request).replace("\r\n", line_ending).into_bytes();
        peer.write([answer, bare(TEXT, "early"), bare(CLOSE, closing(4000, "done"))].concat());
        caller.opened();
        assert_eq!(caller.message(), frame(TEXT, "early"));
        assert_eq!(read_frame(&mut peer.0, true), frame(CLOSE, closing(4000, "")));
        drop(peer);
        assert_eq!(caller.ending(), "close: closed by the peer with code 4000: \"done\"");
    }
}

#[test]
fn each_frame_gets_a_new_mask() {
    let (caller, mut peer, request) = Caller::to_socket(plain);
    agreement(&request).bytes().for_each(|byte| peer.write([byte]));
    let (handle, _) = caller.opened();
    let mut frames = [[0; 6]; 3];
    for frame in &mut frames {
        handle.send("").unwrap();
        std::io::Read::read_exact(&mut peer.0, frame).unwrap();
    }
    assert!(frames[0] != frames[1] || frames[1] != frames[2]);
}

#[test]
fn a_wrong_answer_fails_the_connect_and_says_why() {
    let long = format!("Fine\r\nLong: {}", "x".repeat(70_000));
    for (right, wrong, cause) in [
        ("101", "404", "HTTP status 404"),
        ("HTTP/1.1", "SSH-2.0", "not HTTP"),
        ("WebSocket", "h2c", "did not upgrade"),
        ("accept: ", "accept: A", "does not match"),
        ("Fine", "Fine\r\nSec-WebSocket-Protocol: v9", "subprotocol"),
        ("Fine", "Fine\r\nSec-WebSocket-Extensions: permessage-deflate", "extension"),
        ("Fine", &long, "over 65536 bytes"),
    ] {
        let (caller, mut peer, request) = Caller::to_socket(plain);
        peer.write(agreement(&request).replace(right, wrong));
        drop(peer);
        let ending = caller.ending();
        assert!(ending.starts_with("failed: ") && ending.contains(cause), "{ending}");
    }
}

#[test]
fn a_server_that_leaves_or_stays_silent_fails_the_connect() {
    let (caller, peer, _) = Caller::to_socket(plain);
    drop(peer);
    assert!(caller.ending().starts_with("failed: the server closed"));

    let (caller, _silent, _) =
        Caller::to_socket(|url| plain(url).timeout(Duration::from_millis(50)));
    assert!(caller.ending().starts_with("failed: the server did not answer"));
}

#[test]
fn messages_and_calls_sent_before_the_handshake_follow_it_in_order() {
    let lab = Lab::start(Config::new());
    let client = plain(&format!("ws://{}/ws", lab.server.address()));
    let caller = Caller::start_then(client, |cx, id| {
        cx.send_to(id, "1").unwrap();
        cx.call(id, |_: &mut Reporter, cx| cx.send("2")).unwrap();
        cx.send_to(id, "3").unwrap();
    });
    caller.opened();
    for text in ["1", "2", "3"] {
        assert_eq!(caller.message(), frame(TEXT, text));
    }
}

#[test]
fn a_peer_that_answers_pings_stays_through_many_heartbeats() {
    let config = Config::new().heartbeat(Duration::from_millis(400));
    let (caller, mut peer, request) = Caller::to_socket(|url| Client::new(url, config).unwrap());
    peer.write(agreement(&request));
    caller.opened();
    for _ in 0..3 {
        assert_eq!(read_frame(&mut peer.0, true), frame(PING, ""));
        peer.write(bare(PONG, ""));
    }
    peer.write(bare(TEXT, "still here"));
    assert_eq!(caller.message(), frame(TEXT, "still here"));
}

#[test]
fn bad_urls_and_headers_are_refused() {
    for url in ["", "a.test:80", "http://a.test", "ws://", "ws://a.test:99999", "ws://me:pw@a.test"]
    {
        assert!(Client::new(url, Config::new()).is_err(), "{url}");
    }
    assert!(plain("ws://[::1]:80/").header("Cookie", "a\r\nHost: b").is_err());
    assert!(plain("ws://[::1]/").header("Cookie: a\r\nHost", "b").is_err());
}

#[cfg(feature = "tls")]
#[test]
fn a_wss_url_verifies_the_server() {
    use spheromak::Listener;
    use spheromak::tls::{ClientTls, Identity, Roots, ServerTls};

    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (own, other) = (certify(), certify());
    let identity = Identity::from_pem(own.cert.pem(), own.signing_key.serialize_pem()).unwrap();
    let lab =
        Lab::start_on(Listener::new("127.0.0.1:0").tls(ServerTls::new(identity)), Config::new());
    let call = |root: String| {
        let tls = ClientTls::trusting(Roots::from_pem(root).unwrap());
        let url = format!("wss://{}/ws", lab.server.address());
        Caller::start(Client::with_tls(&url, Config::new(), tls).unwrap())
    };
    assert!(call(other.cert.pem()).ending().starts_with("failed: "));

    let caller = call(own.cert.pem());
    caller.opened().0.send("secret").unwrap();
    assert_eq!(caller.message(), frame(TEXT, "secret"));
}

#[cfg(feature = "tls")]
fn some_tls() -> spheromak::tls::ClientTls {
    let root = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap().cert.pem();
    spheromak::tls::ClientTls::trusting(spheromak::tls::Roots::from_pem(root).unwrap())
}

#[cfg(feature = "tls")]
#[test]
fn tls_settings_for_a_ws_url_are_refused_with_advice() {
    let error = Client::with_tls("ws://127.0.0.1/", Config::new(), some_tls()).err().unwrap();
    assert!(error.to_string().contains("write wss://"), "{error}");
}

#[cfg(feature = "tls")]
#[test]
fn the_request_for_a_wss_url_is_never_sent_in_plain_text() {
    use std::io::Read;

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let client = Client::with_tls(&format!("wss://{address}/"), Config::new(), some_tls()).unwrap();
    let client = client.header("Authorization", "secret").unwrap();
    let caller = Caller::start_at(Target::new(address), client, |_, _| {});
    let mut received = Vec::new();
    // It ends in a reset.
    _ = listener.accept().unwrap().0.read_to_end(&mut received);
    assert_eq!(String::from_utf8_lossy(&received), "");
    assert!(caller.ending().starts_with("failed: a wss:// URL needs a connection with TLS"));
}
