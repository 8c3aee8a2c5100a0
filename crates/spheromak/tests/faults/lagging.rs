//! Subscribers that fall behind, briefly or for good.

use spheromak::codec::Raw;
use spheromak::{Limits, SendError, Server};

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
