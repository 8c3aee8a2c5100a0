//! Publishing without input while another loop is blocked.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use spheromak::codec::Raw;
use spheromak::{ConnId, Server};

use crate::memory::{growth_since, live_bytes};
use crate::rig::*;

const MESSAGE_BYTES: usize = 256 * KIB;
const MESSAGES: usize = 64;

// Each case has a process of its own.
static PUBLISHED: AtomicUsize = AtomicUsize::new(0);

/// Publishes the next part of the pattern. Returns whether more is to come.
fn publish_next(cx: &mut Cx<Raw>) -> bool {
    let number = PUBLISHED.load(SeqCst);
    if number < MESSAGES {
        cx.publish("room", pattern(number * MESSAGE_BYTES..(number + 1) * MESSAGE_BYTES));
        PUBLISHED.store(number + 1, SeqCst);
        note(format!("paused: {}", cx.is_publishing_paused()));
    }
    number + 1 < MESSAGES
}

/// A subscriber on the first loop, and on the second a publisher, which `start`s at its input.
fn two_loops(rig: &Rig, start: fn(&mut Cx<Raw>)) -> (Served<'_>, [Client<'_>; 2], ConnId) {
    let script = raw(move |cx, _| start(cx)).on_open(|_, cx| {
        if cx.loop_index() == 0 {
            cx.subscribe("room");
        }
    });
    let server = rig.start(Server::new().loops(2).listen(rig.address(), script.factory()));
    let (subscriber, (publisher, id)) = (server.open().0, server.open());
    (server, [subscriber, publisher], id)
}

fn is_paused_and_loses_nothing(start: fn(&mut Cx<Raw>)) {
    on_tcp(|rig| {
        let (server, [mut subscriber, mut publisher], _) = two_loops(rig, start);
        server.holding(|| {
            let before = live_bytes();
            publisher.send("!");
            rig.until("it is far ahead", || PUBLISHED.load(SeqCst) >= 4 * MIB / MESSAGE_BYTES);
            rig.pass(ms(200));
            assert!(growth_since(before) < 6 * MIB, "it took {} bytes", growth_since(before));
            assert_eq!(notes().last().unwrap(), "paused: true");
            let held_bytes = server.handle().stats().memory_held_bytes;
            assert!(held_bytes >= 4 * MIB, "the budget counts {held_bytes} bytes");
        });
        subscriber.expect_pattern(0..MESSAGES * MESSAGE_BYTES);
    });
}

#[test]
fn a_timer_that_publishes_waits_for_a_blocked_loop() {
    fn tick(cx: &mut Cx<Raw>) {
        if publish_next(cx) {
            cx.after(ms(1), |_, cx| tick(cx));
        }
    }
    is_paused_and_loses_nothing(tick);
}

#[test]
fn a_chain_of_jobs_that_publishes_waits_for_a_blocked_loop() {
    fn work(cx: &mut Cx<Raw>) {
        if publish_next(cx) {
            cx.offload(|| (), |_, cx, ()| work(cx));
        }
    }
    is_paused_and_loses_nothing(work);
}

#[test]
fn a_chain_of_calls_that_publishes_waits_for_a_blocked_loop() {
    fn call(cx: &mut Cx<Raw>) {
        if publish_next(cx) {
            let id = cx.id();
            cx.event_loop().call(id, |_: &mut Probe<Raw>, cx| call(cx)).unwrap();
        }
    }
    is_paused_and_loses_nothing(call);
}

#[test]
fn calls_that_are_queued_already_wait_for_a_blocked_loop() {
    is_paused_and_loses_nothing(|cx| {
        for id in [cx.id(); MESSAGES] {
            cx.event_loop().call(id, |_: &mut Probe<Raw>, cx| _ = publish_next(cx)).unwrap();
        }
    });
}

#[test]
fn publishing_through_a_connection_from_outside_is_refused_and_reported() {
    on_tcp(|rig| {
        let (server, [mut subscriber, _publisher], id) = two_loops(rig, |_| {});
        let taken = 4 * MIB / MESSAGE_BYTES;
        server.holding(|| {
            for number in 0..taken + 1 {
                let publish = move |cx: &mut spheromak::LoopContext| {
                    let payload = pattern(number * MESSAGE_BYTES..(number + 1) * MESSAGE_BYTES);
                    cx.connection(id).unwrap().publish("room", payload);
                    // It runs after the batch has been sent.
                    cx.after(ms(0), |_| note("sent"));
                };
                server.loops[1].post(publish).unwrap();
                rig.until("the batch is sent", || count("sent") > number);
            }
            rig.until_noted("refused 1");
        });
        subscriber.expect_pattern(0..4 * MIB);
    });
}
