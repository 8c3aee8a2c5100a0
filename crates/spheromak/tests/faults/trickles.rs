//! Messages that arrive a little at a time, in the protocols that have a least rate.

use std::time::Duration;

use spheromak::Server;
use spheromak::codec::Codec;
use spheromak::resp::Commands;
use spheromak::testing::simulate;
use spheromak::websocket::WebSocket;

use crate::rig::*;

/// Sends `start`, and then `piece` every 25 s for five minutes. Returns whether the server waited
/// for all of them; if not, it must have closed the connection within 75 s.
fn is_waited_for<C: Codec>(start: &[u8], piece: &[u8]) -> bool {
    let mut outcomes = Vec::new();
    simulate(|simulation| {
        let script = Script::<C>::new(|_, _, _| {}).factory();
        let server = simulation.start(Server::new().loops(1).listen("127.0.0.1:0", script));
        let server = server.unwrap();
        let (mut peer, before) = (simulation.connect(server.address()).unwrap(), closes().len());
        peer.send(start);
        let mut is_closed_after_a_wait = |_: &usize| {
            simulation.advance(Duration::from_secs(25));
            let is_closed = closes().len() > before;
            if !is_closed {
                peer.send(piece);
            }
            is_closed
        };
        let waits = (1..=12).find(&mut is_closed_after_a_wait);
        if waits.is_some() {
            assert_eq!((waits, closes()[before].1), (Some(3), "timed_out"));
        }
        outcomes.push(waits.is_none());
        peer.reset();
        simulation.run_until(|| closes().len() > before);
    });
    outcomes.dedup();
    assert_eq!(outcomes.len(), 1, "the seeds disagree");
    outcomes[0]
}

#[test]
fn a_resp_command_must_keep_its_least_rate() {
    alone(|| {
        let start = b"*1\r\n$1000000\r\n";
        assert!(!is_waited_for::<Commands>(start, b"x"));
        assert!(is_waited_for::<Commands>(start, &[b'x'; 25 * 256]));
        // Each of these pieces ends one command and begins the next.
        assert!(is_waited_for::<Commands>(b"PI", b"NG\r\nPI"));
    });
}

#[test]
fn a_websocket_message_must_keep_its_least_rate() {
    alone(|| {
        let long_frame = [0x82, 0xff, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 0, 0];
        assert!(!is_waited_for::<WebSocket>(&long_frame, b"x"));
        assert!(is_waited_for::<WebSocket>(&long_frame, &[b'x'; 25 * 256]));
        let (first_fragment, pong) = ([0x02, 0x81, 0, 0, 0, 0, b'x'], [0x8a, 0x80, 0, 0, 0, 0]);
        assert!(!is_waited_for::<WebSocket>(&first_fragment, &pong));
        // Each of these pieces ends one message and begins the next.
        let last_fragment = [0x80, 0x80, 0, 0, 0, 0];
        let piece = [&last_fragment[..], &first_fragment].concat();
        assert!(is_waited_for::<WebSocket>(&first_fragment, &piece));
    });
}
