//! Telling a codec that its peer has gone silent.

use std::time::Duration;

use spheromak::codec::{Codec, Decoded};
use spheromak::testing::{Peer, Simulated, Simulation, simulate};
use spheromak::{Connection, Context, Handler, Result, Server};

use crate::rig::ms;

const PERIOD: Duration = ms(100);
/// More than all the steps of one exchange take on the simulator's clock.
const MARGIN: Duration = ms(5);
const BLIP_EVERY: Duration = ms(30);
const BLIP: Duration = ms(10);

/// Each byte is a frame. It sends the peer the count of each silence.
#[derive(Default)]
struct Counting;

impl Codec for Counting {
    type Frame<'a> = u8;

    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<u8>> {
        Ok(Decoded::Frame(input[0], 1))
    }

    fn on_silence(&mut self, connection: &mut Connection<'_>, periods: u32) {
        connection.write_control(periods.to_string());
    }
}

/// Does what each byte says, and echoes it.
struct Obliging;

impl Handler for Obliging {
    type Codec = Counting;

    fn on_message(&mut self, cx: &mut Context<Self>, command: u8) -> Result<()> {
        match command {
            b'w' => cx.watch_silence(PERIOD),
            b'u' => cx.watch_silence(None),
            b'm' => cx.move_to(1 - cx.loop_index()),
            b's' => cx.switch(|_| Self),
            b'p' => pause_for(cx, 4 * PERIOD - PERIOD / 10),
            b'0' => cx.watch_silence(Duration::ZERO),
            b'i' => _ = cx.on_read_idle(PERIOD, |connection| connection.write("I")),
            b'b' => _ = cx.every(BLIP_EVERY, |_, cx| blip(cx)),
            b'h' => _ = cx.every(BLIP_EVERY, |_, cx| cx.move_to(1 - cx.loop_index())),
            b't' => _ = cx.subscribe("news"),
            b'!' => cx.publish("heard", "yes"),
            b'l' => _ = cx.subscribe("heard"),
            _ => {}
        }
        cx.write([command]);
        Ok(())
    }

    fn on_moved(&mut self, cx: &mut Context<Self>) {
        cx.write("M");
    }
}

/// It sends an `r` when it resumes.
fn pause_for(cx: &mut Context<Obliging>, time: Duration) {
    cx.pause();
    cx.after(time, |_, cx| {
        cx.resume();
        cx.write("r");
    });
}

fn blip(cx: &mut Context<Obliging>) {
    let hold = cx.hold_input();
    cx.after(BLIP, |_, cx| cx.release_input(hold));
}

fn serve(sim: &Simulation, loops: usize) -> Simulated {
    sim.start(Server::new().loops(loops).listen("127.0.0.1:1", || Obliging)).unwrap()
}

#[track_caller]
fn order(client: &mut Peer, command: &str) {
    client.send(command);
    client.expect(command);
}

/// Expects each count one period after the one before, and the first one period from now.
#[track_caller]
fn expect_silences(sim: &Simulation, client: &mut Peer, counts: &[&str]) {
    for count in counts {
        let start = sim.now();
        client.expect(count);
        let waited = sim.now() - start;
        assert!(waited.abs_diff(PERIOD) < MARGIN, "silence {count} came after {waited:?}");
    }
}

#[test]
fn a_silence_is_never_reported_early() {
    simulate(|sim| {
        let server = serve(sim, 1);
        let mut client = server.connect();
        order(&mut client, "w");
        for wait_ms in [1, 50, 90, 90, 90] {
            sim.advance(ms(wait_ms));
            order(&mut client, ".");
        }
        let start = sim.now();
        order(&mut client, ".");
        client.expect("1");
        assert!(sim.now() - start >= PERIOD);
    });
}

#[test]
fn the_count_of_silences_rises_and_starts_again_after_input() {
    simulate(|sim| {
        let server = serve(sim, 1);
        let mut client = server.connect();
        order(&mut client, "w");
        expect_silences(sim, &mut client, &["1", "2", "3"]);
        sim.advance(PERIOD / 2);
        order(&mut client, ".");
        expect_silences(sim, &mut client, &["1", "2"]);
    });
}

#[test]
fn no_silence_is_reported_or_counted_while_the_input_is_paused() {
    simulate(|sim| {
        let server = serve(sim, 1);
        let mut client = server.connect();
        order(&mut client, "w");
        order(&mut client, "p");
        client.expect("r");
        expect_silences(sim, &mut client, &["1", "2"]);
    });
}

#[test]
fn short_pauses_put_a_silence_off_only_by_their_length() {
    for (watch, reports) in [("w", ["1", "2", "3"].as_slice()), ("i", &["I"])] {
        simulate(|sim| {
            let server = serve(sim, 1);
            let mut client = server.connect();
            order(&mut client, watch);
            order(&mut client, "b");
            for report in reports {
                let start = sim.now();
                client.expect(report);
                // The input is held for a third of the time, so four or five pauses fall in a period.
                let paused = sim.now() - start - PERIOD;
                assert!((4 * BLIP - MARGIN..5 * BLIP + MARGIN).contains(&paused), "{paused:?}");
            }
        });
    }
}

#[test]
fn frequent_moves_do_not_hide_a_silence() {
    simulate(|sim| {
        let server = serve(sim, 2);
        let mut client = server.connect();
        order(&mut client, "wh");
        sim.advance(3 * PERIOD + PERIOD / 2);
        let mut reports = client.received().to_vec();
        reports.retain(|&byte| byte != b'M');
        assert_eq!(reports, b"123");
    });
}

#[test]
fn a_ping_does_not_pause_a_subscriber_that_is_behind() {
    simulate(|sim| {
        let server = serve(sim, 1);
        let [mut behind, mut listener] = [server.connect(), server.connect()];
        order(&mut listener, "l");
        order(&mut behind, "tw");
        for _ in 0..16 {
            server.handle().publish("news", vec![0; 256 * 1024]).unwrap();
            sim.settle();
        }
        sim.advance(2 * PERIOD);
        behind.send("!");
        listener.expect("yes");
    });
}

#[test]
fn a_watch_on_silence_follows_a_move() {
    simulate(|sim| {
        let server = serve(sim, 2);
        let mut client = server.connect();
        order(&mut client, "w");
        for _ in 0..2 {
            order(&mut client, "m");
            client.expect("M");
            expect_silences(sim, &mut client, &["1", "2"]);
        }
    });
}

#[test]
fn a_watch_on_silence_ends_when_asked_and_at_a_switch() {
    simulate(|sim| {
        let server = serve(sim, 1);
        let mut client = server.connect();
        for commands in ["wu", "w0", "ws"] {
            order(&mut client, commands);
            sim.advance(3 * PERIOD);
        }
        order(&mut client, "w");
        expect_silences(sim, &mut client, &["1", "2"]);
    });
}

#[test]
fn the_watch_of_a_closed_connection_does_not_reach_the_next_in_its_slot() {
    simulate(|sim| {
        let server = serve(sim, 1);
        // While another watch remains, the loop does not clear out the checks of those that ended.
        let mut bystander = server.connect();
        order(&mut bystander, "w");
        let [mut watched, mut unwatched] = [server.connect(), server.connect()];
        order(&mut watched, "w");
        order(&mut unwatched, "w");
        drop((watched, unwatched));
        sim.advance(PERIOD / 2);
        assert_eq!(sim.open_sockets(), 1);

        [watched, unwatched] = [server.connect(), server.connect()];
        order(&mut watched, "w");
        expect_silences(sim, &mut watched, &["1", "2"]);
        assert_eq!(unwatched.received(), b"");
    });
}
