//! The ways in from other threads.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;

use crate::connection::Answer;
use crate::group::{Content, Group, Phase};
use crate::{CloseReason, ConnId, Context, Handler, LoopContext, Reactor, SendError, session};

/// Reaches a loop from any thread. A burst of calls wakes the loop once.
pub struct LoopHandle<S = ()> {
    pub(crate) group: Arc<Group>,
    pub(crate) index: usize,
    state: PhantomData<fn(S)>,
}

impl<S: 'static> LoopHandle<S> {
    pub(crate) fn new(group: Arc<Group>, index: usize) -> Self {
        Self { group, index, state: PhantomData }
    }

    pub(crate) fn all(group: &Arc<Group>) -> Vec<Self> {
        (0..group.serving).map(|index| Self::new(group.clone(), index)).collect()
    }

    /// Has `task` run on the loop, after the tasks posted before it. One that is accepted runs,
    /// also if the loop has not started yet or is about to stop.
    #[inline]
    pub fn post(
        &self,
        task: impl FnOnce(&mut LoopContext<S>) + Send + 'static,
    ) -> Result<(), SendError> {
        let task = |reactor: &mut Reactor, state: &mut dyn Any| {
            task(&mut LoopContext::new(reactor, state))
        };
        self.group.ports[self.index].post(task, self.group.settings.limits.tasks)
    }

    /// A handle to a connection on any loop of this server.
    pub fn connection(&self, id: ConnId) -> ConnHandle {
        ConnHandle { group: self.group.clone(), id }
    }

    /// See [`LoopContext::call`].
    pub fn call<H: Handler<S>>(
        &self,
        id: ConnId,
        callback: impl FnOnce(&mut H, &mut Context<H, S>) + Send + 'static,
    ) -> Result<(), SendError> {
        self.group.send(id, Content::Call(session::callback(callback)))
    }

    /// Publishes to the subscribers on all loops. It is refused while a loop is behind.
    pub fn publish(
        &self,
        topic: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), SendError> {
        self.group.publish(topic.as_ref(), payload.as_ref())
    }

    /// See [`Reactor::shutdown_server`].
    pub fn shutdown(&self) {
        self.group.advance(Phase::Draining);
    }

    /// See [`Reactor::stop_server`].
    pub fn stop(&self) {
        self.group.advance(Phase::Stopping);
    }
}

impl<S> Clone for LoopHandle<S> {
    fn clone(&self) -> Self {
        Self { group: self.group.clone(), index: self.index, state: PhantomData }
    }
}

impl<S> fmt::Debug for LoopHandle<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LoopHandle").field(&self.index).finish()
    }
}

/// Reaches a connection from any thread, wherever it moves. One thread's calls keep their order.
#[derive(Clone)]
pub struct ConnHandle {
    pub(crate) group: Arc<Group>,
    pub(crate) id: ConnId,
}

impl ConnHandle {
    /// The connection's id.
    pub fn id(&self) -> ConnId {
        self.id
    }

    /// Queues a message, which the connection's encoder frames.
    ///
    /// After [`SendError::Full`] the connection's handler gets `on_drain` or `on_close`.
    pub fn send(&self, payload: impl Into<Bytes>) -> Result<(), SendError> {
        self.group.send(self.id, Content::Message(payload.into()))
    }

    /// Queues bytes as they are, without a copy.
    pub fn write(&self, bytes: impl Into<Bytes>) -> Result<(), SendError> {
        self.group.send(self.id, Content::Raw(bytes.into()))
    }

    /// Closes after all that is queued. It does nothing if the connection has closed.
    pub fn close(&self) {
        _ = self.group.send(self.id, Content::Close);
    }

    /// Closes at once, dropping what is queued.
    pub fn abort(&self) {
        _ = self.group.send(self.id, Content::Abort);
    }

    /// Whether the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.group.directory.get(self.id).is_none()
    }
}

impl fmt::Debug for ConnHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConnHandle").field(&self.id).finish()
    }
}

/// A reply's place in a connection's output, from [`Context::ticket`].
///
/// Later output waits for it, and so does a close. Dropping it unanswered closes the connection
/// with [`CloseReason::Unanswered`], after the replies before it: a client that counts on their
/// order would take the next reply for this one. To say nothing on purpose, [`skip`](Self::skip) it.
#[must_use = "dropping a ticket closes its connection"]
pub struct Ticket<H, S = ()> {
    connection: ConnHandle,
    /// `None` once answered.
    serial: Option<u32>,
    types: PhantomData<fn(H, S)>,
}

impl<H, S> Ticket<H, S> {
    pub(crate) fn new(connection: ConnHandle, serial: u32) -> Self {
        Self { connection, serial: Some(serial), types: PhantomData }
    }

    /// Fills the place with a message, which the connection's encoder frames.
    pub fn reply(mut self, payload: impl Into<Bytes>) {
        self.answer(Answer::Message(payload.into()));
    }

    /// Leaves the place empty.
    pub fn skip(mut self) {
        self.answer(Answer::Nothing);
    }

    /// The connection, say to see whether anyone still waits.
    pub fn connection(&self) -> &ConnHandle {
        &self.connection
    }

    fn answer(&mut self, answer: Answer) {
        if let Some(serial) = self.serial.take() {
            self.connection.group.post(self.connection.id, Content::Answer(serial, answer));
        }
    }
}

impl<H: Handler<S>, S: 'static> Ticket<H, S> {
    /// Has `callback` run on the loop when the replies before it are written. What it writes fills the place.
    pub fn complete(mut self, callback: impl FnOnce(&mut H, &mut Context<H, S>) + Send + 'static) {
        self.answer(Answer::Call(session::callback(callback)));
    }
}

impl<H, S> Drop for Ticket<H, S> {
    fn drop(&mut self) {
        self.answer(Answer::Failed(CloseReason::Unanswered));
    }
}

impl<H, S> fmt::Debug for Ticket<H, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ticket").field(&self.connection.id).finish()
    }
}
