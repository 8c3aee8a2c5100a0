//! Closures that wait to run with a connection's handler.

use std::any::Any;
use std::io;

use super::Session;
use crate::api::{Connection, Context};

/// Everything that a connection's callback is given, with the types erased.
pub(crate) struct Scope<'a> {
    pub(crate) session: &'a mut dyn Session,
    pub(crate) connection: Connection<'a>,
    /// The loop's state.
    pub(crate) state: &'a mut dyn Any,
}

impl Scope<'_> {
    /// Runs `callback`, unless the connection has a handler of another type by now.
    #[inline]
    pub(crate) fn typed<H: 'static, S: 'static>(
        self,
        callback: impl FnOnce(&mut H, &mut Context<H, S>),
    ) {
        if let Some(handler) = self.session.handler().downcast_mut() {
            callback(handler, &mut Context::new(self.connection, self.state));
        }
    }
}

/// Is told whether the output before it has reached the kernel.
pub(crate) type SentCallback = Box<dyn FnOnce(Scope<'_>, io::Result<()>) + Send>;

/// A closure that runs once, with the work that must precede it in the same allocation.
pub(crate) trait Callback: Send {
    /// Runs on the pool.
    fn work(&mut self) {}
    /// Runs on the loop.
    fn finish(self: Box<Self>, scope: Scope<'_>);
}

/// The closure of a connection's timer.
pub(crate) trait TimerCallback: Send {
    /// The closure gives itself back if it can run again.
    fn call(self: Box<Self>, scope: Scope<'_>) -> Option<Box<dyn TimerCallback>>;
}

struct Once<F>(F);

impl<F: FnOnce(Scope<'_>) + Send> Callback for Once<F> {
    fn finish(self: Box<Self>, scope: Scope<'_>) {
        self.0(scope);
    }
}

impl<F: FnOnce(Scope<'_>) + Send> TimerCallback for Once<F> {
    fn call(self: Box<Self>, scope: Scope<'_>) -> Option<Box<dyn TimerCallback>> {
        self.0(scope);
        None
    }
}

struct Repeated<F>(F);

impl<F: FnMut(Scope<'_>) + Send + 'static> TimerCallback for Repeated<F> {
    fn call(mut self: Box<Self>, scope: Scope<'_>) -> Option<Box<dyn TimerCallback>> {
        self.0(scope);
        Some(self)
    }
}

struct Offloaded<J, T, F> {
    job: Option<J>,
    result: Option<T>,
    done: F,
}

impl<J: FnOnce() -> T + Send, T: Send, F: FnOnce(Scope<'_>, T) + Send> Callback
    for Offloaded<J, T, F>
{
    fn work(&mut self) {
        self.result = self.job.take().map(|job| job());
    }

    fn finish(self: Box<Self>, scope: Scope<'_>) {
        if let Some(result) = self.result {
            (self.done)(scope, result);
        }
    }
}

pub(crate) fn callback<H: 'static, S: 'static>(
    callback: impl FnOnce(&mut H, &mut Context<H, S>) + Send + 'static,
) -> Box<dyn Callback> {
    Box::new(Once(|scope: Scope<'_>| scope.typed(callback)))
}

pub(crate) fn offloaded<H: 'static, S: 'static, T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
    done: impl FnOnce(&mut H, &mut Context<H, S>, T) + Send + 'static,
) -> Box<dyn Callback> {
    let done = |scope: Scope<'_>, result| scope.typed(|handler, cx| done(handler, cx, result));
    Box::new(Offloaded { job: Some(job), result: None, done })
}

pub(crate) fn once(callback: impl FnOnce(Scope<'_>) + Send + 'static) -> Box<dyn TimerCallback> {
    Box::new(Once(callback))
}

pub(crate) fn repeated(callback: impl FnMut(Scope<'_>) + Send + 'static) -> Box<dyn TimerCallback> {
    Box::new(Repeated(callback))
}
