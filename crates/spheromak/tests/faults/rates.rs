//! A connection's limits on messages and bytes a second.

use std::ops::Range;
use std::time::{Duration, Instant};

use spheromak::codec::{Codec, Decoded, Lines};
use spheromak::{Connection, Limits, Rate, Result, Server};

use crate::rig::*;

fn messages(rate: Rate) -> Limits {
    Limits { message_rate: Some(rate), ..Limits::default() }
}

fn bytes(rate: Rate) -> Limits {
    Limits { byte_rate: Some(rate), ..Limits::default() }
}

fn echo_lines() -> Script<Lines> {
    lines(|cx, line| cx.send(line))
}

/// Only the simulator keeps to the upper end.
#[track_caller]
fn assert_took(rig: &Rig, start: Instant, range_ms: Range<u64>) {
    let time = rig.now() - start;
    assert!(time >= ms(range_ms.start), "it took only {time:?}");
    assert!(time < ms(range_ms.end) || !rig.is_simulated(), "it took {time:?}");
}

#[test]
fn messages_pass_at_the_rate_after_the_burst_and_the_end_comes_behind_them() {
    everywhere(|rig| {
        let server = rig.serve_with(messages(Rate::per_second(100).burst(10)), echo_lines());
        let (start, mut client) = (rig.now(), server.connect());
        client.send(String::from_iter((0..40).map(|number| format!("{number}\n"))));
        client.half_close();
        (0..10).for_each(|number| assert_eq!(client.line(), number.to_string()));
        assert_took(rig, start, 0..10);
        (10..40).for_each(|number| assert_eq!(client.line(), number.to_string()));
        assert_took(rig, start, 300..320);
        client.expect_eof();
        assert!(server.handle().stats().rate_pauses > 0);
    });
}

#[test]
fn bytes_pass_evenly_though_one_read_brings_far_more_than_the_burst() {
    everywhere(|rig| {
        let server = rig.serve_with(bytes(Rate::per_second(100_000).burst(2000)), echo());
        let (start, mut client) = (rig.now(), server.connect());
        client.send(pattern(0..32_000));
        client.expect_pattern(0..12_000);
        assert_took(rig, start, 100..125);
        client.expect_pattern(12_000..32_000);
        assert_took(rig, start, 300..325);
    });
}

#[test]
fn a_flood_waits_in_the_kernel() {
    simulated(|rig| {
        let server = rig.serve_with(bytes(Rate::per_second(1000)), raw(|_, _| {}));
        let mut client = server.connect();
        for _ in 0..20 {
            client.offer(pattern(0..64 * KIB)).unwrap();
            rig.pass(ms(100));
        }
        assert!(server.received_bytes() <= 256 * KIB, "it read {}", server.received_bytes());
        server.handle().stop();
    });
}

#[test]
fn a_link_keeps_to_the_byte_rate_and_its_upstream_has_none() {
    everywhere(|rig| {
        let upstream = rig.serve(echo().on_eof(|_, cx| {
            cx.write(pattern(0..MIB));
            cx.close();
        }));
        let address = upstream.address().clone();
        let relay = raw(|_, _| unreachable!("it is linked")).on_open(move |_, cx| {
            let other = cx.connect(&address, echo().probe());
            cx.link(other).unwrap();
        });
        let server = rig.serve_with(bytes(Rate::per_second(200_000).burst(20_000)), relay);
        let (start, mut client) = (rig.now(), server.connect());
        client.send(pattern(0..60_000));
        client.half_close();
        client.expect_pattern(0..60_000);
        assert_took(rig, start, 200..250);
        client.expect_pattern(0..MIB);
        client.expect_eof();
        assert_took(rig, start, 200..3000);
    });
}

/// A frame is `m`. It skips `f`, answers `p`, ends at `e`, and has little patience for `[` until `]`.
#[derive(Default)]
struct Picky;

impl Codec for Picky {
    type Frame<'a> = ();

    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<()>> {
        Ok(match input[0] {
            b'f' => Decoded::Skip(1),
            b'p' => Decoded::Reply(b"P".to_vec(), 1),
            b'e' => Decoded::End(1),
            b'[' => match input.iter().position(|&byte| byte == b']') {
                Some(end) => Decoded::Frame((), end + 1),
                None => Decoded::Incomplete,
            },
            _ => Decoded::Frame((), 1),
        })
    }

    fn attach(&mut self, connection: &mut Connection<'_>) {
        connection.watch_silence(ms(300));
    }

    fn on_silence(&mut self, connection: &mut Connection<'_>, _: u32) {
        connection.write("silent");
    }

    fn patience(&self) -> Option<Duration> {
        Some(ms(300))
    }
}

fn picky() -> Script<Picky> {
    Script::new(|_, cx, ()| cx.write("M"))
}

#[test]
fn fragments_and_control_frames_count_as_messages() {
    simulated(|rig| {
        let server = rig.serve_with(messages(Rate::per_second(10).burst(1)), picky());
        let (start, mut client) = (rig.now(), server.connect());
        client.send("fffffpppppm");
        client.expect("PPPPPM");
        assert_took(rig, start, 1000..1050);
    });
}

#[test]
fn a_pause_by_rate_counts_against_no_patience_heartbeat_or_idle_timeout() {
    simulated(|rig| {
        let limits = Limits { idle_timeout: Some(ms(300)), ..bytes(Rate::per_second(1)) };
        let server = rig.serve_with(limits, picky());
        let (start, mut client) = (rig.now(), server.connect());
        // Each byte is followed by a second of pause and a twentieth of real silence.
        for byte in "[...".bytes() {
            client.send([byte]);
            rig.pass(ms(1050));
        }
        client.send("][..]");
        client.expect("MM");
        assert_took(rig, start, 8200..8300);
    });
}

#[test]
fn input_behind_the_codecs_end_is_not_decoded_when_the_rate_allows_it() {
    simulated(|rig| {
        let script = picky().on_eof(|_, cx| _ = cx.after(ms(100), |_, cx| cx.close()));
        let server = rig.serve_with(bytes(Rate::per_second(100).burst(2)), script);
        let mut client = server.connect();
        client.send("memmmm");
        client.expect_last("M");
    });
}

#[test]
fn a_handler_sets_and_lifts_its_own_rate_which_follows_moves() {
    everywhere(|rig| {
        let script = lines(|cx, line| match line {
            "slow" => cx.set_message_rate(Rate::per_second(20).burst(1)),
            "free" => cx.set_message_rate(None),
            "move" => cx.move_to(1 - cx.loop_index()),
            _ => cx.send(line),
        });
        let server = rig.start(Server::new().loops(2).listen(rig.address(), script.factory()));
        let (start, mut client) = (rig.now(), server.connect());
        client.send(format!("slow\nmove\nslow\nmove\nmove\na\nfree\n{}", "b\n".repeat(100)));
        assert_eq!(client.line(), "a");
        assert_took(rig, start, 200..220);
        client.expect(&"b\n".repeat(100));
        assert_took(rig, start, 250..280);
    });
}

#[test]
fn a_drain_answers_the_requests_that_a_rate_has_held_back() {
    everywhere(|rig| {
        let server = rig.serve_with(messages(Rate::per_second(1)), echo_lines());
        let mut client = server.connect();
        client.send("read\n".repeat(50));
        assert_eq!(client.line(), "read");
        rig.assert_asleep();
        client.send("unread\n".repeat(50));
        rig.assert_asleep();
        server.handle().shutdown();
        client.expect_last(&("read\n".repeat(49) + &"unread\n".repeat(50)));
        drop(client);
        server.join();
    });
}

#[test]
fn a_client_that_has_finished_sending_is_answered_for_as_long_as_its_rate_takes() {
    simulated(|rig| {
        let server = rig.serve_with(messages(Rate::per_second(1)), echo_lines());
        let (start, mut client) = (rig.now(), server.connect());
        client.send("line\n".repeat(200));
        client.half_close();
        (0..200).for_each(|_| assert_eq!(client.line(), "line"));
        client.expect_eof();
        assert_took(rig, start, 199_000..201_000);
    });
}
