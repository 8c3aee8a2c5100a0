//! Nodes that meet at a stand-in for Redis.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use spheromak::backplane::{Backplane, Status};
use spheromak::resp::{Commands, Protocol, Writer};
use spheromak::{Limits, Listener, Server};

use crate::rig::{self, Client, KIB, MIB, Rig, Script, Served, count, ms, note, on_tcp};
use crate::secure::Authority;

// Each case has a process of its own.
static HANGS_UP: AtomicBool = AtomicBool::new(false);
static IS_DEAF: AtomicBool = AtomicBool::new(false);
static PUBLISHED: AtomicUsize = AtomicUsize::new(0);

/// Serves the user `app` with the password `p@ss`.
fn broker(rig: &Rig, listener: Listener) -> Served<'_> {
    let script = Script::<Commands, bool>::new(|is_known, cx, command| {
        let words: Vec<_> = command.arguments().collect();
        let mut reply = Vec::new();
        let out = &mut Writer::new(&mut reply, Protocol::Resp3);
        match (command.name(), &words[..]) {
            _ if HANGS_UP.load(SeqCst) => cx.abort(),
            _ if IS_DEAF.load(SeqCst) => cx.pause(),
            (b"AUTH", [b"app", b"p@ss"]) => (*is_known, _) = (true, out.simple("OK")),
            (b"AUTH", [.., password]) => _ = out.error([b"WRONGPASS ", *password].concat()),
            _ if !*is_known => _ = out.error("NOAUTH"),
            (b"HELLO", [b"3"]) => _ = out.map(1).bulk("proto").integer(3),
            (b"PING", []) => _ = out.simple("PONG"),
            (b"SUBSCRIBE", [channel]) => {
                assert!(cx.subscribe(channel));
                out.push(3).bulk("subscribe").bulk(channel).integer(1);
            }
            (b"UNSUBSCRIBE", [channel]) => assert!(cx.unsubscribe(channel)),
            (b"PUBLISH", [channel, body]) => {
                PUBLISHED.fetch_add(1, SeqCst);
                cx.publish(channel, body);
                out.integer(0);
            }
            _ => panic!("an unexpected command"),
        }
        cx.write(reply);
    });
    let script = script.on_open(|_, cx| cx.set_encoder(Protocol::Resp3.encoder()));
    rig.start(Server::new().loops(1).listen(listener, script.factory()))
}

fn backplane(broker: &Served) -> Backplane {
    Backplane::new(&format!("redis://app:p%40ss@{}", broker.address())).unwrap()
}

/// Its clients are in one room, which hears when they leave.
fn node(rig: &Rig, backplane: Backplane) -> Served<'_> {
    let script = rig::lines(|cx, line| cx.publish("room", line))
        .on_open(|_, cx| _ = cx.subscribe("room"))
        .on_close(|_, cx| {
            cx.unsubscribe("room");
            cx.publish("room", "left");
        });
    let server = Server::new().loops(2).listen(rig.address(), script.factory());
    rig.start(server.backplane(backplane, |_, status| match status {
        Status::Up => note("up"),
        Status::Down(reason) => note(format!("down: {}", reason.label())),
    }))
}

fn until_subscribed(rig: &Rig, broker: &Served, nodes: usize) {
    let subscribed = || broker.run(|cx| cx.subscribers("spheromak:room"));
    rig.until("the nodes are subscribed", || subscribed() == nodes);
}

/// Two nodes that are up, and a client of each.
fn two_nodes<'a>(
    rig: &'a Rig,
    broker: &Served,
    backplane: Backplane,
) -> ([Served<'a>; 2], [Client<'a>; 2]) {
    let nodes = [node(rig, backplane.clone()), node(rig, backplane)];
    rig.until("both are up", || count("up") == 2);
    let clients = [nodes[0].open().0, nodes[1].open().0];
    until_subscribed(rig, broker, 2);
    (nodes, clients)
}

/// The rig counts what is left open.
fn stop(nodes: &[Served]) {
    nodes.iter().for_each(|node| node.handle().stop());
}

#[test]
fn each_message_reaches_each_node_once_and_in_order_also_over_tls() {
    on_tcp(|rig| {
        let authority = Authority::new();
        let broker = broker(rig, authority.listener(rig));
        let backplane = backplane(&broker).tls(authority.client_tls("localhost"));
        let (nodes, [mut near, mut far]) = two_nodes(rig, &broker, backplane);
        let mut on_other_loop = nodes[0].open().0;
        let lines: String = (0..2000).map(|number| format!("{number}\n")).collect();
        on_other_loop.send(&lines);
        [&mut near, &mut far, &mut on_other_loop].into_iter().for_each(|it| it.expect(&lines));
        assert_eq!(far.ask("answer"), "answer");
        assert_eq!(near.line(), "answer");
        nodes[0].handle().publish("room", "from a thread").unwrap();
        assert_eq!(far.line(), "from a thread");
        broker.handle().publish("spheromak:room", "from outside").unwrap();
        near.expect("from a thread\nfrom outside\n");
        assert_eq!(PUBLISHED.load(SeqCst), 2002);
        stop(&nodes);
    });
}

#[test]
fn a_stated_kind_reaches_the_other_node_and_does_not_come_back() {
    on_tcp(|rig| {
        let broker = broker(rig, rig.address().into());
        let (nodes, mut clients) = two_nodes(rig, &broker, backplane(&broker));
        for (node, id) in
            nodes.iter().flat_map(|node| rig::opens().into_iter().map(move |id| (node, id)))
        {
            node.run(move |cx| {
                if let Some(mut connection) = cx.connection(id) {
                    connection.set_encoder(|message, out| {
                        out.extend_from_slice(format!("{}\n", message.kind).as_bytes());
                        Ok(())
                    });
                }
            });
        }
        for (node, kind) in [(0, 2), (1, 0), (1, 255), (0, 1)] {
            nodes[node].handle().publish_as("room", kind, "payload").unwrap();
            clients.iter_mut().for_each(|client| assert_eq!(client.line(), kind.to_string()));
        }
        stop(&nodes);
    });
}

#[test]
fn a_node_leaves_a_channel_with_its_last_subscriber_and_a_drain_still_tells_the_others() {
    on_tcp(|rig| {
        let broker = broker(rig, rig.address().into());
        let (nodes, [_near, mut far]) = two_nodes(rig, &broker, backplane(&broker));
        nodes[0].handle().shutdown();
        assert_eq!(far.line(), "left");
        nodes[0].join();
        drop(far);
        until_subscribed(rig, &broker, 0);
        assert_eq!(rig::notes(), ["up"; 2]);
        stop(&nodes);
    });
}

#[test]
fn a_node_still_hears_a_room_that_one_of_its_two_subscribers_has_left_in_on_close() {
    on_tcp(|rig| {
        let broker = broker(rig, rig.address().into());
        let (nodes, [mut near, mut far]) = two_nodes(rig, &broker, backplane(&broker));
        drop(nodes[0].open());
        near.expect("left\n");
        far.expect("left\n");
        // By the time this has crossed, the broker has read all that the near node sent before it.
        assert_eq!(near.ask("sync"), "sync");
        assert_eq!(far.line(), "sync");
        assert_eq!(broker.run(|cx| cx.subscribers("spheromak:room")), 2);
        assert_eq!(far.ask("still there?"), "still there?");
        assert_eq!(near.line(), "still there?");
        stop(&nodes);
    });
}

#[test]
fn an_outage_is_reported_once_and_spares_local_delivery_and_is_not_replayed() {
    on_tcp(|rig| {
        let broker = broker(rig, rig.address().into());
        let backplane = backplane(&broker);
        let (nodes, [mut near, mut far]) = two_nodes(rig, &broker, backplane);
        HANGS_UP.store(true, SeqCst);
        broker.run(|cx| rig::opens().into_iter().take(2).for_each(|id| cx.disconnect(id)));
        rig.until("both are down", || count("down: peer_closed") == 2);
        assert_eq!(near.ask("local"), "local");
        rig.until_closed(6);
        HANGS_UP.store(false, SeqCst);
        rig.until("both are up again", || count("up") == 4);
        assert_eq!(near.ask("again"), "again");
        assert_eq!(far.line(), "again");
        assert_eq!(rig::notes().len(), 6);
        stop(&nodes);
    });
}

/// Lets the broker see that the connections which it has stopped reading are gone.
fn wake(broker: &Served) {
    IS_DEAF.store(false, SeqCst);
    broker.run(|cx| rig::opens().into_iter().for_each(|id| cx.disconnect(id)));
}

#[test]
fn a_silent_server_is_noticed_by_the_heartbeat() {
    on_tcp(|rig| {
        let broker = broker(rig, rig.address().into());
        let node = node(rig, backplane(&broker).heartbeat(ms(100)));
        rig.until_noted("up");
        IS_DEAF.store(true, SeqCst);
        rig.until_noted("down: timed_out");
        wake(&broker);
        rig.until("it is up again", || count("up") >= 2);
        stop(&[node]);
    });
}

#[test]
fn the_heartbeat_waits_through_a_freeze_and_for_a_server_that_slowly_takes_a_long_message() {
    use std::io::Read;

    spheromak::testing::simulate_seeds(0..10, |sim| {
        let listener = sim.listen("127.0.0.1:6379").unwrap();
        let (sender, is_up) = std::sync::mpsc::channel();
        let backplane = Backplane::new("redis://127.0.0.1").unwrap().heartbeat(ms(5000));
        let node = Server::new()
            .loops(1)
            .backplane(backplane, move |_, status| _ = sender.send(matches!(status, Status::Up)));
        let node = sim.start(node).unwrap();
        let mut broker = listener.accept().unwrap();
        for reply in ["%0\r\n", "+PONG\r\n"] {
            assert!(!broker.received().is_empty());
            broker.send(reply);
        }
        sim.settle();
        assert_eq!(is_up.try_recv(), Ok(true));

        node.set_frozen(true);
        sim.advance(ms(60_000));
        node.set_frozen(false);
        assert!(broker.received().ends_with(b"PING\r\n"));
        broker.send("+PONG\r\n");

        node.on_loop(0, |cx| cx.publish("room", vec![b'x'; MIB])).unwrap();
        for _ in 0..40 {
            broker.read_exact(&mut [0; 16 * KIB]).unwrap();
            sim.advance(ms(1000));
        }
        assert_eq!(is_up.try_recv().ok(), None);
        sim.advance(ms(10_000));
        assert_eq!(is_up.try_recv(), Ok(false));
    });
}

#[test]
fn a_server_that_falls_behind_is_an_outage_and_holds_up_nobody() {
    on_tcp(|rig| {
        let broker = broker(rig, rig.address().into());
        let node = node(rig, backplane(&broker).heartbeat(ms(60_000)).backlog_bytes(MIB));
        rig.until_noted("up");
        let (mut client, line) = (node.open().0, "x".repeat(32 * KIB));
        IS_DEAF.store(true, SeqCst);
        for sent in (0..).take_while(|_| count("down: overflow") == 0) {
            assert_eq!(client.ask(&line), line);
            assert!(sent < 2000, "the backlog has no bound");
        }
        stop(&[node]);
        wake(&broker);
    });
}

#[test]
fn a_node_hears_the_others_while_its_own_messages_wait() {
    on_tcp(|rig| {
        let broker = broker(rig, rig.address().into());
        let script = rig::lines(|cx, line| cx.publish("room", line))
            .on_open(|_, cx| _ = cx.subscribe("room"));
        let limits = Limits { read_ahead_bytes: 0, ..Limits::default() };
        let server = Server::new().loops(1).limits(limits).listen(rig.address(), script.factory());
        let backplane = backplane(&broker).heartbeat(ms(60_000));
        let node = rig.start(server.backplane(backplane, |_, status| note(format!("{status:?}"))));
        rig.until_noted("Up");
        let (mut client, line) = (node.open().0, "x".repeat(32 * KIB));
        until_subscribed(rig, &broker, 1);
        IS_DEAF.store(true, SeqCst);
        while node.handle().stats().loops[0].queued_bytes < MIB as u64 {
            assert_eq!(client.ask(&line), line);
        }
        broker.handle().publish("spheromak:room", "from outside").unwrap();
        assert_eq!(client.line(), "from outside");
        assert_eq!(rig::notes(), ["Up"]);
        stop(&[node]);
        wake(&broker);
    });
}

#[test]
fn a_wrong_password_is_reported_and_never_shown() {
    on_tcp(|rig| {
        let broker = broker(rig, rig.address().into());
        let backplane = Backplane::new(&format!("redis://:hunter2@{}", broker.address())).unwrap();
        let mut shown = format!("{backplane:?} {:?}", Backplane::new("redis://app:hunter2"));
        let node = node(rig, backplane);
        rig.until_noted("down: error");
        shown.extend(rig::logged());
        assert!(shown.contains("WRONGPASS") && !shown.contains("hunter2"), "{shown}");
        stop(&[node]);
    });
}
