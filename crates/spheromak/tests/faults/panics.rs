//! A panic costs one connection at most.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spheromak::Server;

use crate::rig::*;

fn assert_logged(text: &str) {
    let is_report = |line: &String| line.contains("panicked") && line.contains(text);
    assert!(logged().iter().any(is_report), "{text} is not in {:?}", logged());
}

#[test]
fn a_panic_in_any_callback_closes_that_connection_after_its_earlier_replies() {
    everywhere(|rig| {
        let script = lines(|cx, line| match line {
            "handler" => panic!("in the handler"),
            "job" => cx.offload(|| panic!("in the job"), |_, _, ()| {}),
            "result" => cx.offload(|| (), |_, _, ()| panic!("in the result")),
            "timer" => _ = cx.after(ms(1), |_, _| panic!("in the timer")),
            "beat" => _ = cx.every(ms(1), |_, _| panic!("in the beat")),
            "mark" => cx.when_sent(|_, _, _| panic!("in the mark")),
            _ => cx.send(line),
        });
        let server = rig.serve(script);
        let mut bystander = server.open().0;
        let places = ["handler", "job", "result", "timer", "beat", "mark"];
        for place in places {
            let mut client = server.connect();
            client.send(format!("before\n{place}\n"));
            client.expect_last("before\n");
            assert_logged(&format!("in the {place}"));
            assert_eq!(bystander.ask("alive"), "alive");
        }
        assert_eq!(rig.until_closed(places.len()), ["panicked"; 6]);
    });
}

#[test]
fn a_panic_at_the_open_the_eof_or_the_close_still_gives_one_close() {
    everywhere(|rig| {
        let script =
            echo().on_eof(|_, _| panic!("at the EOF")).on_close(|_, _| panic!("at the close"));
        let server = rig.serve(script.on_open(|_, _| assert!(opens().len() > 1, "at the open")));
        server.connect().expect_eof();
        server.connect().echo_pattern(0..KIB);
        assert_eq!(rig.until_closed(2), ["panicked"; 2]);
        ["at the open", "at the EOF", "at the close"].into_iter().for_each(assert_logged);
    });
}

#[test]
fn a_panic_in_a_task_a_loop_timer_or_a_loose_job_harms_no_connection() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        let mut client = server.open().0;
        server.handle().post(|_| panic!("in the task")).unwrap();
        server.run(|cx| {
            cx.after(ms(1), |_| panic!("in the timer"));
            cx.every(ms(1), |_| panic!("in the beat"));
            cx.offload(|| panic!("in the job"), |_, ()| note("a result")).unwrap();
        });
        let reports = || logged().iter().filter(|line| line.contains("panicked")).count();
        rig.until("all four have panicked", || reports() == 4);
        ["in the task", "in the timer", "in the beat", "in the job"]
            .into_iter()
            .for_each(assert_logged);
        client.echo_pattern(0..KIB);
        assert_eq!(notes(), [""; 0]);
    });
}

#[test]
fn a_panic_in_the_factory_costs_that_client_and_no_place() {
    everywhere(|rig| {
        let (has_failed, make) = (AtomicBool::new(false), echo().factory());
        let factory = move || {
            assert!(has_failed.swap(true, Relaxed), "in the factory");
            make()
        };
        let server = Server::new().loops(1).max_connections(1).listen(rig.address(), factory);
        let server = rig.start(server);
        server.connect().expect_eof();
        server.connect().echo_pattern(0..KIB);
        assert_logged("in the factory");
    });
}

/// Panics when it is dropped.
#[derive(Debug)]
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("in a destructor");
    }
}

impl std::fmt::Display for Bomb {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a bomb")
    }
}

impl std::error::Error for Bomb {}

#[test]
fn a_panic_in_the_destructor_of_a_timer_or_of_an_error_spares_the_loop() {
    everywhere(|rig| {
        let server = rig.serve(lines(|cx, line| {
            let (own_id, bomb) = (std::sync::Arc::new(std::sync::OnceLock::new()), Some(Bomb));
            let (id, connection) = (own_id.clone(), cx.id());
            let cancel_itself = move |reactor: &mut spheromak::Reactor| {
                assert!(bomb.is_some() && reactor.cancel(*id.get().unwrap()));
                reactor.send_to(connection, "beat").unwrap();
            };
            let timer = match line {
                "loop" => cx.event_loop().every(ms(1), move |cx| cancel_itself(cx)),
                _ => cx.every(ms(1), move |_, cx| cancel_itself(cx)),
            };
            own_id.set(timer).unwrap();
        }));
        let (mut client, id) = server.open();
        assert_eq!(client.ask("loop"), "beat");
        assert_eq!(client.ask("connection"), "beat");
        server.run(move |cx| cx.connection(id).unwrap().close_with(Bomb));
        client.half_close();
        client.expect_last("");
        assert_eq!(server.connect().ask("loop"), "beat");
        assert_logged("in a destructor");
    });
}
