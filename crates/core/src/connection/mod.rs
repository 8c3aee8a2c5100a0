//! Connections, written once for every back end. Nothing here makes a system call of its own.

mod closing;
mod deadlines;
mod dial;
mod filtering;
mod input;
mod link;
mod migration;
mod output;
mod preamble;
mod redial;
mod replies;
mod service;
mod sweeps;
mod table;
mod tidying;

use std::fs::File;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use bytes::Bytes;

pub(crate) use deadlines::Action;
pub use dial::Target;
pub use link::LinkError;
pub(crate) use migration::Parcel;
pub use redial::{Backoff, Reconnecting};
pub(crate) use replies::Answer;
pub(crate) use table::{Connections, Flags};
use table::{Extra, Slot};

use crate::codec::{Codec, Encoder, Raw};
use crate::proxy_protocol::Header;
use crate::{CloseReason, ConnHandle, ConnId, Reactor};

/// One connection, as a callback sees it. It dereferences to its loop's [`Reactor`].
///
/// Writing never fails or blocks. It queues, and the loop sends a batch of replies with one write;
/// only a large reply may go to the kernel at once.
/// Memory stays bounded because input pauses while too much output is queued. Output that input does
/// not cause, such as a long stream, should stop at [`is_full`](Self::is_full) and go on in
/// `on_drain`. Writes after a close are dropped.
pub struct Connection<'a> {
    pub(crate) reactor: &'a mut Reactor,
    pub(crate) slot: u32,
}

impl Connection<'_> {
    /// Its id, which others can [`send_to`](Reactor::send_to).
    #[inline]
    pub fn id(&self) -> ConnId {
        self.reactor.connections[self.slot].id
    }

    /// A handle for other threads.
    pub fn handle(&self) -> ConnHandle {
        self.handle_for(self.id())
    }

    /// Queues a message, framed by the connection's encoder. If that refuses it, the connection closes.
    #[inline]
    pub fn send(&mut self, payload: impl AsRef<[u8]>) {
        self.send_as(0, payload);
    }

    /// Like [`send`](Self::send), for a protocol with several kinds of message, such as
    /// text and binary. What `kind` means is up to the encoder.
    #[inline(always)]
    pub fn send_as(&mut self, kind: u8, payload: impl AsRef<[u8]>) {
        let payload = payload.as_ref();
        let encoder = self.reactor.connections[self.slot].encoder;
        if payload.len() >= output::DIRECT_BYTES
            && std::ptr::fn_addr_eq(encoder, Raw::encode as Encoder)
        {
            return self.write(payload);
        }
        if let Err(error) =
            self.reactor.write(self.slot, |output| output::encode(encoder, kind, payload, output))
        {
            self.reactor.close_with(self.slot, error);
        }
    }

    /// Queues bytes as they are.
    #[inline]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let mut bytes = bytes.as_ref();
        if bytes.len() >= output::DIRECT_BYTES {
            bytes = self.reactor.send_directly(self.slot, bytes);
        }
        self.write_with(|out| out.extend_from_slice(bytes));
    }

    /// Lets `encode` append to the output buffer in place. Leave alone what is already in it.
    #[inline]
    pub fn write_with<T>(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.reactor.write(self.slot, |output| encode(output.buffer()))
    }

    /// Queues bytes as they are, by reference if they are many.
    pub fn write_shared(&mut self, bytes: &Bytes) {
        self.reactor.write(self.slot, |output| output.push_shared(bytes));
    }

    /// Queues a range of a file, which the kernel sends without a copy unless there is a filter.
    /// It counts as queued output. If the file turns out shorter, the connection closes with an error.
    pub fn send_file(&mut self, file: impl Into<Arc<File>>, range: Range<u64>) {
        self.reactor.write(self.slot, |output| output.push_file(file.into(), range));
    }

    /// The function that frames the messages sent to this connection.
    #[inline]
    pub fn encoder(&self) -> Encoder {
        self.reactor.connections[self.slot].encoder
    }

    /// Changes how the messages sent to this connection from now on are framed.
    pub fn set_encoder(&mut self, encoder: Encoder) {
        self.reactor.deliver_own_publications(self.slot);
        self.reactor.connections[self.slot].encoder = encoder;
    }

    /// Whether its output has gone over the [high-water mark](crate::Limits::high_water_bytes) and
    /// not yet back to half of it, in which case `on_drain` or `on_close` follows; or it is closing.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.reactor.has(self.slot, Flags::FULL | Flags::FINISHING)
    }

    /// The output that the kernel has not taken.
    pub fn queued_bytes(&self) -> usize {
        self.reactor.connections[self.slot].queued()
    }

    /// Lets input go on until `bytes` of output are queued, rather than pause at the high-water
    /// mark: for a peer that sends all of a long request before it reads. Zero undoes it.
    pub fn read_ahead(&mut self, bytes: usize) {
        self.reactor.attend(self.slot).read_ahead_bytes = bytes;
    }

    /// Delivers no frame and no EOF until [`resume`](Self::resume). The peer feels it through TCP.
    pub fn pause(&mut self) {
        self.reactor.set(self.slot, Flags::PAUSED);
        self.reactor.touch(self.slot);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&mut self) {
        if self.reactor.clear(self.slot, Flags::PAUSED) {
            self.reactor.touch(self.slot);
        }
    }

    /// Closes in order: owed replies and queued output are delivered first, and further input is
    /// discarded. `on_close` comes when the peer has closed too, or at a deadline.
    pub fn close(&mut self) {
        self.reactor.close(self.slot, self.reactor.orderly_reason(self.slot));
    }

    /// Like [`close`](Self::close), and `on_close` gets `error` as the reason.
    ///
    /// In the callback of a job or a ticket it also drops the replies to later requests, which the
    /// peer would take for this one.
    pub fn close_with(&mut self, error: impl Into<crate::Error>) {
        self.reactor.close_with(self.slot, error.into());
    }

    /// Closes once no request is partly received or partly answered.
    pub fn close_when_idle(&mut self) {
        self.reactor.set(self.slot, Flags::CLOSE_WHEN_IDLE);
        self.reactor.touch(self.slot);
    }

    /// Half-closes: the peer gets EOF behind what is queued, and input goes on until its own.
    pub fn shutdown_write(&mut self) {
        self.reactor.finish_output(self.slot);
    }

    /// Closes at once with a reset, dropping what is queued.
    pub fn abort(&mut self) {
        self.abort_with(CloseReason::Aborted);
    }

    /// Like [`abort`](Self::abort), and `on_close` gets `reason`.
    pub fn abort_with(&mut self, reason: CloseReason) {
        self.reactor.abort(self.slot, reason);
    }

    /// Whether it takes no more output: it is closing, half-closed by this side, or broken.
    pub fn is_closing(&self) -> bool {
        self.reactor.has(self.slot, Flags::FINISHING)
    }

    /// The peer's IP address and port; `None` on a Unix socket. With a
    /// [PROXY header](Self::proxy_header), those of the client behind the gateway.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        let told = self.proxy_header().and_then(Header::source);
        told.or_else(|| self.reactor.driver.peer_addr(self.slot))
    }

    /// This side's IP address and port; `None` on a Unix socket. With a
    /// [PROXY header](Self::proxy_header), those that the client connected to.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        let told = self.proxy_header().and_then(Header::destination);
        told.or_else(|| self.reactor.driver.local_addr(self.slot))
    }

    /// The socket, to get and set options on, say with `socket2::SockRef`. Do not read or write it.
    /// `None` in a simulation, and before a connect has begun.
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.reactor.driver.socket(self.slot)
    }

    #[inline]
    pub(crate) fn takes_frames(&self) -> bool {
        !self.reactor.has(self.slot, Flags::NO_FRAMES)
    }

    #[inline]
    pub(crate) fn note_request(&mut self, length: usize, is_last: bool) {
        self.reactor.connections.request_bytes = length;
        self.reactor.connections.is_last_request = is_last;
        self.reactor.connections.has_sent_directly = false;
    }

    pub(crate) fn end_input(&mut self) {
        self.reactor.set(self.slot, Flags::INPUT_DONE | Flags::CODEC_DONE);
        self.reactor.touch(self.slot);
    }

    /// Writes although the connection is closing.
    pub(crate) fn write_last(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        encode(self.reactor.output(self.slot).buffer());
    }
}

impl Deref for Connection<'_> {
    type Target = Reactor;

    #[inline]
    fn deref(&self) -> &Reactor {
        self.reactor
    }
}

impl DerefMut for Connection<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Reactor {
        self.reactor
    }
}
