//! What signals do while a server is [run](crate::Server::run).
//!
//! Signals belong to the process, so one thread acts on them for all servers. It never logs, since
//! a logger may block, and a second signal must end the process whatever else is stuck.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use spheromak_driver::signals::{self, Catcher, Caught};

use crate::group::Group;
use crate::lock::lock;
use crate::phase::Phase;

/// SIGHUP is caught so that it does not end the process. A program that reloads on it still gets it.
const SIGNALS: [c_int; 3] = [SIGINT, SIGTERM, SIGHUP];
/// Signals this soon after the first are the same request. A wrapper such as `timeout` passes a
/// signal on both to its child and to its whole process group.
const REPEAT_TIME: Duration = Duration::from_millis(500);
/// How long the logger may take to write what it holds before a second signal ends the process.
const FLUSH_TIME: Duration = Duration::from_millis(250);

/// It is made by the first `run`, and stays.
static PROCESS: Mutex<Option<Process>> = Mutex::new(None);

struct Process {
    catcher: Catcher,
    runs: Vec<Run>,
    last_run_id: u64,
    /// Repeats of the last request may come until then, so signals stay caught even without a run.
    repeats_end: Option<Instant>,
}

/// One call of `run` that has not returned.
struct Run {
    id: u64,
    /// `None` while the server starts.
    group: Option<Arc<Group>>,
    /// When a signal first asked it to drain.
    asked_at: Option<Instant>,
}

/// For as long as it is kept, SIGINT and SIGTERM drain one server.
pub(super) struct DrainOnSignal {
    run_id: u64,
}

impl DrainOnSignal {
    /// Catches the signals. One that comes before [`started`](Self::started) takes effect then.
    pub(super) fn new() -> io::Result<Self> {
        let mut guard = lock(&PROCESS);
        let process = match &mut *guard {
            Some(process) => process,
            None => guard.insert(Process::new()?),
        };
        // A child process inherits an ignored signal but not a caught one, so catching would undo `nohup`.
        let is_wanted = |&signal: &c_int| signal != SIGHUP || !signals::is_ignored(signal);
        let mut wanted = SIGNALS.into_iter().filter(is_wanted);
        let caught = wanted.try_for_each(|signal| process.catcher.catch(signal));
        caught.inspect_err(|_| process.give_back_if_unused())?;
        process.last_run_id += 1;
        process.runs.push(Run { id: process.last_run_id, group: None, asked_at: None });
        Ok(Self { run_id: process.last_run_id })
    }

    pub(super) fn started(&self, group: &Arc<Group>) {
        with_process(|process| {
            let run = process.runs.iter_mut().find(|run| run.id == self.run_id);
            let run = run.expect("a run is listed until this is dropped");
            run.group = Some(group.clone());
            run.drain_if_asked();
        });
    }
}

impl Drop for DrainOnSignal {
    fn drop(&mut self) {
        with_process(|process| {
            process.runs.retain(|run| run.id != self.run_id);
            process.give_back_if_unused();
        });
    }
}

fn with_process<T>(act: impl FnOnce(&mut Process) -> T) -> T {
    act(lock(&PROCESS).as_mut().expect("the first run has made it"))
}

impl Process {
    fn new() -> io::Result<Self> {
        // The thread comes first, since a process can make a catcher only once.
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name("spheromak-signal".into());
        thread.spawn(move || receiver.recv().map(act_on_signals))?;
        let (catcher, caught) = Catcher::new()?;
        _ = sender.send(caught);
        Ok(Self { catcher, runs: Vec::new(), last_run_id: 0, repeats_end: None })
    }

    /// Has every server drain. Returns false if one was asked before, longer ago than a repeat takes.
    fn ask_to_drain(&mut self, now: Instant) -> bool {
        for run in &mut self.runs {
            match run.asked_at {
                Some(asked_at) if now >= asked_at + REPEAT_TIME => return false,
                Some(_) => {}
                None => {
                    run.asked_at = Some(now);
                    run.drain_if_asked();
                    self.repeats_end = Some(now + REPEAT_TIME);
                }
            }
        }
        true
    }

    fn give_back_if_unused(&mut self) {
        self.repeats_end.take_if(|end| *end <= Instant::now());
        if self.runs.is_empty() && self.repeats_end.is_none() {
            SIGNALS.into_iter().for_each(|signal| self.catcher.give_back(signal));
        }
    }
}

impl Run {
    fn drain_if_asked(&self) {
        if let (Some(group), Some(_)) = (&self.group, self.asked_at) {
            group.advance(Phase::Draining);
        }
    }
}

fn act_on_signals(mut caught: Caught) {
    loop {
        let repeats_end = with_process(|process| {
            process.give_back_if_unused();
            process.repeats_end
        });
        let timeout = repeats_end.map(|end| end.saturating_duration_since(Instant::now()));
        if let Some(signal @ (SIGINT | SIGTERM)) = caught.next(timeout)
            && !with_process(|process| process.ask_to_drain(Instant::now()))
        {
            flush_log();
            signals::die_by(signal);
        }
    }
}

/// Flushes on a thread of its own, so that a logger that blocks cannot keep the process alive.
fn flush_log() {
    let (sender, flushed) = mpsc::channel();
    _ = thread::Builder::new().spawn(move || {
        log::logger().flush();
        _ = sender.send(());
    });
    _ = flushed.recv_timeout(FLUSH_TIME);
}
