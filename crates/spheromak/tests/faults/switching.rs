//! Handing a connection to another handler.

use std::sync::{Arc, mpsc};

use spheromak::codec::Lines;
use spheromak::testing::{Peer, Simulation, simulate};
use spheromak::{Context, Handler, Result, Server, Ticket, from_fn};

use crate::rig::ms;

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
