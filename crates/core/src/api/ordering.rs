//! Where messages from elsewhere and control frames may join a connection's own output.

use super::Connection;
use crate::codec::Message;
use crate::connection::Written;

impl Connection<'_> {
    /// Begins a message that is written over several callbacks, such as a fragmented one. Messages
    /// from elsewhere and control frames wait until [`end_message`](Self::end_message).
    ///
    /// It is not needed within one callback, or where bytes that are [written](Self::write) are
    /// followed by a job or a ticket for the rest.
    ///
    /// ```
    /// use std::time::Duration;
    /// use spheromak::{Context, Handler};
    ///
    /// fn think<H: Handler>(cx: &mut Context<H>) {
    ///     cx.begin_message();
    ///     cx.write("thinking...");
    ///     cx.after(Duration::from_secs(1), |_, cx| {
    ///         cx.write(" done\n");
    ///         cx.end_message();
    ///     });
    /// }
    /// ```
    pub fn begin_message(&mut self) {
        let written = self.written;
        self.for_writing().begin_message(written);
    }

    /// Says that what has been written so far is whole, so messages from elsewhere may follow it.
    ///
    /// It ends a [begun message](Self::begin_message), and what has waited for that follows at once.
    ///
    /// Call it also between a whole message that was [written as bytes](Self::write) and a job or a
    /// ticket for the same request. Otherwise the reply counts as the rest of that message, and
    /// messages from elsewhere wait for it.
    pub fn end_message(&mut self) {
        self.written = Written::Whole;
        self.for_writing().end_message();
    }

    /// Has others treat this connection as still opening, until its handler has
    /// [switched](crate::Context::switch) and the next one has had `on_open`.
    ///
    /// Messages and calls wait until then, and so does a close that was sent behind them. So give the
    /// handshake a deadline.
    pub fn begin_handshake(&mut self) {
        self.stored_mut().begin_handshake();
    }

    /// Queues a control frame, such as a ping, as it is. It passes owed replies and what waits behind
    /// them, but never enters a message that is half written.
    ///
    /// It can pause the input, as other writes do, only if it answers a frame.
    pub fn write_control(&mut self, frame: impl AsRef<[u8]>) {
        let (written, has_request) = (self.written, self.has_request());
        let mut connection = self.for_writing();
        connection.write_control(frame.as_ref(), written);
        if has_request {
            connection.check_own_output();
        }
    }

    /// Like [`write_control`](Self::write_control), for a message of some [kind](Self::send_as) that
    /// the connection's encoder frames. If that refuses it, the connection closes.
    pub fn send_control(&mut self, kind: u8, payload: impl AsRef<[u8]>) {
        let (encoder, mut frame) = (self.stored().foreign_encoder(), Vec::new());
        match encoder(Message { topic: None, kind, payload: payload.as_ref() }, &mut frame) {
            Ok(()) => self.write_control(frame),
            Err(error) => self.close_with(error),
        }
    }

    /// A job, a ticket or a switch is about to take a place in the output.
    pub(super) fn prepare_place(&mut self) {
        let written = self.written;
        self.for_writing().prepare_place(written);
        self.written = Written::Place;
    }
}
