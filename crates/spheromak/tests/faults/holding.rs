//! Counted holds on a connection's input.

use spheromak::codec::Lines;
use spheromak::{ConnId, Connection, Server};

use crate::rig::*;

fn steer(server: &Served, id: ConnId, act: fn(&mut Connection<'_>)) {
    server.run(move |cx| act(&mut cx.connection(id).unwrap()));
}

#[track_caller]
fn assert_nothing_comes(rig: &Rig, client: &mut Client) {
    rig.assert_asleep();
    assert_eq!(client.available(), b"");
}

#[test]
fn input_goes_on_only_when_each_hold_is_released() {
    everywhere(|rig| {
        let server = rig.serve(lines(|cx, line| {
            cx.send(line);
            if line == "hold" {
                cx.hold_input();
                cx.hold_input();
            }
        }));
        let (mut client, id) = server.open();
        client.send("hold\nheld\n");
        client.half_close();
        client.expect("hold\n");
        for _ in 0..2 {
            assert_nothing_comes(rig, &mut client);
            steer(&server, id, |connection| connection.release_input());
        }
        client.expect_last("held\n");
    });
}

#[test]
fn a_resume_does_not_undo_a_hold() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| {
            cx.hold_input();
            cx.pause();
        }));
        let (mut client, id) = server.open();
        client.send("held");
        steer(&server, id, |connection| connection.resume());
        assert_nothing_comes(rig, &mut client);
        steer(&server, id, |connection| connection.release_input());
        client.expect("held");
    });
}

#[test]
fn a_release_does_not_undo_a_pause() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| {
            cx.pause();
            cx.hold_input();
        }));
        let (mut client, id) = server.open();
        client.send("paused");
        steer(&server, id, |connection| connection.release_input());
        assert_nothing_comes(rig, &mut client);
        steer(&server, id, |connection| connection.resume());
        client.expect("paused");
    });
}

#[test]
fn holds_move_with_their_connection() {
    everywhere(|rig| {
        let script = lines(|cx, line| cx.send(line)).on_open(|_, cx| {
            cx.hold_input();
            cx.hold_input();
            cx.move_to(1 - cx.loop_index());
        });
        let script = script.on_moved(|_, cx| cx.send("moved"));
        let server = rig.start(Server::new().loops(2).listen(rig.address(), script.factory()));
        let (mut client, id) = server.open();
        assert_eq!(client.ask("held"), "moved");
        for _ in 0..2 {
            assert_nothing_comes(rig, &mut client);
            server.handle().call(id, |_: &mut Probe<Lines>, cx| cx.release_input()).unwrap();
        }
        client.expect("held\n");
    });
}

#[test]
fn a_hold_stops_one_direction_of_a_link_whether_it_came_before_the_link_or_after() {
    everywhere(|rig| {
        let server = rig.serve(raw(|_, _| panic!("a linked handler got a frame")));
        let ((mut left, one), (mut right, other)) = (server.open(), server.open());
        steer(&server, one, |connection| connection.hold_input());
        server.run(move |cx| cx.connection(one).unwrap().link(other)).unwrap();
        for _ in 0..2 {
            left.send("held");
            right.send("the other way is open");
            left.expect("the other way is open");
            assert_nothing_comes(rig, &mut right);
            steer(&server, one, |connection| connection.release_input());
            right.expect("held");
            steer(&server, one, |connection| connection.hold_input());
        }
        steer(&server, one, |connection| connection.release_input());
    });
}
