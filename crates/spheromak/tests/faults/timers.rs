//! Timers, timeouts and heartbeats.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use spheromak::codec::{Lines, Raw};
use spheromak::{Limits, Server, TimerId};

use crate::rig::*;

const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

#[test]
fn short_timers_are_never_early_and_long_ones_neither_fire_nor_spin() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| {
            cx.after(Duration::MAX, |_, _| note("too soon"));
            cx.every(Duration::MAX, |_, _| note("too soon"));
            cx.on_read_idle(Duration::MAX, |_| note("too soon"));
        }));
        let _client = server.open();
        server.run(|cx| {
            for delay in [MONTH, Duration::MAX] {
                cx.after(delay, |_| note("too soon"));
                cx.every(delay, |_| note("too soon"));
            }
            for delay in (1..=20).map(|step| Duration::from_micros(500 * step)) {
                let due = cx.now() + delay;
                cx.after(delay, move |cx| note(if cx.now() >= due { "due" } else { "too soon" }));
            }
        });
        rig.until("the short ones have fired", || notes().len() >= 20);
        rig.assert_asleep();
        assert_eq!(notes(), ["due"; 20]);
    });
}

#[test]
fn a_timer_that_is_due_stays_silent_once_another_cancels_it() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        server.run(|cx| {
            let victims = Arc::new(OnceLock::<[_; 2]>::new());
            let known = victims.clone();
            cx.after(ms(0), move |cx| note(known.get().unwrap().iter().all(|&id| cx.cancel(id))));
            let silent = [cx.after(ms(0), |_| note("once")), cx.every(ms(0), |_| note("every"))];
            victims.set(silent).unwrap();
            cx.after(ms(1), move |cx| note(cx.cancel(silent[0])));
        });
        rig.until_noted("false");
        assert_eq!(notes(), ["true", "false"]);
    });
}

#[test]
fn a_reset_timer_fires_once_at_its_new_time() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        server.run(|cx| {
            let start = cx.now();
            let sooner = cx.after(MONTH, |_| note("sooner"));
            let later = cx.after(ms(1), move |cx| note(cx.now() - start >= ms(20)));
            assert!(cx.reset(sooner, ms(5)) && cx.reset(later, ms(20)));
        });
        rig.until("both have fired", || notes().len() == 2);
        rig.assert_asleep();
        assert_eq!(notes(), ["sooner", "true"]);
    });
}

#[test]
fn a_periodic_timer_makes_up_for_a_late_beat_and_is_never_early() {
    const PERIOD: Duration = Duration::from_micros(2030);

    everywhere(|rig| {
        let (server, beats) = (rig.serve(echo()), Arc::new(Mutex::new(Vec::new())));
        let shared = beats.clone();
        let (start, timer) = server.run(|cx| {
            (cx.now(), cx.every(PERIOD, move |cx| shared.lock().unwrap().push(cx.now())))
        });
        // A timer that counts from its last beat drifts, and never has a gap shorter than its period.
        rig.until("many gaps are short", || {
            let beats = beats.lock().unwrap();
            beats.windows(2).filter(|pair| pair[1] - pair[0] < PERIOD).count() >= 10
        });
        assert!(server.run(move |cx| cx.cancel(timer)));
        for (number, beat) in (1..).zip(&*beats.lock().unwrap()) {
            let due = start + PERIOD * number;
            assert!(*beat >= due && (*beat < due + PERIOD / 8 || !rig.is_simulated()));
        }
    });
}

#[test]
fn a_connections_timers_end_with_it() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| _ = cx.every(ms(1), |_, _| note("beat"))));
        let client = server.connect();
        rig.until_noted("beat");
        drop(client);
        rig.until_closed(1);
        let beats = count("beat");
        rig.assert_asleep();
        assert_eq!(count("beat"), beats);
    });
}

/// Writes a byte every 5 ms, `count` times, and then notes that it is done.
fn talker(count: usize) -> Script<Raw, usize> {
    Script::new(|_, _, _| {}).on_open(move |_, cx| {
        cx.every(ms(5), move |me: &mut Probe<Raw, usize>, cx| {
            me.data += 1;
            match me.data.cmp(&count) {
                std::cmp::Ordering::Less => cx.write("."),
                std::cmp::Ordering::Equal => note("done talking"),
                std::cmp::Ordering::Greater => {}
            }
        });
    })
}

#[test]
fn traffic_in_one_direction_only_keeps_off_the_idle_timeout() {
    everywhere(|rig| {
        // Both ends are on one loop, so that a busy machine holds up the traffic and the clock alike.
        let limits = Limits { idle_timeout: Some(ms(80)), ..Limits::default() };
        let server = rig.serve_with(limits, raw(|_, _| {}));
        let address = server.address().clone();
        server.run(|cx| cx.connect(address, talker(60).probe()));
        rig.until("it ends", || !closes().is_empty());
        assert_eq!(notes(), ["done talking"]);
        assert!(rig.until_closed(2).contains(&"idle"));
    });
}

#[test]
fn a_silent_client_is_closed_no_sooner_than_the_idle_timeout() {
    everywhere(|rig| {
        let limits = Limits { idle_timeout: Some(ms(80)), ..Limits::default() };
        let (server, start) = (rig.serve_with(limits, echo()), rig.now());
        server.connect().expect_eof();
        assert!(rig.now() - start >= ms(80));
        assert_eq!(rig.until_closed(1), ["idle"]);
    });
}

#[test]
fn a_slow_reader_of_a_large_reply_is_neither_idle_nor_stalled() {
    simulated(|rig| {
        let limits =
            Limits { idle_timeout: Some(ms(200)), stall_timeout: ms(200), ..Limits::default() };
        let server = rig.serve_with(limits, echo().on_open(|_, cx| cx.write(pattern(0..MIB))));
        let mut client = server.connect();
        for start in (0..MIB).step_by(16 * KIB) {
            rig.pass(ms(20));
            client.expect_pattern(start..start + 16 * KIB);
        }
        client.echo_pattern(0..10);
    });
}

#[test]
fn a_silent_peer_is_pinged_and_then_given_up() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| {
            cx.on_write_idle(ms(10), |connection| connection.write("ping"));
            cx.on_read_idle(ms(50), |connection| connection.close());
        }));
        let start = rig.now();
        let (bytes, ending) = server.connect().rest();
        assert!(rig.now() - start >= ms(50));
        assert!(!bytes.is_empty() && bytes.chunks(4).all(|word| word == b"ping") && ending.is_ok());
    });
}

#[test]
fn each_message_puts_off_the_heartbeat_of_its_direction() {
    simulated(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| {
            cx.on_write_idle(ms(100), |connection| connection.write("ping"));
            cx.on_read_idle(ms(250), |connection| connection.close());
        }));
        let mut client = server.connect();
        for _ in 0..10 {
            rig.pass(ms(90));
            client.echo_pattern(0..10);
        }
        let start = rig.now();
        client.expect_last("pingping");
        assert!((ms(240)..ms(260)).contains(&(rig.now() - start)));
    });
}

#[test]
fn each_of_many_timers_is_still_cancelled_and_reset_by_its_id_after_two_moves() {
    const TIMERS: u64 = 300;

    simulated(|rig| {
        let script = Script::<Lines, Vec<TimerId>>::new(|timers, cx, _| {
            // Of each three, one is cancelled, one is moved ahead of all others, and one is left.
            for (number, &timer) in (0..).zip(&*timers) {
                match number % 3 {
                    0 => assert!(cx.cancel(timer) && !cx.cancel(timer) && !cx.reset(timer, ms(1))),
                    1 => assert!(cx.reset(timer, ms(TIMERS - number))),
                    _ => {}
                }
            }
        });
        let script = script.on_open(|timers, cx| {
            for number in 0..TIMERS {
                timers.push(cx.after(ms(500 + number), move |_, cx| cx.send(number.to_string())));
            }
            cx.move_to((cx.loop_index() + 1) % 3);
        });
        let script = script.on_moved(|_, cx| {
            note("moved");
            match count("moved") {
                1 => cx.move_to((cx.loop_index() + 1) % 3),
                _ => cx.send("moved twice"),
            }
        });
        let server = rig.start(Server::new().loops(3).listen(rig.address(), script.factory()));
        let mut client = server.connect();
        client.expect("moved twice\n");
        client.send("change them\n");
        let reset = (0..TIMERS).filter(|number| number % 3 == 1).rev();
        let left = (0..TIMERS).filter(|number| number % 3 == 2);
        for number in reset.chain(left) {
            assert_eq!(client.line(), number.to_string());
        }
    });
}
