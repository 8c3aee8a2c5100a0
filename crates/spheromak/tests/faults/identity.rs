//! A closed connection's id, handle and events reach nobody else.

use std::os::fd::AsRawFd;

use spheromak::codec::Lines;
use spheromak::{SendError, Server};

use crate::rig::*;

#[test]
fn a_stale_handle_does_not_touch_the_next_owner_of_its_descriptor() {
    everywhere(|rig| {
        let script = echo().on_open(|_, cx| {
            note(cx.socket().map_or(0, |socket| socket.as_raw_fd()));
            cx.after(ms(3_600_000), |_, cx| cx.abort());
        });
        let server = rig.serve(script);
        let (first, id) = server.open();
        let stale = server.handle().connection(id);
        drop(first);
        rig.until_closed(1);
        rig.assert_asleep();

        let mut second = server.open().0;
        second.echo_pattern(0..10);
        assert_eq!(notes()[0], notes()[1], "the descriptor was not reused");
        assert!(stale.is_closed());
        assert_eq!(stale.send("stale"), Err(SendError::Gone));
        stale.close();
        stale.abort();
        server.run(move |cx| {
            assert_eq!(cx.send_to(id, "stale"), Err(SendError::Gone));
            assert!(cx.connection(id).is_none());
            cx.disconnect(id);
        });
        second.echo_pattern(0..KIB);
        assert_eq!(closes().len(), 1);
    });
}

#[test]
fn a_late_result_does_not_reach_the_next_owner_of_its_slot() {
    everywhere(|rig| {
        let (sender, tickets) = std::sync::mpsc::channel();
        let server = rig.serve(lines(move |cx, _| {
            sender.send(cx.ticket()).unwrap();
            note("asked");
        }));
        let (mut first, id) = server.open();
        first.send("ask\n");
        rig.until_noted("asked");
        server.handle().connection(id).abort();
        rig.until_closed(1);
        rig.assert_asleep();

        let mut second = server.connect();
        second.send("ask\n");
        rig.until("both have asked", || count("asked") == 2);
        tickets.recv().unwrap().reply("for the first");
        tickets.recv().unwrap().reply("for the second");
        assert_eq!(second.line(), "for the second");
    });
}

#[test]
fn a_connection_closed_by_its_neighbour_in_a_batch_passes_no_event_to_a_new_one() {
    everywhere(|rig| {
        let greeter = echo().on_open(|_, cx| {
            cx.write("hello\n");
            cx.close();
        });
        let other = rig.start(Server::new().loops(1).listen(rig.address(), greeter.factory()));
        let address = other.address().clone();
        let server = rig.serve(lines(move |cx, _| {
            note("first");
            let victim = opens().into_iter().find(|&id| id != cx.id()).unwrap();
            cx.connection(victim).unwrap().abort();
            let newcomer: Script<Lines> = lines(|_, line| note(format!("new one got {line}")));
            cx.connect(&address, newcomer.probe());
        }));
        let mut clients = [server.open().0, server.open().0];
        server.holding(|| clients.iter_mut().for_each(|client| client.send("ready\n")));
        let mut reasons = rig.until_closed(3);
        reasons.sort();
        assert_eq!(reasons, ["aborted", "closed", "peer_closed"]);
        assert_eq!(notes(), ["first", "new one got hello"]);
    });
}
