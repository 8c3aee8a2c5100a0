//! A handler boxed with its codec, so that one loop can hold handlers of any type.
//!
//! The decode loop is inside the box: a read costs one virtual call, and a message none.

use std::any::{Any, type_name};
use std::marker::PhantomData;
use std::time::Duration;

use crate::codec::{Codec, Decoded, Encoder};
use crate::{CloseReason, Connection, Context, Handler, Result};

pub(crate) enum Notice<'a> {
    Open,
    Drain,
    Eof,
    Shutdown,
    Moved,
    /// Has the codec write its last words.
    Farewell(&'a CloseReason),
    Close(&'a CloseReason),
    ConnectFailed(&'a CloseReason),
}

/// How far a session got with some input.
pub(crate) struct Fed {
    pub(crate) used: usize,
    /// The rest is too little, as opposed to not looked at.
    pub(crate) wants_more: bool,
    /// How long the message that is left unfinished may take.
    pub(crate) patience: Option<Duration>,
}

pub(crate) trait Session: Any + Send {
    /// Decodes and handles frames until the input ends or the connection takes no more.
    fn feed(
        &mut self,
        connection: Connection<'_>,
        state: &mut dyn Any,
        input: &mut [u8],
        is_last: bool,
    ) -> Result<Fed>;
    fn notify(&mut self, connection: Connection<'_>, state: &mut dyn Any, notice: Notice<'_>);
    fn handler(&mut self) -> &mut dyn Any;
    fn handler_name(&self) -> &'static str;
    fn is_mid_message(&self) -> bool;
    fn reads_ahead(&self) -> bool;
    fn encoder(&self) -> Encoder;
}

struct Typed<H: Handler<S>, S> {
    handler: H,
    codec: H::Codec,
    state: PhantomData<fn(S)>,
}

pub(crate) fn boxed<H: Handler<S>, S: 'static>(handler: H) -> Box<dyn Session> {
    let codec = handler.codec();
    boxed_with(handler, codec)
}

pub(crate) fn boxed_with<H: Handler<S>, S: 'static>(
    handler: H,
    codec: H::Codec,
) -> Box<dyn Session> {
    Box::new(Typed { codec, handler, state: PhantomData })
}

/// Gives the session back if its handler is of another type.
pub(crate) fn unboxed<H: Handler<S>, S: 'static>(
    mut session: Box<dyn Session>,
) -> Result<H, Box<dyn Session>> {
    if !session.handler().is::<H>() {
        return Err(session);
    }
    let typed = (session as Box<dyn Any>).downcast::<Typed<H, S>>();
    Ok(typed.expect("a loop has one type of state").handler)
}

impl<H: Handler<S>, S: 'static> Session for Typed<H, S> {
    fn feed(
        &mut self,
        connection: Connection<'_>,
        state: &mut dyn Any,
        input: &mut [u8],
        is_last: bool,
    ) -> Result<Fed> {
        let mut cx = Context::new(connection, state);
        let (mut used, mut wants_more, all) = (0, false, input.len());
        while used < all && cx.takes_frames() {
            let rest = &mut input[used..];
            used +=
                match if is_last { self.codec.decode_last(rest) } else { self.codec.decode(rest) }?
                {
                    Decoded::Frame(frame, length) => {
                        cx.note_request(length, used + length == all);
                        self.handler.on_message(&mut cx, frame)?;
                        length
                    }
                    Decoded::Skip(length) => length,
                    Decoded::Reply(reply, length) => {
                        cx.write(reply);
                        length
                    }
                    Decoded::End(_) => {
                        cx.end_input();
                        return Ok(Fed { used: all, wants_more: false, patience: None });
                    }
                    Decoded::Incomplete => {
                        wants_more = true;
                        break;
                    }
                };
        }
        let is_begun = wants_more || self.codec.is_mid_message();
        let patience = if is_begun { self.codec.patience() } else { None };
        Ok(Fed { used: used.min(all), wants_more, patience })
    }

    fn notify(&mut self, connection: Connection<'_>, state: &mut dyn Any, notice: Notice<'_>) {
        let cx = &mut Context::new(connection, state);
        match notice {
            Notice::Open => {
                self.codec.attach(cx);
                self.handler.on_open(cx);
            }
            Notice::Drain => self.handler.on_drain(cx),
            Notice::Eof => self.handler.on_eof(cx),
            Notice::Shutdown => self.handler.on_shutdown(cx),
            Notice::Moved => self.handler.on_moved(cx),
            Notice::Farewell(reason) => cx.write_last(|out| self.codec.farewell(reason, out)),
            Notice::Close(reason) => self.handler.on_close(cx, reason),
            Notice::ConnectFailed(reason) => {
                self.handler.on_connect_failed(&mut cx.event_loop(), reason)
            }
        }
    }

    fn handler(&mut self) -> &mut dyn Any {
        &mut self.handler
    }

    fn handler_name(&self) -> &'static str {
        type_name::<H>()
    }

    fn is_mid_message(&self) -> bool {
        self.codec.is_mid_message()
    }

    fn reads_ahead(&self) -> bool {
        H::Codec::READS_AHEAD
    }

    fn encoder(&self) -> Encoder {
        H::Codec::encode
    }
}

/// Everything that a callback is given, with the types erased.
pub(crate) struct Scope<'a> {
    pub(crate) session: &'a mut dyn Session,
    pub(crate) connection: Connection<'a>,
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

/// A closure for a connection's handler, with the work that must precede it in the same allocation.
pub(crate) trait Callback: Send {
    /// Runs on the pool.
    fn work(&mut self) {}
    /// Runs on the loop.
    fn finish(self: Box<Self>, scope: Scope<'_>);
}

struct Plain<F>(F);

impl<F: FnOnce(Scope<'_>) + Send> Callback for Plain<F> {
    fn finish(self: Box<Self>, scope: Scope<'_>) {
        self.0(scope);
    }
}

pub(crate) fn callback<H: 'static, S: 'static>(
    callback: impl FnOnce(&mut H, &mut Context<H, S>) + Send + 'static,
) -> Box<dyn Callback> {
    Box::new(Plain(|scope: Scope<'_>| scope.typed(callback)))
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

pub(crate) fn offloaded<H: 'static, S: 'static, T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
    done: impl FnOnce(&mut H, &mut Context<H, S>, T) + Send + 'static,
) -> Box<dyn Callback> {
    let done = |scope: Scope<'_>, result| scope.typed(|handler, cx| done(handler, cx, result));
    Box::new(Offloaded { job: Some(job), result: None, done })
}
