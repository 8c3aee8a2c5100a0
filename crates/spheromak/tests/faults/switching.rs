//! Handing a connection to another handler.

use std::sync::{Arc, mpsc};

use spheromak::codec::Lines;
use spheromak::testing::{Peer, Simulation, simulate};
use spheromak::{Context, Handler, Result, Server, Ticket, from_fn};

use crate::rig::{MIB, Rig, Served, echo, everywhere, lines, logged, ms, note, notes, pattern};

/// At its first line it asks for two switches, with a ticket between them.
struct Relay {
    name: &'static str,
    tickets: mpsc::Sender<Ticket<Self>>,
}

impl Handler for Relay {
    type Codec = Lines;

    fn on_message(&mut self, cx: &mut Context<Self>, line: &str) -> Result<()> {
        cx.send(format!("{} got {line}", self.name));
        if self.name == "first" {
            cx.switch(|old| Self { name: "middle", ..old });
            self.tickets.send(cx.ticket()).unwrap();
            cx.switch(|old| Self { name: "last", ..old });
        }
        Ok(())
    }
}

#[test]
fn with_two_switches_pending_frames_wait_for_the_second() {
    simulate(|sim| {
        let (sender, tickets) = mpsc::channel();
        let relay = move || Relay { name: "first", tickets: sender.clone() };
        let server = sim.start(Server::new().listen("127.0.0.1:1", relay)).unwrap();
        let mut client = server.connect();
        client.send("one\ntwo\n");
        sim.settle();
        tickets.try_recv().unwrap().reply("between");
        client.expect("first got one\nbetween\nlast got two\n");
    });
}

/// Sets timers that each keep a copy of the `Arc`, and then switches as its line says.
struct Timed(Arc<()>);

impl Handler for Timed {
    type Codec = Lines;

    fn on_message(&mut self, cx: &mut Context<Self>, line: &str) -> Result<()> {
        let (once, repeated) = (self.0.clone(), self.0.clone());
        cx.after(ms(30), move |_, cx| {
            drop(once);
            cx.send("after");
        });
        cx.every(ms(40), move |_, cx| {
            let _kept = &repeated;
            cx.send("every");
        });
        cx.on_read_idle(ms(50), |connection| connection.send("idle"));
        match line {
            "same" => cx.switch(|_| Self(Arc::default())),
            _ => cx.switch(|_| from_fn(Lines::default(), |_, _| {})()),
        }
        Ok(())
    }
}

/// Has a [`Timed`] switch. Then it gives `test` the client, and how many copies the timers keep.
fn after_a_switch(to: &str, test: impl Fn(&Simulation, Peer, usize)) {
    simulate(|sim| {
        let captured = Arc::new(());
        let weak = Arc::downgrade(&captured);
        let timed = move || Timed(weak.upgrade().unwrap());
        let server = sim.start(Server::new().listen("127.0.0.1:1", timed)).unwrap();
        let mut client = server.connect();
        client.send(format!("{to}\n"));
        sim.settle();
        test(sim, client, Arc::strong_count(&captured) - 1);
    });
}

#[test]
fn a_switch_to_another_type_drops_the_handlers_timers_but_not_the_idle_timer() {
    after_a_switch("other", |sim, mut client, kept_copies| {
        assert_eq!(kept_copies, 0);
        sim.advance(ms(110));
        assert_eq!(client.received(), b"idle\nidle\n");
    });
}

#[test]
fn a_switch_to_the_same_type_keeps_every_timer() {
    after_a_switch("same", |sim, mut client, kept_copies| {
        assert_eq!(kept_copies, 2);
        sim.advance(ms(110));
        assert_eq!(client.received(), b"after\nevery\nidle\nevery\nidle\n");
    });
}

/// A server whose first handler does `act` at its first line, and whose second echoes lines.
fn serve_first<'a>(rig: &'a Rig, act: fn(&mut Context<First>)) -> Served<'a> {
    rig.start(Server::new().loops(1).listen(rig.address(), move || First(act)))
}

struct First(fn(&mut Context<Self>));

impl Handler for First {
    type Codec = Lines;

    fn on_message(&mut self, cx: &mut Context<Self>, _: &str) -> Result<()> {
        self.0(cx);
        Ok(())
    }
}

fn switch_to_second(cx: &mut Context<First>) {
    cx.switch(|_| lines(|cx, line| cx.send(line)).on_open(|_, _| note("second")).probe());
}

#[track_caller]
fn assert_ignored(rig: &Rig, server: &Served, count: u64, text: &str) {
    let is_logged = || logged().iter().filter(|line| line.contains(text)).count() as u64 >= count;
    rig.until("the calls are reported", is_logged);
    assert_eq!(server.handle().stats().ignored_calls, count);
}

#[test]
fn a_deadline_and_an_interval_set_before_a_switch_go_on() {
    everywhere(|rig| {
        let server = serve_first(rig, |cx| {
            let mut beats = 0;
            cx.on_interval(ms(5), move |connection| {
                beats += 1;
                if beats == 2 {
                    connection.send("beat");
                }
            });
            cx.on_timeout(ms(20), |connection| connection.close_with("no login"));
            switch_to_second(cx);
        });
        let mut client = server.connect();
        client.send("go\n");
        // On a busy machine the deadline may come before the second beat.
        let (rest, ending) = client.rest();
        assert!(ending.is_ok() && (rest == b"beat\n" || !rig.is_simulated() && rest.is_empty()));
        drop(client);
        assert_eq!(rig.until_closed(1), ["error"]);
        assert_eq!(server.handle().stats().ignored_calls, 0);
    });
}

#[test]
fn a_switch_waits_for_the_when_sent_before_it_and_fails_the_one_behind_it() {
    everywhere(|rig| {
        let server = serve_first(rig, |cx| {
            cx.write(pattern(0..8 * MIB));
            cx.when_sent(|_, _, result| note(format!("before: {}", result.is_ok())));
            switch_to_second(cx);
            cx.when_sent(|_, _, result| note(format!("behind: {}", result.is_ok())));
        });
        let mut client = server.connect();
        client.send("go\nnext\n");
        client.expect_pattern(0..8 * MIB);
        client.expect("next\n");
        assert_eq!(notes(), ["before: true", "behind: false", "second"]);
    });
}

#[test]
fn a_switch_in_a_late_reply_does_not_wait_for_a_when_sent_that_waits_for_it() {
    everywhere(|rig| {
        let server = serve_first(rig, |cx| {
            cx.offload(|| (), |_, cx, ()| switch_to_second(cx));
            cx.send("behind");
            cx.when_sent(|_, _, result| note(result.is_ok()));
        });
        let mut client = server.connect();
        assert_eq!(client.ask("go"), "behind");
        assert_eq!(client.ask("next"), "next");
        assert_eq!(notes(), ["false", "second"]);
    });
}

#[test]
fn the_timers_and_late_callbacks_that_a_switch_drops_are_reported() {
    everywhere(|rig| {
        let server = serve_first(rig, |cx| {
            cx.after(ms(60_000), |_, _| note("the timer"));
            switch_to_second(cx);
            cx.offload(|| (), |_, _, ()| note("the result"));
        });
        let mut client = server.connect();
        client.send("go\n");
        assert_eq!(client.ask("next"), "next");
        assert_ignored(rig, &server, 2, "switching::First");
        assert_eq!(notes(), ["second"]);
    });
}

#[test]
fn a_call_for_another_type_of_handler_is_reported() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        let (_client, id) = server.open();
        server.handle().call(id, |_: &mut First, _| note("ran")).unwrap();
        assert_ignored(rig, &server, 1, "a callback for a faults::switching::First was not run");
        let page = server.handle().stats().to_prometheus();
        assert!(page.contains("\nspheromak_ignored_calls_total 1\n") && notes().is_empty());
    });
}

#[test]
fn a_move_of_a_linked_connection_is_reported() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        let [(mut left, one), (mut right, other)] = [(); 2].map(|()| server.open());
        server.run(move |cx| {
            let mut connection = cx.connection(one).unwrap();
            connection.link(other).unwrap();
            connection.move_to(0);
        });
        assert_ignored(rig, &server, 1, "because it is linked");
        left.send("through");
        right.expect("through");
    });
}
