//! Memory stays bounded, and nothing is lost for it.

use std::sync::RwLock;

use spheromak::codec::{LengthPrefixed, Raw, U32Be};
use spheromak::{Limits, SendError};

use crate::memory::{growth_since, live_bytes};
use crate::rig::*;

/// More than the kernel's socket buffers can hold.
const BOTTOMLESS: usize = 256 * MIB;

#[test]
fn a_client_that_never_reads_is_paused_while_others_are_served() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        let (mut hog, before) = (server.connect(), live_bytes());
        let sent = hog.flood(BOTTOMLESS);
        assert!(growth_since(before) < 16 * MIB, "it took {} bytes", growth_since(before));
        server.connect().echo_pattern(0..KIB);
        hog.half_close();
        hog.expect_pattern(0..sent);
        hog.expect_eof();
    });
}

#[test]
fn a_fast_client_is_paused_for_slow_workers_while_others_are_served() {
    static GATE: RwLock<()> = RwLock::new(());

    on_kernel(|rig| {
        let server = rig.serve(raw(|cx, bytes| {
            let request = bytes.to_vec();
            let is_hog = cx.id() == opens()[0];
            let job = move || (is_hog.then(|| drop(GATE.read())), request).1;
            cx.offload(job, |_, cx, reply| cx.write(reply));
        }));
        let (mut hog, before, gate) = (server.open().0, live_bytes(), GATE.write().unwrap());
        let sent = hog.flood(BOTTOMLESS);
        assert!(growth_since(before) < 16 * MIB, "it took {} bytes", growth_since(before));
        server.connect().echo_pattern(0..KIB);
        drop(gate);
        hog.expect_pattern(0..sent);
    });
}

#[test]
fn the_memory_of_a_burst_is_given_back() {
    const SIZE: usize = 3 * MIB;

    on_kernel(|rig| {
        let script = Script::<LengthPrefixed<U32Be>>::new(|_, cx, message| cx.write(message));
        let server = rig.serve(script);
        let (mut clients, before) = (Vec::from_iter((0..8).map(|_| server.open().0)), live_bytes());
        for client in &mut clients {
            client.send((SIZE as u32).to_be_bytes());
            client.send(pattern(0..SIZE - 1));
        }
        rig.until("the burst is buffered", || growth_since(before) >= 8 * (SIZE - 1));
        clients.iter_mut().for_each(|client| client.send(pattern(SIZE - 1..SIZE)));
        clients.iter_mut().for_each(|client| client.expect_pattern(0..SIZE));
        rig.until("only the pools are left", || growth_since(before) < 16 * MIB);
    });
}

#[test]
fn each_full_is_followed_by_one_drain_or_by_the_close() {
    fn stream(sent: &mut usize, cx: &mut Cx<Raw, usize>) {
        while !cx.is_full() {
            cx.write(pattern(*sent..*sent + 10_000));
            *sent += 10_000;
        }
        note("full");
    }

    everywhere(|rig| {
        let script = Script::new(|_, _, _| {}).on_open(stream).on_drain(|sent, cx| {
            note("drain");
            stream(sent, cx);
        });
        let server = rig.serve(script.on_close(|_, _| note("close")));
        let mut client = server.connect();
        client.expect_pattern(0..4 * MIB);
        rig.assert_asleep();
        client.reset();
        rig.until_closed(1);
        let mut expected = ["full", "drain"].repeat(count("drain"));
        expected.extend(["full", "close"]);
        assert_eq!(notes(), expected);
        assert!(count("drain") > 5);
    });
}

fn small_backlog() -> Limits {
    Limits { backlog_bytes: 256 * KIB, ..Limits::default() }
}

#[test]
fn a_thread_that_outruns_the_peer_is_refused_and_the_handler_hears_of_room() {
    everywhere(|rig| {
        let server = rig.serve_with(small_backlog(), echo().on_drain(|_, _| note("drain")));
        let (mut client, id) = server.open();
        let (handle, mut sent) = (server.handle().connection(id), 0);
        loop {
            let before = sent;
            while handle.send(pattern(sent..sent + 50_000)) != Err(SendError::Full) {
                sent += 50_000;
                assert!(sent < BOTTOMLESS);
            }
            rig.assert_asleep();
            if sent == before {
                break;
            }
        }
        let drains = count("drain");
        client.expect_pattern(0..sent);
        rig.until("there is room", || count("drain") > drains);
        handle.send("more").unwrap();
        handle.close();
        client.expect_last("more");
    });
}

#[test]
fn a_neighbour_that_outruns_the_peer_is_refused_and_loses_nothing_accepted() {
    everywhere(|rig| {
        let server = rig.serve_with(small_backlog(), echo());
        let (mut client, id) = server.open();
        let (count, error) = server.run(move |cx| {
            let mut send = |count: usize| cx.send_to(id, pattern(count * KIB..(count + 1) * KIB));
            (0..10_000).find_map(|count| Some((count, send(count).err()?))).unwrap()
        });
        assert_eq!((count, error), (256 + 1 + 256, SendError::Full));
        client.half_close();
        client.expect_pattern(0..count * KIB);
        client.expect_eof();
    });
}

#[test]
fn a_peer_that_takes_no_output_is_closed() {
    everywhere(|rig| {
        let limits = Limits { stall_timeout: ms(100), ..Limits::default() };
        let server = rig.serve_with(limits, lines(|cx, _| cx.write(pattern(0..16 * MIB))));
        let (mut client, start) = (server.connect(), rig.now());
        client.send("get\n");
        assert_eq!(rig.until_closed(1), ["stalled"]);
        assert!(rig.now() - start >= ms(100));
    });
}

#[test]
fn thousands_of_pauses_neither_stall_nor_disorder_a_transfer() {
    const PIECE: usize = 100;

    everywhere(|rig| {
        // Both ends are on one loop, so that no round trip waits for the scheduler.
        let server = rig.serve(raw(|cx, bytes| {
            cx.write(bytes);
            cx.pause();
            cx.after(ms(0), |_, cx| cx.resume());
        }));
        let peer = Script::<Raw, (usize, usize)>::new(|(received, rounds), cx, bytes| {
            assert_pattern(bytes, *received);
            (*received, *rounds) = (*received + bytes.len(), *rounds + 1);
            match *rounds {
                ..2000 => {
                    cx.write(pattern(*received + 3 * PIECE - bytes.len()..*received + 3 * PIECE))
                }
                _ => cx.close(),
            }
        });
        let (address, peer) =
            (server.address().clone(), peer.on_open(|_, cx| cx.write(pattern(0..3 * PIECE))));
        server.run(|cx| cx.connect(address, peer.probe()));
        assert!(rig.until_closed(2).contains(&"closed"), "{:?}", closes());
        server.connect().echo_pattern(0..4 * MIB);
    });
}
