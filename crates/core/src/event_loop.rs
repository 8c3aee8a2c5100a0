//! One thread's loop.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use spheromak_driver::{Driver, Event, Wait};

use crate::group::{Group, Phase, Tasks};
use crate::stats::Watchdog;
use crate::timers::nanos;
use crate::{LoopContext, LoopHandle, Reactor, Settings};

const TASKS_PER_TURN: usize = 4096;
const BURST_TASKS: usize = 4;

/// An event loop with the state `S`, on the thread that made it.
///
/// A [`Server`](crate::Server) makes and runs its own. Use one directly for a client, or to watch
/// descriptors and timers without listening.
///
/// Each turn waits, dispatches I/O, runs due timers, runs posted tasks, then flushes output and
/// reports closes. Each phase has a budget; work left over makes the next wait return at once.
///
/// ```
/// use std::time::Duration;
///
/// let mut event_loop = spheromak::EventLoop::new(0)?;
/// event_loop.context().every(Duration::from_millis(1), |cx| {
///     *cx.state() += 1;
///     if *cx.state() == 3 {
///         cx.stop();
///     }
/// });
/// assert_eq!(event_loop.run()?, 3);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct EventLoop<S: 'static = ()> {
    /// `None` once `run` has given it back.
    state: Option<S>,
    turner: Turner,
}

impl<S: 'static> EventLoop<S> {
    /// A loop on default settings.
    pub fn new(state: S) -> io::Result<Self> {
        Self::with_settings(state, Settings::default())
    }

    /// A loop on other settings.
    pub fn with_settings(state: S, settings: Settings) -> io::Result<Self> {
        let driver = settings.backend.open()?;
        Ok(Self::in_group(state, driver, Group::new(settings, 1, false), 0))
    }

    pub(crate) fn in_group(
        state: S,
        driver: Box<dyn Driver>,
        group: Arc<Group>,
        index: usize,
    ) -> Self {
        let reactor = Reactor::new(driver, group, index);
        let turner =
            Turner { reactor, tasks: Tasks::new(), has_tasks: false, active_at: 0, now: 0 };
        Self { state: Some(state), turner }
    }

    /// The context in which to set up listeners, connections, timers and channels.
    pub fn context(&mut self) -> LoopContext<'_, S> {
        let state =
            self.state.as_mut().expect("only `run` takes the state, and it consumes the loop");
        LoopContext { reactor: &mut self.turner.reactor, state }
    }

    /// A handle for other threads.
    pub fn handle(&self) -> LoopHandle<S> {
        LoopHandle::new(self.turner.reactor.group.clone(), self.turner.reactor.loop_index())
    }

    /// Runs until it is stopped or has drained, and gives the state back.
    pub fn run(mut self) -> io::Result<S> {
        let mut state =
            self.state.take().expect("only `run` takes the state, and it consumes the loop");
        let result = self.turner.run(&mut state);
        self.turner.finish(&mut state);
        self.turner.reactor.group.await_jobs();
        result.map(|()| state)
    }
}

/// The two halves of a turn, for a caller that does the sleeping between them.
#[cfg(feature = "testing")]
impl<S: 'static> EventLoop<S> {
    /// How long it would sleep, or `None` once it is done and only needs to be dropped.
    pub(crate) fn next_wait(&mut self) -> Option<Wait> {
        (!self.turner.is_done()).then(|| self.turner.how_long())
    }

    pub(crate) fn turn(&mut self, wait: Wait) -> io::Result<()> {
        self.state.as_mut().map_or(Ok(()), |state| self.turner.turn(state, wait))
    }
}

impl<S: 'static> Drop for EventLoop<S> {
    fn drop(&mut self) {
        if let Some(state) = &mut self.state {
            self.turner.finish(state);
        }
    }
}

/// The loop without the type of its state, so that it is compiled once.
struct Turner {
    reactor: Reactor,
    /// Taken from the queue and not yet run.
    tasks: Tasks,
    /// The queue may hold more.
    has_tasks: bool,
    /// When a turn last did something.
    active_at: u64,
    /// When the last turn ended.
    now: u64,
}

impl Turner {
    fn run(&mut self, state: &mut dyn Any) -> io::Result<()> {
        Watchdog::start(&self.reactor.group);
        while !self.is_done() {
            let wait = self.how_long();
            self.turn(state, wait).inspect_err(|_| self.reactor.stop_server())?;
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        match self.reactor.phase {
            Phase::Running => false,
            Phase::Draining => {
                self.reactor.connections.is_empty() && self.reactor.group.is_drained()
            }
            Phase::Stopping => true,
        }
    }

    fn turn(&mut self, state: &mut dyn Any, wait: Wait) -> io::Result<()> {
        self.reactor.driver.wait(wait)?;
        let is_rung = self.reactor.port().doorbell.answer();
        let started = self.reactor.start_turn();
        self.reactor.counters().begin_turn(started);
        self.reactor.group.watchdog.rouse();

        let had_events = self.dispatch(state);
        let is_stopping = is_rung && self.reactor.group.phase() == Phase::Stopping;
        let had_timers = !is_stopping && self.reactor.run_timers(state, started);
        if is_rung {
            self.has_tasks = true;
            self.reactor.exchange_mail();
        }
        self.run_tasks(state, TASKS_PER_TURN);
        if is_rung {
            self.follow_phase();
        }
        self.reactor.settle(state);
        // Closes that the driver has confirmed at once need not wait for another turn.
        self.dispatch(state);

        self.now = self.reactor.clock();
        if had_events || had_timers || is_rung {
            self.active_at = self.now;
        }
        self.reactor.counters().end_turn(started, self.now);
        Ok(())
    }

    fn how_long(&self) -> Wait {
        let reactor = &self.reactor;
        let is_polling = self.now - self.active_at < nanos(reactor.group.settings.busy_poll);
        let has_work = self.has_tasks || !self.tasks.is_empty() || reactor.is_unsettled();
        match reactor.timers.next_deadline() {
            Some(deadline) if deadline <= self.now => Wait::Now,
            _ if is_polling || has_work || !reactor.port().doorbell.doze() => Wait::Now,
            Some(deadline) => {
                let until = reactor.group.origin.checked_add(Duration::from_nanos(deadline));
                until.map_or(Wait::Forever, Wait::Until)
            }
            None => Wait::Forever,
        }
    }

    /// Returns whether there was an event.
    fn dispatch(&mut self, state: &mut dyn Any) -> bool {
        let (reactor, mut had_events) = (&mut self.reactor, false);
        while let Some(event) = reactor.driver.next_event() {
            had_events = true;
            match event {
                Event::Received(slot, mut input) => {
                    reactor.received(state, slot, &mut input);
                    reactor.driver.recycle(input);
                }
                Event::Readable(slot) => reactor.readable(slot),
                Event::Sent(slot, sent) => reactor.sent(slot, sent),
                Event::Ended(slot, result) => reactor.ended(slot, result),
                Event::Connected(slot, result) => reactor.connected(slot, result),
                Event::Released(slot, stream) => reactor.released(slot, stream),
                Event::Accepted(id, client) => reactor.accepted(state, id, client),
                Event::Ready(id, ready) => reactor.ready(state, id, ready),
            }
        }
        had_events
    }

    fn run_tasks(&mut self, state: &mut dyn Any, mut budget: usize) {
        if self.has_tasks && self.tasks.is_empty() {
            self.tasks.shrink_to(1024);
            // In the middle of a burst, one more look is cheaper than having its poster wake the loop.
            self.has_tasks = self.reactor.port().tasks.take(&mut self.tasks) >= BURST_TASKS;
        }
        while let Some(run) = self.tasks.front_mut()
            && !run.run(&mut self.reactor, state, &mut budget)
        {
            self.tasks.pop_front();
        }
    }

    fn follow_phase(&mut self) {
        let reactor = &mut self.reactor;
        let phase = reactor.group.phase();
        if phase <= reactor.phase {
            return;
        }
        reactor.phase = phase;
        reactor.close_acceptors();
        if phase == Phase::Draining {
            reactor.announce_shutdown();
            reactor.group.count_drained();
            reactor.later(reactor.limits.drain_timeout, |reactor| reactor.phase = Phase::Stopping);
        }
    }

    /// Runs the tasks that were accepted, closes every connection, and waits for the driver to confirm.
    fn finish(&mut self, state: &mut dyn Any) {
        self.reactor.phase = Phase::Stopping;
        self.reactor.close_acceptors();
        self.reactor.port().tasks.close();
        self.run_tasks(state, usize::MAX);
        self.has_tasks = true;
        self.run_tasks(state, usize::MAX);
        self.reactor.close_inbox();
        // What the kernel takes without waiting still goes out.
        self.reactor.settle(state);
        let mut wait = Wait::Now;
        while !self.reactor.connections.is_empty() {
            self.dispatch(state);
            if self.reactor.connections.is_empty() || self.reactor.driver.wait(wait).is_err() {
                break;
            }
            self.dispatch(state);
            self.reactor.kill_all();
            self.reactor.settle(state);
            self.reactor.connections.is_closed = true;
            wait = Wait::Until(self.reactor.now() + Duration::from_millis(1));
        }
        self.reactor.settle(state);
        self.reactor.close_watches();
        self.reactor.group.loop_finished();
    }
}
