//! Asking every loop, and the hook at a loop's end.

use std::io;
use std::sync::mpsc;

use spheromak::codec::Lines;
use spheromak::{
    Answers, AskError, CloseReason, Context, EventLoop, Handler, Limits, LoopContext, Result,
    SendError, Server,
};

use crate::rig::{self, Rig, Served, note, notes};

/// Adds the numbers that it is sent to its loop's state. For any other line it tells all the states.
struct Adder;

impl Handler<usize> for Adder {
    type Codec = Lines;

    fn on_message(&mut self, cx: &mut Context<Self, usize>, line: &str) -> Result<()> {
        match line.parse::<usize>() {
            Ok(number) => {
                *cx.state() += number;
                cx.send("added");
            }
            Err(_) => cx.ask_loops(state, |_, cx, answers| cx.send(format!("{answers:?}"))),
        }
        if line == "move" {
            cx.move_to(2);
        }
        Ok(())
    }

    fn on_close(&mut self, cx: &mut Context<Self, usize>, _: &CloseReason) {
        *cx.state() += 1000;
    }
}

fn state(cx: &mut LoopContext<usize>) -> usize {
    *cx.state()
}

/// Three loops, whose states start at 0, 10 and 20.
fn three_loops() -> Server<usize> {
    Server::with_state(|index| index * 10).loops(3)
}

fn ask_from_here<T: Send + 'static>(
    rig: &Rig,
    server: &Served<usize>,
    question: impl Fn(&mut LoopContext<usize>) -> T + Send + Sync + 'static,
) -> Answers<T> {
    let (sender, receiver) = mpsc::channel();
    server.handle().ask_loops(question, move |answers| sender.send(answers).unwrap());
    rig.until_some("the loops have answered", || receiver.try_recv().ok())
}

#[test]
fn a_thread_and_a_loop_get_all_answers_in_the_order_of_the_loops() {
    rig::everywhere(|rig| {
        let server = rig.start(three_loops().listen(rig.address(), || Adder));
        assert_eq!(ask_from_here(rig, &server, state), [Ok(0), Ok(10), Ok(20)]);
        let ask = |cx: &mut LoopContext<usize>| {
            let tell =
                |cx: &mut LoopContext<usize>, answers| note(format!("{} {answers:?}", cx.state()));
            cx.ask_loops(state, tell).unwrap();
            *cx.state() += 1;
        };
        server.loops[1].post(ask).unwrap();
        rig.until_noted("11 [Ok(0), Ok(11), Ok(20)]");
    });
}

#[test]
fn a_handlers_answers_keep_their_place_among_its_replies_also_across_a_move() {
    rig::everywhere(|rig| {
        let mut client = rig.start(three_loops().listen(rig.address(), || Adder)).connect();
        client.send("5\nall\n0\nmove\n0\n");
        let all = "[Ok(5), Ok(10), Ok(20)]";
        client.expect(&format!("added\n{all}\nadded\n{all}\nadded\n"));
    });
}

#[test]
fn a_question_that_panics_on_one_loop_costs_that_answer_alone() {
    rig::everywhere(|rig| {
        let server = rig.start(three_loops());
        let picky = |cx: &mut LoopContext<usize>| assert!(*cx.state() != 10, "on purpose");
        assert_eq!(ask_from_here(rig, &server, picky), [Ok(()), Err(AskError::Panicked), Ok(())]);
        assert_eq!(ask_from_here(rig, &server, state), [Ok(0), Ok(10), Ok(20)]);
    });
}

#[test]
fn loops_that_have_stopped_are_reported() {
    rig::everywhere(|rig| {
        let server = rig.start(three_loops());
        server.handle().stop();
        server.join();
        assert_eq!(ask_from_here(rig, &server, state), [Err(AskError::Stopped); 3]);
    });
}

#[test]
fn the_loops_of_a_server_that_failed_to_start_are_reported() {
    let (sender, receiver) = mpsc::channel();
    let ask_and_fail = move |cx: &mut LoopContext<usize>| {
        let sender = sender.clone();
        cx.handle().ask_loops(state, move |answers| sender.send(answers).unwrap());
        Err(io::Error::other("on purpose"))
    };
    // The handle keeps the queues of the loops that never ran.
    let (keep, _kept) = mpsc::channel();
    let server = three_loops().on_start(move |cx| {
        keep.send(cx.handle()).unwrap();
        Ok(())
    });
    server.on_start(ask_and_fail).start().unwrap_err();
    assert_eq!(
        receiver.try_recv().unwrap(),
        [Ok(0), Err(AskError::Stopped), Err(AskError::Stopped)]
    );
}

#[test]
fn a_loop_with_a_full_queue_is_reported() {
    rig::everywhere(|rig| {
        let server = rig.start(three_loops().limits(Limits { tasks: 1, ..Limits::default() }));
        server.run(|cx| {
            cx.handle().post(|_| {}).unwrap();
            cx.ask_loops(state, |_, answers| note(format!("{answers:?}"))).unwrap();
        });
        rig.until_noted("[Err(Full), Ok(10), Ok(20)]");
    });
}

#[test]
fn a_loop_that_stops_while_it_waits_gets_the_answers_so_far_and_cannot_ask_again() {
    rig::on_tcp(|rig| {
        let server = rig.start(Server::with_state(|index| index * 10).loops(2));
        server.holding(|| {
            let ask_and_stop = |cx: &mut LoopContext<usize>| {
                let done = |cx: &mut LoopContext<usize>, answers| {
                    note(format!("{answers:?}"));
                    note(cx.ask_loops(state, |_, _| note("again")) == Err(SendError::Gone));
                };
                cx.ask_loops(state, done).unwrap();
                cx.stop();
            };
            server.loops[1].post(ask_and_stop).unwrap();
            rig.until_noted("true");
        });
        server.join();
        assert_eq!(notes(), ["[Err(Stopped), Ok(10)]", "true"]);
    });
}

#[test]
fn on_stop_runs_on_each_loop_after_its_connections_have_closed_in_a_drain_and_in_a_stop() {
    for is_drain in [true, false] {
        rig::everywhere(|rig| {
            let save = |cx: &mut LoopContext<usize>| {
                note(*cx.state());
                Ok(())
            };
            let server = rig.start(three_loops().listen(rig.address(), || Adder).on_stop(save));
            let mut clients = [(); 2].map(|()| {
                let mut client = server.connect();
                assert_eq!(client.ask("1"), "added");
                client
            });
            assert!(notes().is_empty());
            if is_drain {
                server.handle().shutdown();
            } else {
                server.handle().stop();
            }
            clients.iter_mut().for_each(|client| _ = client.rest());
            drop(clients);
            server.join();
            let mut saved = notes();
            saved.sort();
            assert_eq!(saved, ["1001", "1011", "20"]);
        });
    }
}

#[test]
fn hooks_run_in_order_after_the_tasks_and_the_first_failure_is_returned() {
    let (sender, receiver) = mpsc::channel();
    let mut event_loop = EventLoop::new(sender).unwrap();
    let mut cx = event_loop.context();
    cx.on_stop(|cx| {
        cx.state().send("first").unwrap();
        Err(io::Error::new(io::ErrorKind::StorageFull, "on purpose"))
    });
    cx.on_stop(|_| panic!("on purpose"));
    cx.on_stop(|cx| cx.state().send("last").map_err(io::Error::other));
    cx.stop();
    event_loop.handle().post(|cx| cx.state().send("task").unwrap()).unwrap();
    let error = event_loop.run().unwrap_err();
    assert_eq!(error.to_string(), "on_stop failed on loop 0: on purpose");
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    assert_eq!(Vec::from_iter(receiver), ["task", "first", "last"]);
}

#[test]
fn a_hook_that_panics_fails_the_join() {
    let server = three_loops().on_stop(|_| panic!("on purpose")).start().unwrap();
    server.shutdown();
    assert_eq!(server.join().unwrap_err().to_string(), "on_stop failed on loop 0: it panicked");
}

#[test]
fn a_loop_whose_state_failed_to_load_does_not_save_it() {
    let (sender, receiver) = mpsc::channel();
    let load = |cx: &mut LoopContext<usize>| match cx.loop_index() {
        0 => Ok(()),
        _ => Err(io::Error::other("on purpose")),
    };
    let save =
        move |cx: &mut LoopContext<usize>| sender.send(cx.loop_index()).map_err(io::Error::other);
    three_loops().on_stop(save).on_start(load).start().unwrap_err();
    assert_eq!(Vec::from_iter(receiver.try_iter()), [0]);
}
