//! What signals do during `Server::run`, and after it.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use signal_hook::low_level::raise;
use spheromak::signal::{SIGHUP, SIGINT, SIGTERM};
use spheromak::{LoopContext, Server};

use crate::rig::{PATIENCE, ms};

const CHILD: &str = "SPHEROMAK_SIGNALS_CHILD";
const SURVIVED: i32 = 42;
const HUNG: i32 = 43;

/// Runs `body` for each signal in a process of its own, and returns how those ended.
fn endings<const N: usize>(signals: [c_int; N], body: impl FnOnce(c_int)) -> [ExitStatus; N] {
    endings_under("env", signals, body)
}

/// Like [`endings`], with each process started by the program `wrapper`.
fn endings_under<const N: usize>(
    wrapper: &str,
    signals: [c_int; N],
    body: impl FnOnce(c_int),
) -> [ExitStatus; N] {
    if let Ok(signal) = env::var(CHILD) {
        thread::spawn(|| {
            thread::sleep(PATIENCE);
            process::exit(HUNG);
        });
        body(signal.parse().unwrap());
        process::exit(SURVIVED);
    }
    let test = thread::current().name().unwrap().to_owned();
    signals.map(|signal| {
        let mut command = Command::new(wrapper);
        command.arg(env::current_exe().unwrap());
        command.args(["--exact", &test, "--nocapture"]).env(CHILD, signal.to_string());
        let output = command.output().unwrap();
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        output.status
    })
}

fn assert_survives(body: impl FnOnce(c_int)) {
    assert_eq!(endings([SIGTERM], body).map(|status| status.code()), [Some(SURVIVED)]);
}

/// SIGINT and SIGHUP are left out, since a test that runs in the background may start with them ignored.
fn assert_dies(body: impl FnOnce(c_int)) {
    assert_eq!(endings([SIGTERM], body).map(|status| status.signal()), [Some(SIGTERM)]);
}

/// Runs a server that calls `first` in its first turn.
fn run(first: impl Fn(&mut LoopContext) + Clone + Send + Sync + 'static) -> io::Result<()> {
    let set_up = move |cx: &mut LoopContext| {
        let first = first.clone();
        cx.after(Duration::ZERO, move |cx| first(cx));
        Ok(())
    };
    Server::new().loops(1).on_start(set_up).run()
}

#[test]
fn each_run_of_a_process_drains_on_a_signal() {
    let endings = endings([SIGTERM, SIGINT], |signal| {
        run(move |_| raise(signal).unwrap()).unwrap();
        run(move |_| raise(signal).unwrap()).unwrap();
        // The third begins after the signals have had their default action back.
        thread::sleep(ms(700));
        run(move |_| raise(signal).unwrap()).unwrap();
    });
    assert_eq!(endings.map(|status| status.code()), [Some(SURVIVED); 2]);
}

#[test]
fn one_signal_drains_two_servers_that_run_side_by_side() {
    assert_survives(|signal| {
        let (sender, started) = mpsc::channel();
        let runs = [sender.clone(), sender]
            .map(|sender| thread::spawn(move || run(move |_| sender.send(()).unwrap())));
        started.iter().take(2).for_each(drop);
        raise(signal).unwrap();
        runs.into_iter().for_each(|run| run.join().unwrap().unwrap());
    });
}

#[test]
fn a_signal_that_comes_while_the_server_starts_drains_it() {
    assert_survives(|signal| {
        Server::new().loops(1).on_start(move |_| raise(signal)).run().unwrap()
    });
}

#[test]
fn a_repeat_is_the_same_request_during_the_drain_and_after_it() {
    assert_survives(|signal| {
        let began = Instant::now();
        run(move |_| [signal, signal, SIGINT].into_iter().try_for_each(raise).unwrap()).unwrap();
        // On a machine so busy that the time for repeats has passed, this one would rightly be fatal.
        if began.elapsed() < ms(250) {
            raise(signal).unwrap();
        }
    });
}

#[test]
fn a_later_signal_ends_the_process_even_if_a_loop_is_blocked() {
    assert_dies(|signal| {
        run(move |_| {
            loop {
                raise(signal).unwrap();
                thread::sleep(ms(100));
            }
        })
        .unwrap();
    });
}

#[test]
fn after_a_run_that_failed_a_signal_has_its_default_action() {
    assert_dies(|signal| {
        Server::new().loops(0).run().unwrap_err();
        raise(signal).unwrap();
    });
}

#[test]
fn after_a_run_that_stopped_by_itself_a_signal_has_its_default_action() {
    assert_dies(|signal| {
        run(|cx| cx.stop()).unwrap();
        raise(signal).unwrap();
    });
}

#[test]
fn after_a_run_that_drained_a_later_signal_has_its_default_action() {
    assert_dies(|signal| {
        run(move |_| raise(signal).unwrap()).unwrap();
        loop {
            raise(signal).unwrap();
            thread::sleep(ms(100));
        }
    });
}

#[test]
fn sighup_neither_ends_nor_drains_a_server() {
    assert_survives(|_| {
        let is_still_running = Arc::new(AtomicBool::new(false));
        let noted = is_still_running.clone();
        run(move |cx| {
            raise(SIGHUP).unwrap();
            let noted = noted.clone();
            cx.after(ms(100), move |cx| {
                noted.store(!cx.is_shutting_down(), SeqCst);
                cx.stop();
            });
        })
        .unwrap();
        assert!(is_still_running.load(SeqCst));
    });
}

#[test]
fn under_nohup_a_child_process_of_a_server_still_ignores_sighup() {
    let endings = endings_under("nohup", [SIGHUP], |_| {
        let (sender, ended) = mpsc::channel();
        run(move |cx| {
            sender.send(Command::new("sh").args(["-c", "kill -HUP $$"]).status()).unwrap();
            cx.stop();
        })
        .unwrap();
        assert_eq!(ended.recv().unwrap().unwrap().code(), Some(0));
    });
    assert_eq!(endings.map(|status| status.code()), [Some(SURVIVED)]);
}

#[test]
fn the_programs_own_handlers_work_whether_they_come_before_during_or_after_a_run() {
    assert_survives(|_| {
        let flags = [(); 3].map(|()| Arc::new(AtomicBool::new(false)));
        let [before, during, after] = flags.clone();
        signal_hook::flag::register(SIGINT, before).unwrap();
        run(move |cx| {
            signal_hook::flag::register(SIGTERM, during.clone()).unwrap();
            cx.stop();
        })
        .unwrap();
        signal_hook::flag::register(SIGHUP, after).unwrap();
        for (signal, flag) in [SIGINT, SIGTERM, SIGHUP].into_iter().zip(flags) {
            raise(signal).unwrap();
            assert!(flag.swap(false, SeqCst), "signal {signal} between runs");
            run(move |cx| {
                raise(signal).unwrap();
                if signal == SIGHUP {
                    cx.stop();
                }
            })
            .unwrap();
            assert!(flag.load(SeqCst), "signal {signal} in a run");
        }
    });
}
