//! Publishing across loops, to subscribers fast and slow.

use spheromak::codec::Lines;
use spheromak::{Lag, Limits, SendError, Server};

use crate::memory::{growth_since, live_bytes};
use crate::rig::*;

/// Subscribes each client. It publishes their lines, but for `stall`, which fills their output.
fn room(lag: Lag) -> Script<Lines> {
    let script = lines(|cx, line| match line {
        "stall" => cx.write(pattern(0..8 * MIB)),
        "leave" => note(cx.unsubscribe("room")),
        _ => cx.publish("room", line),
    });
    script.on_open(move |_, cx| _ = cx.subscribe_with("room", lag))
}

fn serve<'a>(rig: &'a Rig, backlog_bytes: usize, script: Script<Lines>) -> Served<'a> {
    let limits = Limits { backlog_bytes, lag_timeout: ms(100), ..Limits::default() };
    let server = Server::new().loops(3).limits(limits);
    rig.start(server.listen(rig.address(), script.factory()))
}

fn join<'a>(rig: &Rig, server: &Served<'a>, count: usize) -> Vec<Client<'a>> {
    let clients = (0..count).map(|_| server.connect()).collect();
    rig.until("all have subscribed", || server.run(|cx| cx.subscribers("room")) == count);
    clients
}

fn publish(rig: &Rig, server: &Served, message: &str) {
    rig.until("there is room to publish", || {
        server.handle().publish("room", message) != Err(SendError::Full)
    });
}

/// A line of a kilobyte, with its LF.
fn numbered(number: usize) -> String {
    format!("{number:<1023}")
}

#[test]
fn each_publishers_order_holds_on_every_loop() {
    everywhere(|rig| {
        let server = serve(rig, 8 * MIB, room(Lag::Disconnect));
        let mut clients = join(rig, &server, 6);
        for number in 0..100 {
            for (who, client) in clients.iter_mut().enumerate() {
                client.send(format!("{who} {number}\n"));
            }
            publish(rig, &server, &format!("6 {number}"));
            let tick = move |cx: &mut spheromak::LoopContext| {
                cx.publish("room", format!("7 {number}")).unwrap();
                cx.publish("elsewhere", "not for them").unwrap();
            };
            server.loops[2].post(tick).unwrap();
        }
        for client in &mut clients {
            let mut next = [0; 8];
            while next != [100; 8] {
                let line = client.line();
                let who: usize = line[..1].parse().unwrap();
                assert_eq!(line, format!("{who} {}", next[who]));
                next[who] += 1;
            }
        }
    });
}

#[test]
fn a_subscriber_that_leaves_gets_what_came_before_and_nothing_after() {
    everywhere(|rig| {
        let server = serve(rig, 8 * MIB, room(Lag::Disconnect));
        let mut clients = join(rig, &server, 2);
        clients[0].send("before\nleave\nafter\n");
        clients[0].half_close();
        clients[0].expect_last("before\n");
        clients[1].expect("before\nafter\n");
        drop(clients);
        rig.until_closed(2);
        assert_eq!(server.run(|cx| cx.subscribers("room")), 0);
    });
}

#[test]
fn a_subscriber_that_leaves_in_on_close_is_counted_out_once() {
    everywhere(|rig| {
        let script = room(Lag::Disconnect).on_close(|_, cx| {
            let (listed, before) = (cx.subscriptions().len(), cx.subscribers("room"));
            let has_left = cx.unsubscribe("room");
            let has_joined = cx.subscribe("room");
            note(format!("{listed} {before} {has_left} {has_joined} {}", cx.subscribers("room")));
        });
        let server = serve(rig, 8 * MIB, script);
        let mut clients = join(rig, &server, 4);
        for remaining in (0..4).rev() {
            assert_eq!(clients[remaining].ask("bye"), "bye");
            clients.pop();
            rig.until_closed(4 - remaining);
            assert_eq!(notes().pop().unwrap(), format!("1 {remaining} true false {remaining}"));
            assert_eq!(server.run(|cx| cx.subscribers("room")), remaining);
            clients.iter_mut().for_each(|client| client.expect("bye\n"));
        }
    });
}

#[test]
fn a_subscriber_that_lags_is_disconnected_and_has_no_gap_before_that() {
    everywhere(|rig| {
        let server = serve(rig, 256 * KIB, room(Lag::Disconnect));
        let mut client = join(rig, &server, 1).remove(0);
        let published = (0..16 * KIB).take_while(|_| closes().is_empty());
        published.for_each(|number| publish(rig, &server, &numbered(number)));
        assert_eq!(rig.until_closed(1), ["overflow"]);
        for (number, line) in client.rest().0.chunks_exact(KIB).enumerate() {
            assert_eq!(line, (numbered(number) + "\n").as_bytes());
        }
    });
}

#[test]
fn a_subscriber_that_drops_the_oldest_stays_takes_little_memory_and_gets_the_newest() {
    const COUNT: usize = 400;

    everywhere(|rig| {
        let server = serve(rig, 256 * KIB, room(Lag::DropOldest { keep_bytes: 256 * KIB }));
        let mut client = join(rig, &server, 1).remove(0);
        client.send("stall\n");
        client.expect_pattern(0..1);
        let (before, padding) = (live_bytes(), " ".repeat(32 * KIB));
        (0..COUNT).for_each(|number| publish(rig, &server, &format!("{number:03}{padding}")));
        rig.assert_asleep();
        assert!(growth_since(before) < 2 * MIB, "it took {} bytes", growth_since(before));
        client.expect_pattern(1..8 * MIB);
        for number in COUNT - 7..COUNT {
            assert_eq!(client.line()[..3], number.to_string());
        }
        assert_eq!(client.ask("still here"), "still here");
    });
}

#[test]
fn a_publisher_sleeps_while_a_loop_is_behind_and_nothing_is_lost() {
    on_kernel(|rig| {
        let script = raw(|cx, bytes| cx.publish("room", bytes)).on_open(|_, cx| {
            if cx.loop_index() == 0 {
                cx.subscribe("room");
            }
        });
        let limits = Limits { backlog_bytes: 256 * MIB, ..Limits::default() };
        let server = Server::new().loops(2).limits(limits).listen(rig.address(), script.factory());
        let server = rig.start(server);
        let [mut subscriber, mut publisher] = [(); 2].map(|()| server.open().0);
        let sent = server.holding(|| {
            let before = live_bytes();
            let sent = publisher.flood(256 * MIB);
            assert!(growth_since(before) < 16 * MIB, "it took {} bytes", growth_since(before));
            assert_eq!(server.handle().publish("room", "refused"), Err(SendError::Full));
            sent
        });
        subscriber.expect_pattern(0..sent);
    });
}

#[test]
fn one_stalled_subscriber_among_a_thousand_costs_the_others_nothing() {
    on_kernel(|rig| {
        let server = serve(rig, 8 * KIB, room(Lag::Disconnect));
        let mut clients = join(rig, &server, 1000);
        let (mut stalled, before) = (clients.remove(500), live_bytes());
        stalled.send("stall\n");
        stalled.expect_pattern(0..1);
        for round in 0..4 {
            let lines: String = (0..4).map(|number| numbered(round * 4 + number) + "\n").collect();
            clients[round].send(&lines);
            clients.iter_mut().for_each(|client| client.expect(&lines));
        }
        assert_eq!(rig.until_closed(1), ["overflow"]);
        rig.until("its backlog is freed", || growth_since(before) < 6 * MIB);
    });
}
