//! Delivering to a crowd, a part in each turn.

use spheromak::Limits;
use spheromak::codec::{Codec, Lines};

use crate::rig::*;

const CROWD: usize = 400;
/// A turn's ration is enough to write to so many.
const RATION: usize = 16;

fn rooms(rig: &Rig) -> Served<'_> {
    let script: Script<Lines> = lines(|cx, line| match line.split_once(' ').unwrap() {
        ("join", room) => {
            cx.subscribe(room);
            cx.send("welcome");
        }
        ("enter", name) => {
            cx.subscribe("crowd");
            cx.send("welcome");
            cx.publish("crowd", name);
        }
        (room, text) => cx.publish(room, text),
    });
    rig.serve_with(Limits { fan_out_bytes: RATION * 8 * KIB, ..Limits::default() }, script)
}

fn join<'a>(server: &Served<'a>, room: &str) -> Client<'a> {
    let mut client = server.connect();
    assert_eq!(client.ask(&format!("join {room}")), "welcome");
    client
}

fn sent_bytes(server: &Served) -> usize {
    server.handle().stats().loops[0].sent_bytes as usize
}

#[test]
fn a_turn_writes_to_a_part_of_a_crowd_and_a_small_room_does_not_wait_for_the_rest() {
    simulated(|rig| {
        let server = rooms(rig);
        let mut crowd = Vec::from_iter((0..CROWD).map(|_| join(&server, "crowd")));
        let mut bystander = join(&server, "small");
        // The simulated network takes its own time, so the encoder tells when the loop delivers.
        server.run(|cx| {
            cx.connection(opens()[CROWD]).unwrap().set_encoder(|message, out| {
                note("delivered");
                Lines::encode(message, out)
            })
        });
        rig.assert_asleep();
        let (before, turns_before) = (sent_bytes(&server), server.handle().stats().loops[0].turns);
        server.handle().publish("crowd", "news").unwrap();
        server.handle().publish("small", "!").unwrap();
        let turns = || (server.handle().stats().loops[0].turns - turns_before) as usize;
        while turns() < 3 {
            rig.step();
        }
        let reached = (sent_bytes(&server) - before) / "news\n".len();
        assert!(reached <= 3 * RATION, "three turns have written to {reached}");
        assert_eq!(notes(), ["delivered"]);
        bystander.expect("!\n");
        crowd.iter_mut().for_each(|client| client.expect("news\n"));
    });
}

#[test]
fn each_of_a_crowd_that_joins_at_once_hears_exactly_itself_and_those_behind_it() {
    everywhere(|rig| {
        let server = rooms(rig);
        let mut crowd = Vec::from_iter((0..CROWD / 4).map(|_| server.open().0));
        server.holding(|| {
            (0..).zip(&mut crowd).for_each(|(name, client)| client.send(format!("enter {name}\n")));
        });
        rig.until("all have joined", || server.run(|cx| cx.subscribers("crowd")) == CROWD / 4);
        server.run(|cx| cx.publish("crowd", "end").unwrap());
        let mut heard = Vec::new();
        for (name, client) in crowd.iter_mut().enumerate() {
            client.expect("welcome\n");
            let names = std::iter::repeat_with(|| client.line()).take_while(|line| line != "end");
            heard.push(Vec::from_iter(names));
            assert_eq!(heard[name][0], name.to_string());
        }
        heard.sort_by_key(Vec::len);
        assert!(heard.windows(2).all(|pair| pair[0] == pair[1][1..]));
    });
}

#[test]
fn nothing_overtakes_a_message_that_waits_for_its_turn() {
    everywhere(|rig| {
        let server = rooms(rig);
        let mut crowd = Vec::from_iter((0..CROWD / 4).map(|_| join(&server, "crowd")));
        let ids = opens();
        assert_eq!(crowd[99].ask("join small"), "welcome");
        server.run(move |cx| {
            for (room, text) in [("crowd", "1"), ("small", "2"), ("crowd", "3")] {
                cx.publish(room, text).unwrap();
            }
            cx.send_to(ids[98], "4").unwrap();
            cx.disconnect(ids[97]);
            cx.connection(ids[96]).unwrap().unsubscribe("crowd");
            cx.publish("crowd", "5").unwrap();
            cx.disconnect(ids[96]);
        });
        crowd[99].expect("1\n2\n3\n5\n");
        crowd[98].expect("1\n3\n4\n5\n");
        crowd[97].expect_last("1\n3\n");
        crowd[96].expect_last("1\n3\n");
        crowd[..96].iter_mut().for_each(|client| client.expect("1\n3\n5\n"));
    });
}
