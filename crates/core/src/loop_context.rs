//! What a loop's own callbacks are given.

use std::any::Any;
use std::io;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use crate::group::{Content, Group, Work};
use crate::server::{Placement, Service};
use crate::session;
use crate::timers::{Timer, nanos};
use crate::{
    CloseReason, ConnId, Context, Handler, Listener, ListenerId, LoopHandle, Reactor, SendError,
    Target, TimerId,
};

/// A [`Reactor`], to which it dereferences, together with its loop's state `S`.
pub struct LoopContext<'a, S = ()> {
    pub(crate) reactor: &'a mut Reactor,
    pub(crate) state: &'a mut S,
}

impl<'a, S: 'static> LoopContext<'a, S> {
    #[inline]
    pub(crate) fn new(reactor: &'a mut Reactor, state: &'a mut dyn Any) -> Self {
        Self { reactor, state: state.downcast_mut().expect("a loop has one type of state") }
    }

    /// The state that this loop's connections share.
    #[inline]
    pub fn state(&mut self) -> &mut S {
        self.state
    }

    /// The state and the reactor at once, say to send to each member of a list in the state.
    pub fn split(&mut self) -> (&mut S, &mut Reactor) {
        (self.state, self.reactor)
    }

    /// A handle to this loop, for other threads.
    pub fn handle(&self) -> LoopHandle<S> {
        LoopHandle::new(self.group.clone(), self.loop_index())
    }

    /// A handle to each loop of this server, by index.
    pub fn loops(&self) -> Vec<LoopHandle<S>> {
        LoopHandle::all(&self.group)
    }

    /// Shuts this loop down gracefully, and the server's other loops with it; see
    /// [`Reactor::shutdown_server`].
    pub fn shutdown(&self) {
        self.shutdown_server();
    }

    /// Stops this loop without waiting for peers, and the server's other loops with it; see
    /// [`Reactor::stop_server`].
    pub fn stop(&self) {
        self.stop_server();
    }

    /// Calls back once, no sooner than `delay` from now.
    #[inline]
    pub fn after(
        &mut self,
        delay: Duration,
        callback: impl FnOnce(&mut LoopContext<S>) + 'static,
    ) -> TimerId {
        self.once(self.deadline_in(delay), callback)
    }

    /// Calls back once, no sooner than `time`.
    #[inline]
    pub fn at(
        &mut self,
        time: Instant,
        callback: impl FnOnce(&mut LoopContext<S>) + 'static,
    ) -> TimerId {
        self.once(self.clock_at(time), callback)
    }

    #[inline]
    fn once(
        &mut self,
        deadline: u64,
        callback: impl FnOnce(&mut LoopContext<S>) + 'static,
    ) -> TimerId {
        let callback = |reactor: &mut Reactor, state: &mut dyn Any| {
            callback(&mut LoopContext::new(reactor, state))
        };
        self.add_timer(deadline, Timer::Once(Box::new(callback)))
    }

    /// Calls back every `period`, without drift, until it is cancelled or panics. Missed beats are skipped.
    pub fn every(
        &mut self,
        period: Duration,
        mut callback: impl FnMut(&mut LoopContext<S>) + 'static,
    ) -> TimerId {
        let callback = move |reactor: &mut Reactor, state: &mut dyn Any| {
            callback(&mut LoopContext::new(reactor, state))
        };
        let first = self.deadline_in(period);
        self.add_timer(first, Timer::Every(Some(Box::new(callback)), nanos(period)))
    }

    /// Runs `job` on the worker pool, then `done` on this loop. It is refused while the pool is at
    /// its [limit](crate::Limits::jobs).
    pub fn offload<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut LoopContext<S>, T) + Send + 'static,
    ) -> Result<(), SendError> {
        if self.pool_is_full() {
            return Err(SendError::Full);
        }
        let index = self.loop_index();
        self.work.push(Work::Loose(Box::new(move |group: &Group| {
            let result = job();
            let task = |reactor: &mut Reactor, state: &mut dyn Any| {
                done(&mut LoopContext::new(reactor, state), result)
            };
            // If the loop has stopped, nobody is left to tell.
            _ = group.ports[index].post(task, usize::MAX);
        })));
        Ok(())
    }

    /// Has `callback` run soon with the handler of connection `id`, on whichever loop that is.
    /// It is not run if the connection closes first, or if its handler is not an `H`.
    pub fn call<H: Handler<S>>(
        &mut self,
        id: ConnId,
        callback: impl FnOnce(&mut H, &mut Context<H, S>) + Send + 'static,
    ) -> Result<(), SendError> {
        self.mail(id, Content::Call(session::callback(callback)))
    }

    /// Opens a connection on this loop. A name is resolved on the pool, and each address is tried.
    ///
    /// The handler gets either `on_open` or `on_connect_failed`. What is sent to the id before that
    /// waits for the connection. On a loop that is stopping it fails at once, and a handler that
    /// keeps trying there is soon dropped without a callback.
    pub fn connect(&mut self, target: impl Into<Target>, handler: impl Handler<S>) -> ConnId {
        self.dial(target.into(), session::boxed(handler), None)
    }

    /// Like [`connect`](Self::connect), and calls back exactly once: after the handler's `on_open`,
    /// or with the reason of the failure.
    pub fn connect_then(
        &mut self,
        target: impl Into<Target>,
        handler: impl Handler<S>,
        done: impl FnOnce(&mut LoopContext<S>, Result<ConnId, &CloseReason>) + Send + 'static,
    ) -> ConnId {
        let done =
            |reactor: &mut Reactor, state: &mut dyn Any, result: Result<ConnId, &CloseReason>| {
                done(&mut LoopContext::new(reactor, state), result);
            };
        self.dial(target.into(), session::boxed(handler), Some(Box::new(done)))
    }

    /// Accepts clients and serves them on this loop, each with a handler from `factory`.
    pub fn listen<H: Handler<S>>(
        &mut self,
        listener: impl Into<Listener>,
        factory: impl Fn() -> H + Send + Sync + 'static,
    ) -> io::Result<ListenerId> {
        let listener = listener.into();
        let service = Service::new(&listener, factory);
        let bound = listener.bind(&self.group.host)?;
        self.add_acceptor(bound, service, Placement::here())
    }
}

impl<S> Deref for LoopContext<'_, S> {
    type Target = Reactor;

    #[inline]
    fn deref(&self) -> &Reactor {
        self.reactor
    }
}

impl<S> DerefMut for LoopContext<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Reactor {
        self.reactor
    }
}
