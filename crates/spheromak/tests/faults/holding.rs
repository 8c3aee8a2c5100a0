//! Counted holds on a connection's input.

use std::sync::{Arc, Mutex};

use spheromak::codec::Lines;
use spheromak::{ConnId, Connection, Context, Handler, InputHold, Result, Server};

use crate::rig::*;

fn steer(server: &Served, id: ConnId, act: fn(&mut Connection<'_>)) {
    server.run(move |cx| act(&mut cx.connection(id).unwrap()));
}

/// The holds that a test's handlers have taken.
#[derive(Clone, Default)]
struct Holds(Arc<Mutex<Vec<InputHold>>>);

impl Holds {
    fn take(&self, connection: &mut Connection<'_>) {
        self.0.lock().unwrap().push(connection.hold_input());
    }

    fn pop(&self) -> InputHold {
        self.0.lock().unwrap().pop().unwrap()
    }
}

fn hold(server: &Served, id: ConnId) -> InputHold {
    server.run(move |cx| cx.connection(id).unwrap().hold_input())
}

fn release(server: &Served, id: ConnId, hold: InputHold) {
    server.run(move |cx| cx.connection(id).unwrap().release_input(hold));
}

#[track_caller]
fn assert_nothing_comes(rig: &Rig, client: &mut Client) {
    rig.assert_asleep();
    assert_eq!(client.available(), b"");
}

#[test]
fn input_goes_on_only_when_each_hold_is_released() {
    everywhere(|rig| {
        let holds = Holds::default();
        let taken = holds.clone();
        let server = rig.serve(lines(move |cx, line| {
            cx.send(line);
            if line == "hold" {
                taken.take(cx);
                taken.take(cx);
            }
        }));
        let (mut client, id) = server.open();
        client.send("hold\nheld\n");
        client.half_close();
        client.expect("hold\n");
        for _ in 0..2 {
            assert_nothing_comes(rig, &mut client);
            release(&server, id, holds.pop());
        }
        client.expect_last("held\n");
    });
}

#[test]
fn a_resume_does_not_undo_a_hold() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| cx.pause()));
        let (mut client, id) = server.open();
        let hold = hold(&server, id);
        client.send("held");
        steer(&server, id, |connection| connection.resume());
        assert_nothing_comes(rig, &mut client);
        release(&server, id, hold);
        client.expect("held");
    });
}

#[test]
fn a_release_does_not_undo_a_pause() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| cx.pause()));
        let (mut client, id) = server.open();
        let hold = hold(&server, id);
        client.send("paused");
        release(&server, id, hold);
        assert_nothing_comes(rig, &mut client);
        steer(&server, id, |connection| connection.resume());
        client.expect("paused");
    });
}

#[test]
fn holds_move_with_their_connection_and_end_when_any_thread_drops_them() {
    everywhere(|rig| {
        let holds = Holds::default();
        let taken = holds.clone();
        let script = lines(|cx, line| cx.send(line)).on_open(move |_, cx| {
            taken.take(cx);
            taken.take(cx);
            cx.move_to(1 - cx.loop_index());
        });
        let script = script.on_moved(|_, cx| cx.send("moved"));
        let server = rig.start(Server::new().loops(2).listen(rig.address(), script.factory()));
        let mut client = server.connect();
        assert_eq!(client.ask("held"), "moved");
        for _ in 0..2 {
            assert_nothing_comes(rig, &mut client);
            drop(holds.pop());
        }
        client.expect("held\n");
    });
}

/// Not a probe, because a connection that switches opens twice and closes once.
struct SwitchingWhileHeld;

impl Handler for SwitchingWhileHeld {
    type Codec = Lines;

    fn on_message(&mut self, cx: &mut Context<Self>, _: &str) -> Result<()> {
        let hold = cx.hold_input();
        cx.after(ms(3_600_000), |_, cx| cx.release_input(hold));
        cx.switch(|_| echo().probe());
        Ok(())
    }
}

#[test]
fn a_hold_ends_with_the_timer_that_a_switch_cancels() {
    everywhere(|rig| {
        let server = rig.start(Server::new().listen(rig.address(), || SwitchingWhileHeld));
        let mut client = server.connect();
        client.send("switch\nheld");
        client.expect("held");
    });
}

#[test]
fn a_hold_that_is_given_to_another_connection_releases_only_its_own() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        let ((mut first, one), (mut second, other)) = (server.open(), server.open());
        let (on_first, _on_second) = (hold(&server, one), hold(&server, other));
        first.send("first");
        second.send("second");
        release(&server, other, on_first);
        first.expect("first");
        assert_nothing_comes(rig, &mut second);
    });
}

#[test]
fn a_hold_stops_one_direction_of_a_link_whether_it_came_before_the_link_or_after() {
    everywhere(|rig| {
        let server = rig.serve(raw(|_, _| panic!("a linked handler got a frame")));
        let ((mut left, one), (mut right, other)) = (server.open(), server.open());
        let mut held = hold(&server, one);
        server.run(move |cx| cx.connection(one).unwrap().link(other)).unwrap();
        for _ in 0..2 {
            left.send("held");
            right.send("the other way is open");
            left.expect("the other way is open");
            assert_nothing_comes(rig, &mut right);
            release(&server, one, held);
            right.expect("held");
            held = hold(&server, one);
        }
    });
}
