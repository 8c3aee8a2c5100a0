//! A connection that has caused much work in one turn leaves the rest of its input for the next.

use spheromak::Server;
use spheromak::codec::Lines;

use crate::rig::*;

/// Takes each line for so many KiB of work, notes the turn, and answers with the line.
fn worker() -> Script<Lines> {
    lines(|cx, line| {
        cx.note_work(line.parse::<usize>().unwrap() * KIB);
        note(cx.stats().loops[0].turns);
        cx.send(line);
    })
}

#[test]
fn much_work_is_spread_over_turns_and_nothing_is_lost_before_the_eof() {
    everywhere(|rig| {
        let server = rig.serve(worker());
        let mut client = server.connect();
        client.send("100\n".repeat(60));
        client.half_close();
        client.expect_last(&"100\n".repeat(60));
        let most_in_a_turn = notes().chunk_by(|a, b| a == b).map(<[_]>::len).max();
        assert!(most_in_a_turn <= Some(3), "{:?}", notes());
    });
}

#[test]
fn a_little_work_is_done_in_one_turn() {
    on_kernel(|rig| {
        let server = rig.serve(worker());
        let mut client = server.connect();
        client.send("1\n".repeat(60));
        client.expect(&"1\n".repeat(60));
        assert_eq!(count(&notes()[0]), 60);
    });
}

#[test]
fn a_connection_that_moves_after_its_share_goes_on_at_the_other_loop() {
    everywhere(|rig| {
        let script = lines(|cx, line| {
            cx.note_work(MIB);
            cx.send(line);
            cx.move_to(1 - cx.loop_index());
        });
        let server = rig.start(Server::new().loops(2).listen(rig.address(), script.factory()));
        let mut client = server.connect();
        client.send("a\nb\nc\n");
        client.expect("a\nb\nc\n");
    });
}
