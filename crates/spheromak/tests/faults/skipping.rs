//! Messages from elsewhere that a receiver's encoder cannot frame.

use spheromak::Server;
use spheromak::codec::{LengthPrefixed, U16Be};

use crate::rig::*;

fn short_frames() -> Script<LengthPrefixed<U16Be>> {
    Script::<LengthPrefixed<U16Be>>::new(|_, cx, payload| cx.send(payload))
        .on_open(|_, cx| _ = cx.subscribe("room"))
}

fn skipped_messages(server: &Served) -> u64 {
    server.handle().stats().loops.iter().map(|stats| stats.skipped_messages).sum()
}

#[test]
fn a_publication_is_skipped_only_for_those_who_cannot_frame_it() {
    everywhere(|rig| {
        let wide = echo().on_open(|_, cx| _ = cx.subscribe("room"));
        let server = Server::new().loops(2).listen(rig.address(), short_frames().factory());
        let server = rig.start(server.listen(rig.address(), wide.factory()));
        let mut narrow = [(); 2].map(|()| server.connect());
        let mut wide = rig.connect(&server.addresses[1]);
        rig.until("all have subscribed", || server.run(|cx| cx.subscribers("room")) == 3);
        server.run(|cx| {
            for payload in [b"a".to_vec(), pattern(0..70_000), b"b".to_vec()] {
                cx.publish("room", payload).unwrap();
            }
        });
        narrow.iter_mut().for_each(|client| client.expect("\0\x01a\0\x01b"));
        wide.expect("a");
        wide.expect_pattern(0..70_000);
        wide.expect("b");
        rig.until("both handlers are told", || notes() == ["skipped 1 of room"; 2]);
        assert_eq!((skipped_messages(&server), closes()), (2, vec![]));
        let page = server.handle().stats().to_prometheus();
        assert!(page.contains("spheromak_skipped_messages_total{loop=\"1\"}"), "{page}");
    });
}

#[test]
fn a_direct_message_is_skipped_from_any_loop_and_from_a_handle() {
    everywhere(|rig| {
        let server = Server::new().loops(2).listen(rig.address(), short_frames().factory());
        let server = rig.start(server);
        for round in 0..2 {
            let (mut client, id) = server.open();
            server.run(move |cx| {
                cx.send_to(id, pattern(0..70_000)).unwrap();
                cx.send_to(id, "a").unwrap();
            });
            client.expect("\0\x01a");
            rig.until("it is told", || count("skipped 1 of its own") == 2 * round + 1);
            let handle = server.handle().connection(id);
            handle.send(pattern(0..70_000)).unwrap();
            handle.send("b").unwrap();
            client.expect("\0\x01b");
            rig.until("it is told again", || count("skipped 1 of its own") == 2 * round + 2);
        }
        assert_eq!(skipped_messages(&server), 4);
    });
}

#[test]
fn an_encoder_that_panics_at_a_publication_closes_nobody_and_leaves_no_half_frame() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| {
            cx.subscribe("room");
            cx.set_encoder(|message, out| {
                out.extend_from_slice(message.payload);
                assert_ne!(message.payload, b"bad");
                Ok(())
            });
        }));
        let mut clients = [(); 3].map(|()| server.open().0);
        server.run(|cx| ["a", "bad", "bad", "b"].map(|text| cx.publish("room", text).unwrap()));
        clients.iter_mut().for_each(|client| client.expect("ab"));
        rig.until("all are told", || notes() == ["skipped 2 of room"; 3]);
        assert_eq!(closes(), []);
    });
}
