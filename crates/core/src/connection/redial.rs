//! Outbound connections that are opened again when they end.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Flags;
use crate::group::lock;
use crate::session::{self, Session};
use crate::timers::nanos;
use crate::{ConnHandle, Handler, LoopContext, Reactor, Target};

/// The pauses between a client's attempts. Each is drawn from the upper half of a ceiling, so that
/// clients that lost a server together do not all return together.
///
/// The ceiling doubles with each attempt, and starts again after a connection that has outlasted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The first ceiling; at least a millisecond. Default: 100 ms.
    pub first: Duration,
    /// The highest ceiling. Default: 10 s.
    pub longest: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { first: Duration::from_millis(100), longest: Duration::from_secs(10) }
    }
}

impl Backoff {
    fn ceiling(&self, pauses: u32) -> u64 {
        let doubled = self.first.max(SHORTEST).saturating_mul(2u32.saturating_pow(pauses));
        nanos(doubled.min(self.longest.max(SHORTEST)))
    }
}

const SHORTEST: Duration = Duration::from_millis(1);

/// A client from [`LoopContext::reconnect`], for any thread. Dropping it does not stop the client.
#[derive(Clone)]
pub struct Reconnecting(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    is_stopped: bool,
    current: Option<ConnHandle>,
}

impl Reconnecting {
    /// The connection, open or still connecting. There is none during a pause.
    pub fn connection(&self) -> Option<ConnHandle> {
        lock(&self.0).current.clone()
    }

    /// Closes the connection after what is queued, and makes no further attempt.
    pub fn stop(&self) {
        lock(&self.0).is_stopped = true;
        if let Some(connection) = self.connection() {
            connection.close();
        }
    }

    fn is_stopped(&self) -> bool {
        lock(&self.0).is_stopped
    }
}

impl fmt::Debug for Reconnecting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reconnecting").field(&self.connection()).finish()
    }
}

/// Passed on from each attempt to the next.
pub(crate) struct Redial {
    target: Target,
    backoff: Backoff,
    factory: Box<dyn FnMut() -> Box<dyn Session> + Send>,
    handle: Reconnecting,
    /// Since the last connection that lasted.
    pauses: u32,
    dialled_at: u64,
}

impl<S: 'static> LoopContext<'_, S> {
    /// Keeps a connection to `target`: it [connects](Self::connect) now, and again after a pause
    /// whenever that fails or ends, for any reason, until it is stopped or the loop shuts down.
    ///
    /// Each attempt resolves the name anew and gets a new handler from `factory`.
    pub fn reconnect<H: Handler<S>>(
        &mut self,
        target: impl Into<Target>,
        backoff: Backoff,
        mut factory: impl FnMut() -> H + Send + 'static,
    ) -> Reconnecting {
        let handle = Reconnecting(Arc::default());
        self.attempt(Box::new(Redial {
            target: target.into(),
            backoff,
            factory: Box::new(move || session::boxed(factory())),
            handle: handle.clone(),
            pauses: 0,
            dialled_at: 0,
        }));
        handle
    }
}

impl Reactor {
    fn attempt(&mut self, mut redial: Box<Redial>) {
        if redial.handle.is_stopped() || self.is_shutting_down() {
            return;
        }
        let Some(session) = self.guard("a handler's factory", |_| (redial.factory)()) else {
            return self.pause_before(redial);
        };
        redial.dialled_at = self.clock();
        let id = self.dial(redial.target.clone(), session, None);
        lock(&redial.handle.0).current = Some(self.handle_for(id));
        // Another thread may have stopped it meanwhile, and found no connection.
        if redial.handle.is_stopped() {
            self.disconnect(id);
        } else if let Some(slot) = self.find(id) {
            self.extra(slot).redial = Some(redial);
        }
    }

    /// Call when a connection has ended.
    pub(super) fn plan_redial(&mut self, slot: u32) {
        let Some(mut redial) = self.extra(slot).redial.take() else {
            return;
        };
        lock(&redial.handle.0).current = None;
        // A server that accepts and closes at once is as good as down.
        let lasted = self.clock().saturating_sub(redial.dialled_at);
        if !self.has(slot, Flags::OPENING) && lasted >= redial.backoff.ceiling(redial.pauses) {
            redial.pauses = 0;
        }
        self.pause_before(redial);
    }

    fn pause_before(&mut self, mut redial: Box<Redial>) {
        let ceiling = redial.backoff.ceiling(redial.pauses);
        redial.pauses = redial.pauses.saturating_add(1);
        let pause = Duration::from_nanos(self.random.u64(ceiling / 2..=ceiling));
        self.later(pause, |reactor| reactor.attempt(redial));
    }
}
