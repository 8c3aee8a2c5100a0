//! Subscribers that fall behind, briefly or for good.

use spheromak::codec::Raw;
use spheromak::{Lag, Limits, SendError, Server};

use crate::memory::{growth_since, live_bytes};
use crate::rig::*;

fn subscriber() -> Script<Raw> {
    echo().on_open(|_, cx| _ = cx.subscribe("room"))
}

fn publish(rig: &Rig, server: &Served, range: std::ops::Range<usize>) {
    for start in range.step_by(64 * KIB) {
        rig.until("there is room to publish", || {
            server.handle().publish("room", pattern(start..start + 64 * KIB))
                != Err(SendError::Full)
        });
    }
}

/// Limits under which little output makes a subscriber lag.
fn tight() -> Limits {
    Limits { backlog_bytes: 256 * KIB, ..Limits::default() }
}

#[test]
fn a_subscriber_that_pauses_under_sixteen_megabytes_gets_them_all() {
    everywhere(|rig| {
        let server = rig.serve(subscriber());
        let mut client = server.open().0;
        publish(rig, &server, 0..16 * MIB);
        rig.pass(ms(300));
        client.expect_pattern(0..16 * MIB);
    });
}

#[test]
fn a_subscriber_outlasts_two_hundred_publishers_at_once() {
    everywhere(|rig| {
        let publisher = raw(|cx, _| cx.publish("room", pattern(0..64 * KIB)));
        let server = Server::new().loops(1).listen(rig.address(), publisher.factory());
        let server = rig.start(server.listen(rig.address(), subscriber().factory()));
        let mut client = rig.connect(&server.addresses[1]);
        let mut publishers = Vec::from_iter((0..200).map(|_| server.connect()));
        rig.until("all have opened", || opens().len() == 201);
        server.holding(|| publishers.iter_mut().for_each(|publisher| publisher.send("!")));
        (0..200).for_each(|_| client.expect_pattern(0..64 * KIB));
    });
}

#[test]
fn a_subscriber_that_reads_but_never_catches_up_is_closed_at_the_timeout_wherever_it_moves() {
    simulated(|rig| {
        let script = subscriber().on_open(|_, cx| {
            cx.subscribe("room");
            cx.every(ms(700), |_, cx| cx.move_to(1 - cx.loop_index()));
        });
        let server = Server::new().loops(2).limits(tight());
        let server = rig.start(server.listen(rig.address(), script.factory()));
        let mut client = server.open().0;
        publish(rig, &server, 0..2 * MIB);
        let began = rig.now();
        while closes().is_empty() {
            assert!(rig.now() - began < ms(11_400), "it is still open");
            client.take(KIB);
            rig.pass(ms(100));
        }
        assert!(rig.now() - began > ms(9_900), "it was closed after {:?}", rig.now() - began);
        assert_eq!(rig.until_closed(1), ["overflow"]);
    });
}

#[test]
fn catching_up_gives_a_subscriber_the_whole_timeout_again() {
    simulated(|rig| {
        let server = rig.serve_with(tight(), subscriber());
        let mut client = server.open().0;
        for _ in 0..3 {
            publish(rig, &server, 0..MIB);
            rig.pass(ms(9_000));
            client.expect_pattern(0..MIB);
        }
        assert_eq!(closes(), []);
    });
}

/// Publishes a part of the pattern, each message in a batch of its own.
fn publish_singly(rig: &Rig, server: &Served, range: std::ops::Range<usize>, message_bytes: usize) {
    for start in range.step_by(message_bytes) {
        let message = pattern(start..start + message_bytes);
        rig.until("there is room to publish", || {
            server.handle().publish("room", &message) != Err(SendError::Full)
        });
    }
    rig.assert_asleep();
}

fn held_bytes(server: &Served) -> usize {
    server.handle().stats().memory_held_bytes
}

#[test]
fn two_hundred_subscribers_that_do_not_read_hold_one_copy_of_short_messages() {
    const BYTES: usize = 8_800 * 900;

    // A Unix socket's own buffer is small, so nearly all of it stays in the server.
    Cases { transports: vec![Transport::Unix], ..Cases::kernel() }.run(|rig| {
        let server = rig.serve(subscriber());
        let mut clients = Vec::from_iter((0..200).map(|_| server.connect()));
        rig.until("all have opened", || opens().len() == 200);
        let before = live_bytes();
        publish_singly(rig, &server, 0..BYTES, 900);
        let (taken_bytes, counted_bytes) = (growth_since(before), held_bytes(&server));
        assert!(taken_bytes < BYTES * 3 / 2, "it took {taken_bytes} bytes");
        assert!((BYTES * 9 / 10..BYTES * 3 / 2).contains(&counted_bytes), "{counted_bytes} count");
        clients.truncate(1);
        rig.until_closed(199);
        assert!(held_bytes(&server) > BYTES * 9 / 10, "the last subscriber holds it all");
        clients[0].expect_pattern(0..BYTES);
        rig.until("it has all come back", || held_bytes(&server) < 64 * KIB);
    });
}

#[test]
fn shared_messages_rank_a_stuck_subscriber_first_when_memory_is_short() {
    simulated(|rig| {
        let limits = Limits { memory_budget_bytes: Some(4 * MIB), ..Limits::default() };
        let server = rig.serve_with(limits, subscriber());
        let _stuck = [(); 3].map(|()| server.open().0);
        let mut reader = server.open().0;
        for start in (0..6_000_000).step_by(100_000) {
            publish_singly(rig, &server, start..start + 100_000, 1000);
            assert!(held_bytes(&server) <= 4 * MIB, "{} bytes are held", held_bytes(&server));
            reader.expect_pattern(start..start + 100_000);
        }
        assert_eq!(rig.until_closed(3), ["over_budget"; 3]);
    });
}

#[test]
fn subscribers_that_drop_the_oldest_share_what_is_kept_for_them() {
    simulated(|rig| {
        let lag = Lag::DropOldest { keep_bytes: MIB };
        let limits = Limits { high_water_bytes: 16 * KIB, ..Limits::default() };
        let server =
            rig.serve_with(limits, echo().on_open(move |_, cx| _ = cx.subscribe_with("room", lag)));
        let clients = [(); 20].map(|()| server.open().0);
        publish_singly(rig, &server, 0..2_000_000, 1000);
        assert!((MIB..5 * MIB).contains(&held_bytes(&server)), "{} count", held_bytes(&server));
        drop(clients);
        rig.until("it has all come back", || held_bytes(&server) < 64 * KIB);
    });
}
