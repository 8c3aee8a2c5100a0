//! All of a loop but the user's state.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use spheromak_driver::Driver;

use crate::connection::Connections;
use crate::group::{Content, Group, Outbox, Phase, Port, Work};
use crate::server::Acceptor;
use crate::stats::Counters;
use crate::timers::{Timer, TimerQueue, nanos};
use crate::topics::Topics;
use crate::watch::Watches;
use crate::{ConnHandle, ConnId, Connection, Limits, SendError};

/// Lines that peers can cause are logged at this rate at most.
const LOG_LINES: u32 = 10;
const LOG_WINDOW: Duration = Duration::from_secs(10);

/// A loop's connections, timers and topics: what every context dereferences to.
pub struct Reactor {
    pub(crate) driver: Box<dyn Driver>,
    pub(crate) connections: Connections,
    pub(crate) limits: Limits,
    pub(crate) timers: TimerQueue<Timer>,
    pub(crate) topics: Topics,
    pub(crate) outbox: Outbox,
    /// For the pool, which gets it once a turn.
    pub(crate) work: Vec<Work>,
    pub(crate) acceptors: BTreeMap<u64, Acceptor>,
    pub(crate) watches: Watches,
    /// The last id given to a listener or a watched descriptor.
    pub(crate) last_source: u64,
    pub(crate) group: Arc<Group>,
    pub(crate) index: u16,
    /// The group's phase, as far as this loop has acted on it.
    pub(crate) phase: Phase,
    /// The type of the handler that ran last.
    pub(crate) last_handler: &'static str,
    turn_started: Instant,
    pub(crate) random: fastrand::Rng,
    /// The end of the current log window, and the lines in it.
    log_window: (u64, u32),
}

impl Reactor {
    pub(crate) fn new(mut driver: Box<dyn Driver>, group: Arc<Group>, index: usize) -> Self {
        group.ports[index].waker.get_or_init(|| driver.waker());
        if let Some(least_bytes) = group.settings.zero_copy_bytes {
            driver.use_zero_copy(least_bytes.max(1));
        }
        Self {
            turn_started: driver.now(),
            random: fastrand::Rng::with_seed(driver.seed()),
            driver,
            connections: Connections::default(),
            limits: group.settings.limits,
            timers: TimerQueue::new(),
            topics: Topics::default(),
            outbox: Outbox::new(),
            work: Vec::new(),
            acceptors: BTreeMap::new(),
            watches: Watches::default(),
            last_source: 0,
            group,
            index: index as u16,
            phase: Phase::Running,
            last_handler: "",
            log_window: (0, 0),
        }
    }

    /// Queues a message for a connection on any loop, whose own encoder frames it.
    ///
    /// One loop's messages to one connection keep their order. After [`SendError::Full`] the
    /// receiver's handler gets `on_drain` or `on_close`.
    pub fn send_to(&mut self, id: ConnId, payload: impl AsRef<[u8]>) -> Result<(), SendError> {
        match self.find(id) {
            Some(slot) => self.send_to_neighbour(slot, payload.as_ref()),
            None => self.mail(id, Content::Message(payload.as_ref().to_vec().into())),
        }
    }

    /// Closes a connection on any loop, after all that is queued for it.
    pub fn disconnect(&mut self, id: ConnId) {
        match self.connection(id) {
            Some(mut connection) => connection.close(),
            None => _ = self.mail(id, Content::Close),
        }
    }

    /// A connection that is on this loop. Writes through it count as its own: they are never
    /// refused, so mind [`is_full`](Connection::is_full).
    pub fn connection(&mut self, id: ConnId) -> Option<Connection<'_>> {
        self.find(id).map(|slot| Connection { reactor: self, slot })
    }

    /// A handle to a connection on any loop, for other threads.
    pub fn handle_for(&self, id: ConnId) -> ConnHandle {
        ConnHandle { group: self.group.clone(), id }
    }

    /// The time on the clock that timers follow. In a simulation it is the virtual one.
    #[inline]
    pub fn now(&self) -> Instant {
        self.driver.now()
    }

    /// What [`now`](Self::now) was when this turn of the loop began. It reads no clock, so it is
    /// cheap enough for every message.
    #[inline]
    pub fn turn_started(&self) -> Instant {
        self.turn_started
    }

    /// The limits that this loop runs under.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The name of the back end that this loop runs on.
    pub fn backend(&self) -> &'static str {
        self.driver.name()
    }

    /// This loop's index among the server's.
    pub fn loop_index(&self) -> usize {
        self.index.into()
    }

    /// How many loops serve connections.
    pub fn loop_count(&self) -> usize {
        self.group.serving
    }

    /// The loop that `key`, such as a room's name, belongs to. Every loop gives the same answer.
    pub fn loop_for(&self, key: impl Hash) -> usize {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        (hasher.finish() % self.group.serving as u64) as usize
    }

    /// Shuts the whole server down gracefully: it stops accepting, each handler gets `on_shutdown`,
    /// and what is still open after the [drain timeout](Limits::drain_timeout) is aborted.
    ///
    /// To end one connection, use [`Connection::close`] or [`Connection::shutdown_write`]. A
    /// [`Connection`] has no `shutdown`, which would read as its own:
    ///
    /// ```compile_fail,E0599
    /// fn quit(connection: &mut spheromak::Connection<'_>) {
    ///     connection.shutdown();
    /// }
    /// ```
    ///
    /// ```
    /// fn quit(connection: &mut spheromak::Connection<'_>) {
    ///     connection.shutdown_server();
    /// }
    /// ```
    pub fn shutdown_server(&self) {
        self.group.advance(Phase::Draining);
    }

    /// Stops the whole server without waiting for peers. Each handler still gets `on_close`.
    ///
    /// To end one connection at once, use [`Connection::abort`]. A handler's
    /// [`Context`](crate::Context) has no `stop`, which would read as the connection's:
    ///
    /// ```compile_fail,E0599
    /// fn quit<H>(cx: &mut spheromak::Context<'_, H>) {
    ///     cx.stop();
    /// }
    /// ```
    ///
    /// ```
    /// fn quit<H>(cx: &mut spheromak::Context<'_, H>) {
    ///     cx.stop_server();
    /// }
    /// ```
    pub fn stop_server(&self) {
        self.group.advance(Phase::Stopping);
    }

    /// Whether this loop is draining or stopping.
    pub fn is_shutting_down(&self) -> bool {
        self.phase > Phase::Running
    }

    /// Nanoseconds since the group's origin.
    #[inline]
    pub(crate) fn clock(&self) -> u64 {
        self.clock_at(self.now())
    }

    #[inline]
    pub(crate) fn clock_at(&self, time: Instant) -> u64 {
        nanos(time.saturating_duration_since(self.group.origin))
    }

    /// Notes the time, and returns it as [`clock`](Self::clock) does.
    #[inline]
    pub(crate) fn start_turn(&mut self) -> u64 {
        self.turn_started = self.now();
        nanos(self.turn_started.saturating_duration_since(self.group.origin))
    }

    #[inline]
    pub(crate) fn port(&self) -> &Port {
        &self.group.ports[usize::from(self.index)]
    }

    #[inline]
    pub(crate) fn counters(&self) -> &Counters {
        &self.port().counters
    }

    pub(crate) fn pool_is_full(&self) -> bool {
        self.group.pool.waiting() + self.work.len() >= self.limits.jobs
    }

    /// Runs user code. If that panics, it logs so and returns `None`.
    #[inline]
    pub(crate) fn guard<T>(&mut self, what: &str, run: impl FnOnce(&mut Self) -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(|| run(self)))
            .map_err(|panic| self.log_panic(&what, &*panic))
            .ok()
    }

    #[cold]
    pub(crate) fn log_panic(&mut self, what: &dyn fmt::Display, panic: &(dyn Any + Send)) {
        self.log(log::Level::Error, format_args!("{what} panicked: {:?}", panic_text(panic)));
    }

    /// Logs a line that a peer can cause, unless this loop has logged ten in the last ten seconds.
    pub fn log(&mut self, level: log::Level, line: fmt::Arguments<'_>) {
        if !log::log_enabled!(level) {
            return;
        }
        if self.clock() >= self.log_window.0 {
            self.log_window = (self.deadline_in(LOG_WINDOW), 0);
        }
        self.log_window.1 = self.log_window.1.saturating_add(1);
        match self.log_window.1 {
            ..LOG_LINES => log::log!(level, "{line}"),
            LOG_LINES => log::log!(level, "{line} (more such lines are dropped for some seconds)"),
            _ => {}
        }
    }
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
