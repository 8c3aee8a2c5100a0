//! RESP, HTTP and WebSocket over TLS.

use spheromak::Server;
use spheromak::http::{Http, Response, Router};
use spheromak::resp::{Commands, Protocol, Writer};
use spheromak::websocket::{self, Config, SendMessage, WebSocket};

use crate::rig::{self, Client, MIB, Rig, Script, Served, everywhere, pattern};
use crate::secure::{Authority, over, records, seal, shake_hands};

const UPGRADE: &str = "GET /ws HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n";

/// Sends `input` behind the handshake in two records, and then `close_notify`. It does
/// so with the cut at each of the last 24 offsets, which costs a handshake each.
fn at_every_cut(authority: &Authority, server: &Served, input: &[u8], check: impl Fn(Client)) {
    for cut in input.len().saturating_sub(24)..input.len() {
        let (mut client, mut tls) = (server.connect(), authority.session());
        shake_hands(&mut tls, &mut client);
        client.send(seal(&mut tls, &input[..cut]));
        (0..2).for_each(|_| server.run(|_| ()));
        let rest = seal(&mut tls, &input[cut..]);
        tls.send_close_notify();
        client.send([rest, records(&mut tls)].concat());
        check(over(tls, client));
    }
}

fn web<'a>(rig: &'a Rig, authority: &Authority) -> Served<'a> {
    let echo = Script::<WebSocket>::new(|_, cx, message| cx.send_message(message)).factory();
    let router = Router::new()
        .get("/", |_, _| Ok(Response::ok().text("hello")))
        .get("/large", |_, _| Ok(Response::ok().body(pattern(0..6 * MIB))))
        .get("/ws", move |request, cx| Ok(Config::new().upgrade(&request, cx, echo())));
    let factory = move || Http::new(router.clone());
    rig.start(Server::new().loops(1).listen(authority.listener(rig), factory))
}

#[track_caller]
fn expect_head(client: &mut Client, status: &str) {
    assert!(client.line().starts_with(&format!("HTTP/1.1 {status}")));
    while client.line() != "\r" {}
}

#[test]
fn resp_commands_are_answered_wherever_records_cut_them() {
    everywhere(|rig| {
        let authority = Authority::new();
        let script = Script::<Commands>::new(|_, cx, command| {
            cx.write_with(|out| _ = Writer::new(out, Protocol::Resp2).simple(command.name()));
        });
        let server = authority.serve(rig, script);
        at_every_cut(&authority, &server, b"*1\r\n$3\r\none\r\ntwo\r\n", |mut client| {
            client.expect_last("+one\r\n+two\r\n");
        });
    });
}

#[test]
fn pipelined_requests_are_answered_wherever_records_cut_them() {
    everywhere(|rig| {
        let (authority, input) = (Authority::new(), "GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(2));
        at_every_cut(&authority, &web(rig, &authority), input.as_bytes(), |mut client| {
            for _ in 0..2 {
                expect_head(&mut client, "200");
                client.expect("hello");
            }
            client.expect_eof();
        });
    });
}

#[test]
fn a_large_last_response_reaches_a_slow_reader_and_ends_in_close_notify() {
    everywhere(|rig| {
        let authority = Authority::new();
        let mut client = authority.secure(web(rig, &authority).connect());
        client.send("GET /large HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
        expect_head(&mut client, "200");
        rig.assert_asleep();
        client.expect_pattern(0..6 * MIB);
        client.expect_eof();
    });
}

#[test]
fn frames_right_behind_an_upgrade_reach_the_websocket_wherever_records_cut_them() {
    everywhere(|rig| {
        let authority = Authority::new();
        let input = [UPGRADE.as_bytes(), b"\x81\x82\0\0\0\0hi\x88\x82\0\0\0\0\x03\xe8"].concat();
        at_every_cut(&authority, &web(rig, &authority), &input, |mut client| {
            expect_head(&mut client, "101");
            assert_eq!(client.rest(), (b"\x81\x02hi\x88\x02\x03\xe8".into(), Ok(())));
        });
    });
}

#[test]
fn the_websocket_client_speaks_tls() {
    everywhere(|rig| {
        let authority = Authority::new();
        let server = web(rig, &authority);
        let target =
            spheromak::Target::new(server.address()).tls(authority.client_tls("localhost"));
        let client = websocket::Client::new("ws://localhost/ws", Config::new()).unwrap();
        let script = Script::<WebSocket>::new(|_, cx, message| {
            rig::note(message.text().unwrap());
            cx.close();
        });
        let probe = script.on_open(|_, cx| cx.send("hello")).probe();
        server.run(move |cx| cx.connect(target, client.handshake(probe)));
        assert_eq!(rig.until_closed(2).len(), 2);
        assert_eq!(rig::notes(), ["hello"]);
    });
}
