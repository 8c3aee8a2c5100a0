//! Linked connections. The test holds the peers of both ends.

use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use spheromak::codec::Raw;
use spheromak::{ConnId, Limits, LinkError, Server};

use crate::rig::{self, Client, KIB, MIB, Rig, Served, everywhere, ms, on_tcp, pattern};
use crate::secure::Authority;

struct Pair<'a> {
    server: Served<'a>,
    left: Client<'a>,
    right: Client<'a>,
    ids: [ConnId; 2],
}

fn link(server: &Served, one: ConnId, other: ConnId) -> Result<(), LinkError> {
    server.run(move |cx| cx.connection(one).unwrap().link(other))
}

fn pair(rig: &Rig, limits: Limits) -> Pair<'_> {
    let server = rig.serve_with(limits, rig::raw(|_, _| panic!("a linked handler got a frame")));
    let ((left, one), (right, other)) = (server.open(), server.open());
    link(&server, one, other).unwrap();
    Pair { server, left, right, ids: [one, other] }
}

/// Sends the pattern in large pieces, each of which has arrived before the next leaves.
fn carry(from: &mut Client, to: &mut Client, total: usize) {
    for start in (0..total).step_by(64 * KIB) {
        from.send(pattern(start..start + 64 * KIB));
        from.flush().unwrap();
        to.expect_pattern(start..start + 64 * KIB);
    }
}

#[test]
fn large_and_small_messages_pass_both_ways_and_a_late_answer_follows_a_half_close() {
    everywhere(|rig| {
        let Pair { mut left, mut right, .. } = pair(rig, Limits::default());
        for _ in 0..3 {
            carry(&mut left, &mut right, MIB);
            carry(&mut right, &mut left, MIB);
            for _ in 0..10 {
                left.send("small");
                right.expect("small");
            }
        }
        carry(&mut left, &mut right, MIB);
        left.half_close();
        right.expect_eof();
        rig.assert_asleep();
        carry(&mut right, &mut left, MIB);
        drop(right);
        left.expect_eof();
        assert_eq!(rig.until_closed(2), ["peer_closed"; 2]);
    });
}

#[test]
fn the_descriptors_for_splicing_return_with_the_pair_that_has_spliced() {
    rig::on_kernel(|rig| {
        let Pair { server, mut left, mut right, .. } = pair(rig, Limits::default());
        let before = rig::descriptors();
        let ((mut source, one), (mut sink, other)) = (server.open(), server.open());
        link(&server, one, other).unwrap();
        carry(&mut source, &mut sink, MIB);
        drop((source, sink));
        rig.until("the pipe is closed", || rig::descriptors() == before);
        carry(&mut left, &mut right, MIB);
    });
}

#[test]
fn what_follows_the_last_frame_in_the_same_read_goes_upstream() {
    everywhere(|rig| {
        let upstream = rig.serve(rig::echo()).address().clone();
        let gateway = rig.serve(rig::lines(move |cx, _| {
            cx.send("linked");
            let id = cx.connect(&upstream, rig::echo().probe());
            cx.link(id).unwrap();
        }));
        let mut client = gateway.connect();
        gateway.holding(|| {
            client.send("go\nfirst\nsecond, unfinished");
            client.half_close();
        });
        client.expect_last("linked\nfirst\nsecond, unfinished");
    });
}

#[test]
fn a_reader_that_stops_holds_the_sender_and_then_gets_everything() {
    everywhere(|rig| {
        let Pair { server, mut left, mut right, ids } = pair(rig, Limits::default());
        carry(&mut left, &mut right, MIB);
        let sent = left.flood(64 * MIB);
        assert!(server.run(move |cx| cx.connection(ids[1]).unwrap().queued_bytes()) < 8 * MIB);
        right.send("the other way is open");
        left.expect("the other way is open");
        left.half_close();
        right.expect_pattern(0..sent);
        right.expect_eof();
    });
}

#[test]
fn a_half_closed_pair_lives_while_bytes_move_and_is_freed_in_silence() {
    everywhere(|rig| {
        let limits = Limits { half_closed_timeout: ms(1000), ..Limits::default() };
        let Pair { mut left, mut right, .. } = pair(rig, limits);
        left.half_close();
        right.expect_eof();
        for _ in 0..30 {
            rig.pass(ms(50));
            right.send(".");
            left.expect(".");
        }
        assert_eq!(rig.until_closed(2), ["idle"; 2]);
        assert!(left.rest().1.is_err() || !rig.is_tcp(), "a cut stream looks whole");
    });
}

#[test]
fn a_reset_passes_through_behind_the_data_also_after_a_half_close() {
    on_tcp(|rig| {
        for is_half_closed in [false, true] {
            let Pair { server, mut left, mut right, .. } = pair(rig, Limits::default());
            carry(&mut right, &mut left, MIB);
            if is_half_closed {
                left.half_close();
                right.expect_eof();
            }
            server.holding(|| {
                right.send("last words");
                right.reset();
            });
            assert_eq!(left.rest(), (b"last words".into(), Err(ErrorKind::ConnectionReset)));
        }
    });
}

#[test]
fn a_reset_waits_for_a_reader_that_is_behind() {
    on_tcp(|rig| {
        let Pair { server, mut left, right, ids } = pair(rig, Limits::default());
        server.run(move |cx| {
            cx.connection(ids[0]).unwrap().write(pattern(0..8 * MIB));
            cx.connection(ids[1]).unwrap().abort();
        });
        rig.until_closed(1);
        left.expect_pattern(0..8 * MIB);
        assert_eq!(left.rest(), (vec![], Err(ErrorKind::ConnectionReset)));
        drop(right);
    });
}

#[test]
fn a_receiver_that_vanishes_in_a_transfer_frees_both() {
    everywhere(|rig| {
        for is_held in [false, true] {
            let (before, pair) = (rig::closes().len(), pair(rig, Limits::default()));
            let Pair { server, mut left, mut right, .. } = pair;
            carry(&mut left, &mut right, MIB);
            if is_held {
                left.flood(64 * MIB);
            }
            server.holding(|| {
                left.offer(pattern(0..64 * KIB)).unwrap();
                right.reset();
            });
            rig.until_closed(before + 2);
        }
    });
}

#[test]
fn relaying_to_a_closed_peer_raises_no_sigpipe() {
    rig::on_kernel(|rig| {
        let is_raised = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal_hook::consts::SIGPIPE, is_raised.clone()).unwrap();
        let Pair { server, mut left, mut right, .. } = pair(rig, Limits::default());
        carry(&mut left, &mut right, MIB);
        server.holding(|| {
            left.send(pattern(0..32 * KIB));
            // This half-close makes the error behind the reset EPIPE.
            right.half_close();
            right.reset();
        });
        rig.until_closed(2);
        assert!(!is_raised.load(SeqCst));
    });
}

#[test]
fn an_urgent_byte_in_a_transfer_neither_stalls_nor_spins() {
    on_tcp(|rig| {
        let server = rig.serve(rig::echo());
        let (mut right, other) = server.open();
        let mut left = std::net::TcpStream::connect(server.address().ip().unwrap()).unwrap();
        rig.until("it opens", || rig::opens().len() == 2);
        link(&server, rig::opens()[1], other).unwrap();
        for _ in 0..4 {
            server.holding(|| left.write_all(&pattern(0..32 * KIB)).unwrap());
            right.expect_pattern(0..32 * KIB);
        }
        socket2::SockRef::from(&left).send_out_of_band(b"!").unwrap();
        rig.assert_asleep();
        left.write_all(b"after").unwrap();
        right.expect("after");
    });
}

#[test]
fn closing_one_closes_the_other_in_order() {
    everywhere(|rig| {
        let Pair { server, mut left, mut right, ids } = pair(rig, Limits::default());
        server.run(move |cx| {
            cx.send_to(ids[1], "bye").unwrap();
            cx.disconnect(ids[0]);
        });
        left.expect_eof();
        right.expect_last("bye");
        drop((left, right));
        assert_eq!(rig.until_closed(2), ["closed"; 2]);
    });
}

#[test]
fn a_failed_connect_resets_the_connection_that_is_linked_to_it() {
    everywhere(|rig| {
        let nowhere = spheromak::Address::Unix(rig.folder().join("nowhere"));
        let gateway = rig.serve(rig::lines(move |cx, _| {
            let id = cx.connect(&nowhere, rig::echo().probe());
            cx.link(id).unwrap();
        }));
        let mut client = gateway.connect();
        client.send("go\n");
        assert_eq!(rig.until_closed(1), ["aborted"]);
    });
}

#[test]
fn a_drain_lets_a_pair_finish() {
    everywhere(|rig| {
        let Pair { server, mut left, mut right, .. } = pair(rig, Limits::default());
        server.handle().shutdown();
        rig.until("it drains", || server.run(|cx| cx.is_shutting_down()));
        carry(&mut left, &mut right, MIB);
        drop(left);
        right.expect_eof();
        drop(right);
        server.join();
    });
}

#[test]
fn a_link_is_exclusive_and_keeps_its_ends_on_their_loop() {
    everywhere(|rig| {
        let script = rig::echo().on_moved(|_, _| rig::note("moved"));
        let server = rig.start(Server::new().loops(2).listen(rig.address(), script.factory()));
        let [(mut left, one), (_, far), (mut right, other), _, (_third, third)] =
            [(); 5].map(|()| server.open());
        assert_eq!(link(&server, one, far), Err(LinkError::Gone));
        assert_eq!(link(&server, one, one), Err(LinkError::Taken));
        link(&server, one, other).unwrap();
        assert_eq!(link(&server, third, one), Err(LinkError::Taken));
        server.run(move |cx| cx.connection(one).unwrap().move_to(1));
        carry(&mut left, &mut right, 128 * KIB);
        assert_eq!(rig::count("moved"), 0);
    });
}

#[test]
fn tls_ends_at_a_link_with_backpressure_and_half_close() {
    everywhere(|rig| {
        let (authority, upstream) = (Authority::new(), rig.serve(rig::echo()).address().clone());
        let script = rig::echo().on_open(move |_, cx| {
            let id = cx.connect(&upstream, rig::echo().probe());
            cx.link(id).unwrap();
        });
        let mut client = authority.secure(authority.serve(rig, script).connect());
        let sent = client.flood(128 * MIB);
        client.half_close();
        client.expect_pattern(0..sent);
        client.expect_eof();
    });
}

#[test]
fn a_link_to_a_connect_that_is_killed_before_it_opens_ends_in_a_reset() {
    rig::simulated(|rig| {
        let upstream = rig.serve(rig::echo()).address().clone();
        let gateway = rig.serve(rig::echo());
        let (mut client, id) = gateway.open();
        rig.assert_asleep();
        // The loop learns of the stop before it runs the call, and so kills the connect at once.
        let link_upstream = move |_: &mut rig::Probe<Raw>, cx: &mut rig::Cx<Raw>| {
            let id = cx.connect(&upstream, rig::echo().probe());
            cx.link(id).unwrap();
        };
        gateway.handle().call(id, link_upstream).unwrap();
        gateway.handle().stop();
        assert_eq!(client.rest(), (Vec::new(), Err(ErrorKind::ConnectionReset)));
        assert_eq!(rig::notes(), ["connect failed: shutdown"]);
    });
}

#[test]
fn a_subscriber_that_its_link_closes_gets_what_was_published_before() {
    everywhere(|rig| {
        let script = rig::lines(|cx, other| {
            cx.link(ConnId::from_bits(other.parse().unwrap())).unwrap();
            cx.publish("news", "bye");
            cx.close();
        });
        let server = rig.serve(script);
        let ((mut leaving, _), (mut subscriber, id)) = (server.open(), server.open());
        assert!(server.run(move |cx| cx.connection(id).unwrap().subscribe("news")));
        leaving.send(format!("{}\n", id.to_bits()));
        subscriber.expect_last("bye\n");
    });
}
