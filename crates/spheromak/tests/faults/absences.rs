//! Time in which the server was frozen, or its loop blocked, counts against no peer.

use std::time::Duration;

use spheromak::codec::{Codec, Decoded};
use spheromak::testing::{Peer, Simulated, Simulation, simulate_seeds};
use spheromak::{Address, Context, Handler, Limits, Listener, Result, Server, Target};

use crate::rig::*;

const TIMEOUT: Duration = Duration::from_secs(16);
const SECOND: Duration = Duration::from_secs(1);
const ADDRESS: &str = "127.0.0.1:1";

/// Each byte is a frame, except that `<` begins a message that never ends.
#[derive(Default)]
struct Letters;

impl Codec for Letters {
    type Frame<'a> = u8;

    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<u8>> {
        Ok(if input[0] == b'<' { Decoded::Incomplete } else { Decoded::Frame(input[0], 1) })
    }

    fn patience(&self) -> Option<Duration> {
        Some(TIMEOUT)
    }

    fn on_silence(&mut self, connection: &mut spheromak::Connection<'_>, _: u32) {
        connection.abort();
    }
}

/// Begins the wait that a letter names.
struct Waiting;

impl Handler for Waiting {
    type Codec = Letters;

    fn on_message(&mut self, cx: &mut Context<Self>, letter: u8) -> Result<()> {
        match letter {
            b'c' => cx.close(),
            b'f' => cx.write(vec![0; MIB]),
            b'r' => _ = cx.on_read_idle(TIMEOUT, |connection| connection.abort()),
            b's' => cx.watch_silence(TIMEOUT),
            b't' => _ = cx.on_timeout(TIMEOUT, |connection| connection.abort()),
            b'o' => keep_for_ever(cx.ticket()),
            b'l' => {
                let upstream = cx.connect("127.0.0.1:2", Self);
                cx.link(upstream)?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// The server is frozen from the second second of a wait: until just before its deadline, or for far
/// longer. The wait must then go on for nearly all of its time, and end.
fn assert_freezes_do_not_count(
    server: impl Fn() -> Server,
    begin: impl Fn(&Simulation, &Simulated) -> Vec<Peer>,
) {
    for freeze in [TIMEOUT - SECOND - ms(100), 100 * TIMEOUT] {
        simulate_seeds(0..10, |sim| {
            let server = sim.start(server()).unwrap();
            let _peers = begin(sim, &server);
            sim.advance(SECOND);
            let connections = || server.on_loop(0, |cx| cx.stats().loops[0].connections);
            let before = connections();
            server.set_frozen(true);
            sim.advance(freeze);
            server.set_frozen(false);
            sim.advance(TIMEOUT - 2 * SECOND);
            assert!(before > 0 && connections() == before, "a freeze of {freeze:?} has counted");
            sim.advance(TIMEOUT / 2);
            assert_eq!(connections(), 0, "the wait does not end");
        });
    }
}

fn serving(limits: Limits) -> impl Fn() -> Server {
    move || Server::new().loops(1).limits(limits).listen(ADDRESS, || Waiting)
}

fn sending(text: &'static str) -> impl Fn(&Simulation, &Simulated) -> Vec<Peer> {
    move |_, server| {
        let mut client = server.connect();
        client.send(text);
        vec![client]
    }
}

#[test]
fn a_freeze_is_no_part_of_a_codecs_patience_or_of_a_handlers_timeouts() {
    for letter in ["<", "r", "s", "t"] {
        assert_freezes_do_not_count(serving(Limits::default()), sending(letter));
    }
}

#[test]
fn a_freeze_is_no_part_of_the_idle_stall_linger_or_owed_reply_timeout() {
    let usual = Limits::default();
    for (limits, text) in [
        (Limits { idle_timeout: Some(TIMEOUT), linger_timeout: ms(1), ..usual }, "."),
        (Limits { stall_timeout: TIMEOUT, ..usual }, "f"),
        (Limits { linger_timeout: TIMEOUT, ..usual }, "c"),
        (Limits { owed_reply_timeout: TIMEOUT, ..usual }, "oc"),
    ] {
        assert_freezes_do_not_count(serving(limits), sending(text));
    }
}

#[test]
fn a_freeze_is_no_part_of_a_handshakes_time() {
    let server = || {
        let limits = Limits { handshake_timeout: TIMEOUT, ..Limits::default() };
        let listener = Listener::new(ADDRESS).proxy_protocol();
        Server::new().loops(1).limits(limits).listen(listener, || Waiting)
    };
    assert_freezes_do_not_count(server, sending("PROXY"));
}

#[test]
fn a_freeze_is_no_part_of_the_time_that_the_addresses_of_a_connect_share() {
    assert_freezes_do_not_count(serving(Limits::default()), |sim, server| {
        let ips = [[127, 0, 0, 2], [127, 0, 0, 3]].map(std::net::IpAddr::from);
        sim.set_host("deaf", ips);
        ips.into_iter().for_each(|ip| sim.black_hole(Address::Ip((ip, 2).into())));
        server.on_loop(0, |cx| cx.connect(Target::new("deaf:2").timeout(TIMEOUT), Waiting));
        Vec::new()
    });
}

#[test]
fn a_freeze_is_no_part_of_a_half_closed_links_time() {
    let limits = Limits { half_closed_timeout: TIMEOUT, ..Limits::default() };
    assert_freezes_do_not_count(serving(limits), |sim, server| {
        let (upstream, mut client) = (sim.listen("127.0.0.1:2").unwrap(), server.connect());
        client.send("l");
        client.shutdown_write().unwrap();
        vec![client, upstream.accept().unwrap()]
    });
}

#[cfg(feature = "http")]
#[test]
fn a_freeze_is_no_part_of_https_timeouts() {
    use spheromak::http::{self, Http, Response};

    let usual = http::Limits::default();
    for (limits, text) in [
        (http::Limits { request_timeout: TIMEOUT, ..usual }, "GET / HT"),
        (
            http::Limits { keep_alive_timeout: TIMEOUT, ..usual },
            "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
        ),
    ] {
        let server = || {
            let factory = move || Http::from_fn(|_, _| Ok(Response::ok())).limits(limits);
            let brief = Limits { linger_timeout: ms(1), ..Limits::default() };
            Server::new().loops(1).limits(brief).listen(ADDRESS, factory)
        };
        assert_freezes_do_not_count(server, sending(text));
    }
}

#[test]
fn a_plain_timer_keeps_to_the_clock_through_a_freeze() {
    simulate_seeds(0..10, |sim| {
        let server = sim.start(serving(Limits::default())()).unwrap();
        server.on_loop(0, |cx| cx.after(TIMEOUT, |cx| cx.stop()));
        server.set_frozen(true);
        sim.advance(2 * TIMEOUT);
        server.set_frozen(false);
        sim.settle();
        assert!(server.is_finished());
    });
}

#[test]
fn a_blocked_loop_puts_a_timeout_off() {
    const WAIT: Duration = ms(1000);

    on_tcp(|rig| {
        let script = lines(|cx, _| {
            cx.on_timeout(WAIT, |connection| connection.send("timed out"));
            std::thread::sleep(WAIT);
        });
        let (mut client, start) = (rig.serve(script).connect(), rig.now());
        assert_eq!(client.ask("block"), "timed out");
        // The first quarter of a second of a delay counts as running.
        assert!(rig.now() - start >= 2 * WAIT - ms(250));
    });
}
