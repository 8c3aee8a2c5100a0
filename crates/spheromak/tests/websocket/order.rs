//! Where messages from elsewhere and control frames stand among a server's own output.

use std::io::{Read, Write};
use std::time::Duration;

use spheromak::http::{Http, Response, Router};
use spheromak::testing::{Peer, Simulated, Simulation, simulate};
use spheromak::websocket::{Config, Message, WebSocket};
use spheromak::{Context, Handler, Result, Server};

use crate::server::request;
use crate::wire::{FIN, MORE, PING, PONG, TEXT, bare, frame, masked, read_frame};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Greets, and takes 90 seconds to answer.
struct Slow;

impl Handler for Slow {
    type Codec = WebSocket;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        cx.send("welcome");
    }

    fn on_message(&mut self, cx: &mut Context<Self>, message: Message<'_>) -> Result<()> {
        if message == Message::Text("in fragments") {
            cx.begin_message();
            cx.write(bare(TEXT & !FIN, "one"));
            cx.after(seconds(89), |_, cx| {
                cx.write(bare(FIN | MORE, "two"));
                cx.end_message();
            });
        } else {
            let ticket = cx.ticket();
            cx.send("behind");
            cx.after(seconds(90), |_, _| ticket.reply("answer"));
        }
        Ok(())
    }
}

/// Every route subscribes and publishes before it answers.
fn serve(sim: &Simulation) -> Simulated {
    let router = Router::new().any("/{route}", |request, cx| {
        cx.connection().subscribe("room");
        cx.connection().publish("room", "joined");
        if request.path() == "/plain" {
            return Ok(Response::ok().text("plain"));
        }
        let upgrade = Config::new().upgrade(&request, cx, Slow);
        Ok(if request.path() == "/ws" { upgrade } else { Response::offload(|| Ok(upgrade)) })
    });
    sim.start(Server::new().listen("127.0.0.1:1", move || Http::new(router.clone()))).unwrap()
}

fn open(server: &Simulated, path: &str) -> Peer {
    let (mut client, mut head) = (server.connect(), Vec::new());
    client.set_timeout(seconds(200));
    client.send(request("").replace("/ws", path));
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        client.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    assert!(head.starts_with(b"HTTP/1.1 101"), "{}", head.escape_ascii());
    assert_eq!(read_frame(&mut client, false), frame(TEXT, "welcome"));
    assert_eq!(read_frame(&mut client, false), frame(TEXT, "joined"));
    client
}

#[test]
fn what_a_route_publishes_follows_the_upgrade_and_the_greeting_as_a_frame() {
    for path in ["/ws", "/offloaded"] {
        simulate(|sim| drop(open(&serve(sim), path)));
    }
}

#[test]
fn a_connection_that_never_upgrades_gets_only_http_and_still_goes_idle() {
    simulate(|sim| {
        let server = serve(sim);
        let (mut client, mut response) = (server.connect(), String::new());
        client.set_timeout(seconds(600));
        client.send("GET /plain HTTP/1.1\r\nHost: a\r\n\r\n");
        client.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 200") && response.ends_with("\r\n\r\nplain"));
    });
}

#[test]
fn pings_and_pongs_pass_a_ticket_so_a_healthy_client_stays() {
    simulate(|sim| {
        let server = serve(sim);
        let mut client = open(&server, "/ws");
        client.write_all(&[masked(TEXT, "ask"), masked(PING, "there?")].concat()).unwrap();
        let asked = sim.now();
        assert_eq!(read_frame(&mut client, false), frame(PONG, "there?"));
        assert!(sim.now() - asked < seconds(1));
        let mut pings = 0;
        let answer = loop {
            match read_frame(&mut client, false) {
                (PING, _) => client.write_all(&masked(PONG, "")).unwrap(),
                other => break other,
            }
            pings += 1;
        };
        assert!(pings >= 2, "{pings} pings came in 90 seconds");
        assert_eq!(answer, frame(TEXT, "answer"));
        assert_eq!(read_frame(&mut client, false), frame(TEXT, "behind"));
    });
}

#[test]
fn a_silent_client_is_noticed_while_a_reply_is_owed() {
    simulate(|sim| {
        let server = serve(sim);
        let mut client = open(&server, "/ws");
        client.write_all(&masked(TEXT, "ask")).unwrap();
        sim.advance(seconds(80));
        assert_eq!(server.handle().stats().loops[0].connections, 0);
    });
}

#[test]
fn a_fragmented_message_stays_whole_and_its_time_does_not_count_against_the_client() {
    simulate(|sim| {
        let server = serve(sim);
        let mut client = open(&server, "/ws");
        client.write_all(&masked(TEXT, "in fragments")).unwrap();
        assert_eq!(read_frame(&mut client, false), frame(TEXT & !FIN, "one"));
        server.handle().publish("room", "news").unwrap();
        assert_eq!(read_frame(&mut client, false), frame(FIN | MORE, "two"));
        assert_eq!(read_frame(&mut client, false), frame(TEXT, "news"));
        assert_eq!(read_frame(&mut client, false), frame(PING, ""));
        sim.advance(seconds(25));
        assert_eq!(server.handle().stats().loops[0].connections, 1, "it has time to answer");
    });
}
