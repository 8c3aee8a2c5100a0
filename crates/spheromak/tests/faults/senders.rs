//! One sender's messages, calls and closes keep their order, wherever the receiver lives.

use spheromak::codec::Lines;
use spheromak::{ConnId, Limits, LoopContext, SendError, Server};

use crate::rig::*;

/// Counts to six by every way that there is, and then disconnects.
fn count_up(cx: &mut LoopContext, id: ConnId) {
    let handle = cx.handle_for(id);
    cx.call(id, |_: &mut Probe<Lines>, cx| cx.send("1")).unwrap();
    cx.send_to(id, "2").unwrap();
    handle.send("3").unwrap();
    cx.send_to(id, "4").unwrap();
    cx.handle().call(id, |_: &mut Probe<Lines>, cx| cx.send("5")).unwrap();
    handle.write("6\n").unwrap();
    cx.disconnect(id);
}

const COUNT: &str = "1\n2\n3\n4\n5\n6\n";

fn two_loops(rig: &Rig, script: Script<Lines>) -> Served<'_> {
    rig.start(Server::new().loops(2).listen(rig.address(), script.factory()))
}

#[test]
fn a_loops_calls_messages_and_close_keep_their_order_on_any_loop() {
    everywhere(|rig| {
        let script = lines(|cx, line| cx.move_to(line.parse().unwrap()));
        let server = two_loops(rig, script.on_moved(|_, cx| cx.send("moved")));
        for receivers_loop in ["0", "1"] {
            let (mut client, id) = server.open();
            assert_eq!(client.ask(receivers_loop), "moved");
            server.run(move |cx| count_up(cx, id));
            client.expect_last(COUNT);
        }
    });
}

#[test]
fn they_keep_it_when_a_handler_sends_them_to_itself() {
    everywhere(|rig| {
        let server = rig.serve(lines(|cx, _| {
            let id = cx.id();
            count_up(&mut cx.event_loop(), id);
        }));
        let mut client = server.connect();
        client.send("go\n");
        client.expect_last(COUNT);
    });
}

#[test]
fn they_keep_it_while_the_receiver_moves() {
    everywhere(|rig| {
        let server = two_loops(rig, lines(|_, _| {}));
        let (mut client, id) = server.open();
        for round in 0..100 {
            let step = move |cx: &mut LoopContext| {
                let call = move |_: &mut Probe<Lines>, cx: &mut Cx<Lines>| {
                    cx.send(format!("{round} called"));
                    cx.move_to(round % 2);
                };
                cx.call(id, call).unwrap();
                cx.send_to(id, format!("{round} sent")).unwrap();
                cx.handle_for(id).send(format!("{round} handled")).unwrap();
            };
            server.run(step);
        }
        server.run(move |cx| count_up(cx, id));
        let rounds = (0..100).map(|it| format!("{it} called\n{it} sent\n{it} handled\n"));
        client.expect_last(&(String::from_iter(rounds) + COUNT));
    });
}

#[test]
fn what_is_sent_to_a_connection_that_is_connecting_follows_its_login() {
    everywhere(|rig| {
        let server = rig.serve(lines(|_, line| note(line)));
        let address = server.address().clone();
        server.run(move |cx| {
            let caller = lines(|_, _| {}).on_open(|_, cx| cx.send("login"));
            let id = cx.connect(address, caller.probe());
            count_up(cx, id);
        });
        rig.until_closed(2);
        assert_eq!(notes(), ["login", "1", "2", "3", "4", "5", "6"]);
    });
}

#[test]
fn what_waits_for_an_open_is_counted_and_bounded() {
    everywhere(|rig| {
        let limits = Limits { high_water_bytes: 1000, backlog_bytes: 10_000, ..Limits::default() };
        let server = rig.serve_with(limits, lines(|_, _| note("line")));
        let address = server.address().clone();
        let (accepted, queued_bytes, calls) = server.run(move |cx| {
            let id = cx.connect(address, lines(|_, _| {}).on_drain(|_, cx| cx.close()).probe());
            let accepted = (0..1000).take_while(|_| cx.send_to(id, [b'x'; 100]).is_ok()).count();
            assert_eq!(cx.handle_for(id).send("more"), Err(SendError::Full));
            let calls = (0..1000).take_while(|_| cx.call(id, |_: &mut Probe<Lines>, _| {}).is_ok());
            let calls = calls.count();
            (accepted, cx.connection(id).unwrap().queued_bytes(), calls)
        });
        assert!((accepted * 100..12_000).contains(&queued_bytes), "{queued_bytes} bytes wait");
        assert!(accepted > 50 && calls < 1000);
        rig.until_closed(2);
        assert_eq!(count("line"), accepted);
    });
}
