//! Closures posted to a loop.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use spheromak::{EventLoop, Limits, LoopContext, SendError, Settings};

use crate::rig::*;

#[test]
fn every_post_wakes_an_idle_loop() {
    on_tcp(|rig| {
        let (server, (sender, receiver)) = (rig.serve(echo()), mpsc::channel());
        for number in 0..2000 {
            let sender = sender.clone();
            server.handle().post(move |_| sender.send(number).unwrap()).unwrap();
            assert_eq!(receiver.recv_timeout(PATIENCE), Ok(number));
        }
    });
}

#[test]
fn posts_before_the_start_and_from_a_task_run_and_after_the_stop_are_refused() {
    on_tcp(|rig| {
        let settings = Settings { backend: rig.backend(), ..Settings::default() };
        let event_loop = EventLoop::with_settings(Vec::new(), settings).unwrap();
        let handle = event_loop.handle();
        let first = |cx: &mut LoopContext<Vec<_>>| {
            cx.state().push("before the start");
            let second = |cx: &mut LoopContext<Vec<_>>| {
                cx.state().push("from a task");
                cx.stop();
                cx.handle().post(|cx| cx.state().push("while stopping")).unwrap();
            };
            cx.handle().post(second).unwrap();
        };
        handle.post(first).unwrap();
        assert_eq!(
            event_loop.run().unwrap(),
            ["before the start", "from a task", "while stopping"]
        );
        assert_eq!(handle.post(|_| {}), Err(SendError::Gone));
    });
}

#[test]
fn each_post_that_races_with_a_stop_either_runs_in_order_or_is_refused() {
    on_tcp(|rig| {
        let server = rig.serve(echo());
        let ran: [Arc<AtomicUsize>; 3] = Default::default();
        let posters = ran.clone().map(|ran| {
            let handle = server.handle().clone();
            thread::spawn(move || {
                let mut accepted = 0;
                loop {
                    let ran = ran.clone();
                    let task = move |_: &mut LoopContext| {
                        _ = ran.compare_exchange(accepted, accepted + 1, Relaxed, Relaxed);
                    };
                    match handle.post(task) {
                        Ok(()) => accepted += 1,
                        Err(SendError::Full) => handle.post_vacancy().wait(),
                        Err(SendError::Gone) => return accepted,
                        Err(other) => panic!("{other}"),
                    }
                }
            })
        });
        rig.until("all have posted", || ran.iter().all(|ran| ran.load(Relaxed) > 100));
        server.handle().stop();
        server.join();
        assert_eq!(posters.map(|poster| poster.join().unwrap()), ran.map(|ran| ran.load(Relaxed)));
    });
}

#[test]
fn posts_past_the_limit_are_refused_until_the_loop_catches_up() {
    everywhere(|rig| {
        let server = rig.serve_with(Limits { tasks: 10, ..Limits::default() }, echo());
        let post = || server.handle().post(|_| note("ran"));
        let results = server.holding(|| [(); 11].map(|()| post()));
        assert_eq!((&results[..10], results[10]), (&[Ok(()); 10][..], Err(SendError::Full)));
        rig.until("the accepted ones have run", || count("ran") == 10);
        assert_eq!(post(), Ok(()));
    });
}

#[test]
fn a_task_and_a_timer_that_renew_themselves_starve_neither_io_nor_a_stop() {
    fn renew_task(cx: &mut LoopContext) {
        _ = cx.handle().post(renew_task);
    }

    fn renew_timer(cx: &mut LoopContext) {
        cx.after(ms(0), renew_timer);
    }

    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| _ = cx.every(ms(0), |_, _| {})));
        server.run(|cx| (renew_task(cx), renew_timer(cx)));
        let mut client = server.connect();
        client.echo_pattern(0..64 * KIB);
        server.handle().stop();
        server.join();
        assert_eq!(rig.until_closed(1), ["shutdown"]);
    });
}
