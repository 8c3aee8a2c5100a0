//! Receives and sends on the ring.

use std::io;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use io_uring::{cqueue, opcode, squeue, types::Fd};

use super::ring::{Completion, Op};
use super::{Uring, buffers};
use crate::driver::RECEIVE_BYTES;
use crate::transmit::{SEND_BYTES, transmit};
use crate::{Event, Outgoing, Ready, Sent, Stream, socket};

/// Larger batches are sent directly: the call then costs little beside the copy, and the
/// buffer is free again while it is still in cache.
const DIRECT_BYTES: usize = 2048;
/// The kernel cannot wait for room on a socket whose peer has half-closed, and would block a thread
/// in each such send. So a send fails instead, and the driver waits.
const SEND_FLAGS: i32 = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;

bitflags::bitflags! {
    #[derive(Clone, Copy, Default)]
    struct State: u16 {
        const UNIX = 1;
        const READING = 1 << 1;
        const ENDED = 1 << 2;
        /// Its last receive filled the buffer.
        const BULK = 1 << 3;
        /// It is among the starved, or in the rota.
        const WAITING = 1 << 4;
        const RELEASING = 1 << 5;
        // The requests that the kernel holds.
        const RECEIVE = 1 << 6;
        const SEND = 1 << 7;
        const WRITABLE = 1 << 8;
        const RECEIVE_CANCELLED = 1 << 9;
        /// The kernel has refused to send for it without a copy.
        const COPIES = 1 << 15;
        const SPLICING = 1 << 14;
        /// The request that RECEIVE stands for only waits for input.
        const POLLING = 1 << 13;
    }
}

/// The socket and the batch stay here for as long as the kernel holds a request on them.
#[derive(Default)]
pub(super) struct Slot {
    socket: Option<OwnedFd>,
    state: State,
    batch: Option<Box<Outgoing>>,
}

impl Slot {
    pub(super) fn new(stream: Stream) -> Self {
        let (socket, is_unix) = stream.into_parts();
        let state = if is_unix { State::UNIX } else { State::empty() };
        Self { socket: Some(socket), state, batch: None }
    }

    pub(super) fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    fn fd(&self) -> Fd {
        Fd(self.socket().expect("a free slot was used").as_raw_fd())
    }
}

const GROWTH_BYTES: usize = 1024 * 1024;

impl Uring {
    pub(super) fn switch_reading(&mut self, slot: u32, reading: bool) {
        self.streams[slot as usize].state.set(State::READING, reading);
        if reading { self.receive(slot) } else { self.cancel_receive(slot) }
    }

    pub(super) fn switch_splicing(&mut self, slot: u32, splicing: bool) {
        let state = &mut self.streams[slot as usize].state;
        state.set(State::SPLICING, splicing);
        if splicing && !state.contains(State::POLLING) {
            self.cancel_receive(slot);
        }
    }

    fn polled(&mut self, slot: u32, completion: &Completion) -> Option<Event> {
        let state = &mut self.streams[slot as usize].state;
        state.remove(State::RECEIVE | State::RECEIVE_CANCELLED | State::POLLING);
        if completion.result < 0 {
            state.remove(State::SPLICING);
        }
        let is_wanted = state.contains(State::SPLICING) && !state.contains(State::RELEASING);
        self.receive(slot);
        self.finish_release(slot);
        is_wanted.then_some(Event::Readable(slot))
    }

    /// Starts a receive, if one is wanted and none is under way.
    fn receive(&mut self, slot: u32) {
        let stream = &mut self.streams[slot as usize];
        let held = State::RECEIVE | State::ENDED | State::WAITING | State::RELEASING;
        if stream.state.intersection(held | State::READING).bits() != State::READING.bits() {
            return;
        }
        let entry = if stream.state.contains(State::SPLICING) {
            stream.state.insert(State::POLLING);
            opcode::PollAdd::new(stream.fd(), libc::POLLIN as u32).build()
        } else if stream.state.intersects(State::BULK | State::UNIX) {
            // Multishot lets a bulk sender take the whole pool in one turn, and has missed EOF on Unix sockets.
            opcode::Recv::new(stream.fd(), std::ptr::null_mut(), RECEIVE_BYTES as u32)
                .buf_group(buffers::GROUP)
                .build()
                .flags(squeue::Flags::BUFFER_SELECT)
        } else {
            opcode::RecvMulti::new(stream.fd(), buffers::GROUP).build()
        };
        stream.state.insert(State::RECEIVE);
        // SAFETY: the socket stays in its slot while RECEIVE is set, and the pool outlives all requests.
        unsafe { self.ring.push(Op::Receive, slot.into(), entry) };
    }

    fn cancel_receive(&mut self, slot: u32) {
        let state = &mut self.streams[slot as usize].state;
        if state.contains(State::RECEIVE) && !state.contains(State::RECEIVE_CANCELLED) {
            state.insert(State::RECEIVE_CANCELLED);
            self.ring.cancel(Op::Receive, slot.into());
        }
    }

    #[inline]
    pub(super) fn received(&mut self, completion: &Completion) -> Option<Event> {
        let slot = completion.key as u32;
        let length = completion.result.max(0) as usize;
        // SAFETY: the kernel reports having written `length` bytes to that buffer.
        let input = cqueue::buffer_select(completion.flags)
            .map(|id| unsafe { self.buffers.lend(id, length) });
        let is_bulk = length == RECEIVE_BYTES;
        if !completion.is_last() && !is_bulk {
            return input.map(|input| Event::Received(slot, input));
        }
        let state = &mut self.streams[slot as usize].state;
        if state.contains(State::POLLING) {
            return self.polled(slot, completion);
        }
        if length > 0 {
            state.set(State::BULK, is_bulk);
        }
        let event = match (input, -completion.result) {
            (Some(input), ..0) => Some(Event::Received(slot, input)),
            (unused, error) => {
                unused.into_iter().for_each(|input| self.buffers.give_back(input));
                match error {
                    libc::ECANCELED | libc::EINTR | libc::EAGAIN => None,
                    libc::ENOBUFS => {
                        state.insert(State::WAITING);
                        self.starved.push_back(slot);
                        None
                    }
                    _ => {
                        state.insert(State::ENDED);
                        Some(Event::Ended(
                            slot,
                            if error == 0 { Ok(()) } else { Err(completion.error()) },
                        ))
                    }
                }
            }
        };
        if completion.is_last() {
            state.remove(State::RECEIVE | State::RECEIVE_CANCELLED);
            if is_bulk {
                state.insert(State::WAITING);
                self.rota.push(slot);
            }
            self.receive(slot);
            self.finish_release(slot);
        } else {
            self.cancel_receive(slot);
        }
        event
    }

    /// Every buffer is back by now, so as many streams as there are buffers may try again.
    pub(super) fn feed_starved(&mut self) {
        // If large reads emptied the pool, the turn was long enough, and more would only leave the cache.
        if self.received_bytes < GROWTH_BYTES {
            self.buffers.grow();
        }
        for _ in 0..self.buffers.len() {
            let Some(slot) = self.starved.pop_front() else {
                break;
            };
            self.end_waiting(slot);
        }
    }

    #[inline]
    pub(super) fn wake_rested(&mut self) {
        let completions = mem::take(&mut self.completions);
        if !self.rota.is_empty() {
            let mut rota = mem::take(&mut self.rota);
            rota.next_turn(completions).for_each(|slot| self.end_waiting(slot));
            self.rota = rota;
        }
    }

    fn end_waiting(&mut self, slot: u32) {
        self.streams[slot as usize].state.remove(State::WAITING);
        self.receive(slot);
    }

    #[inline]
    pub(super) fn write(&mut self, slot: u32, mut batch: Box<Outgoing>) -> Option<Sent> {
        let stream = &mut self.streams[slot as usize];
        assert!(
            !stream.state.intersects(State::SEND | State::WRITABLE),
            "a slot has one batch out at most"
        );
        if let Some(least) = self.loans.least_bytes
            && !stream.state.intersects(State::UNIX | State::COPIES)
            && let Some(front) = batch.share_front(least, SEND_BYTES)
        {
            let send = opcode::SendZc::new(stream.fd(), front.as_ptr(), front.len() as u32);
            let key = self.loans.lend(slot, front);
            stream.batch = Some(batch);
            stream.state.insert(State::SEND);
            // SAFETY: the socket stays in its slot while SEND is set, and the bytes are lent until the
            // last completion.
            unsafe { self.ring.push(Op::Send, key, send.flags(SEND_FLAGS).build()) };
            return None;
        }
        let socket = stream.socket().expect("a batch was sent on a free slot");
        if self.direct_sends > 0 {
            self.direct_sends -= 1;
        } else if let Some(bytes) = batch.contiguous().filter(|bytes| bytes.len() <= DIRECT_BYTES) {
            let send = opcode::Send::new(stream.fd(), bytes.as_ptr(), bytes.len() as u32);
            stream.batch = Some(batch);
            stream.state.insert(State::SEND);
            // SAFETY: the socket and the batch stay in the slot, untouched, while SEND is set. Moving
            // the batch there has not moved its bytes.
            unsafe { self.ring.push(Op::Send, slot.into(), send.flags(SEND_FLAGS).build()) };
            return None;
        }
        match transmit(socket, &mut batch) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                stream.batch = Some(batch);
                self.await_writable(slot);
                None
            }
            result => Some(Sent { batch, result }),
        }
    }

    pub(super) fn await_writable(&mut self, slot: u32) {
        self.poll_writable(slot, false);
    }

    fn poll_writable(&mut self, slot: u32, on_edges: bool) {
        let stream = &mut self.streams[slot as usize];
        let poll = opcode::PollAdd::new(stream.fd(), libc::POLLOUT as u32).multi(on_edges);
        stream.state.insert(State::WRITABLE);
        // SAFETY: the socket stays in its slot while WRITABLE is set.
        unsafe { self.ring.push(Op::Writable, slot.into(), poll.build()) };
    }

    /// Every poll on the ring reports a peer's half-close. That lasts, so only a poll for edges can
    /// wait beyond it, and that one has to be cancelled once there is room.
    pub(super) fn writable(&mut self, completion: &Completion) -> Option<Event> {
        let slot = completion.key as u32;
        let is_over = completion.result < 0
            || !Ready::from_poll(completion.result as i16).is_empty()
            || self.streams[slot as usize].state.contains(State::RELEASING);
        match (is_over, completion.is_last()) {
            (true, true) => return self.sent(completion),
            (true, false) => self.ring.cancel(Op::Writable, slot.into()),
            (false, true) => self.poll_writable(slot, true),
            (false, false) => {}
        }
        None
    }

    #[inline]
    pub(super) fn sent(&mut self, completion: &Completion) -> Option<Event> {
        let slot = completion.key as u32;
        let stream = &mut self.streams[slot as usize];
        stream.state.remove(State::SEND | State::WRITABLE);
        let is_releasing = stream.state.contains(State::RELEASING);
        let result = match -completion.result {
            ..=0 if completion.op == Op::Send => Ok(completion.result as usize),
            ..=0 | libc::ECANCELED | libc::EINTR | libc::EAGAIN => Ok(0),
            _ => Err(completion.error()),
        };
        let event = match (stream.batch.take(), result) {
            (None, _) if is_releasing => None,
            (None, result) => {
                Some(Event::Connected(slot, result.and(socket::connect_result(stream.socket()?))))
            }
            (Some(batch), Ok(0)) if !is_releasing => {
                return self.write_again(slot, batch, completion);
            }
            (Some(mut batch), result) => {
                batch.advance(*result.as_ref().unwrap_or(&0));
                Some(Event::Sent(slot, Sent { batch, result }))
            }
        };
        self.finish_release(slot);
        event
    }

    pub(super) fn sent_without_copy(&mut self, mut completion: Completion) -> Option<Event> {
        if !self.loans.complete(&completion) {
            return None;
        }
        // The limit on locked memory is reached, or this socket can only copy.
        if matches!(-completion.result, libc::ENOMEM | libc::ENOBUFS | libc::EOPNOTSUPP) {
            self.streams[completion.key as u32 as usize].state.insert(State::COPIES);
            completion.result = 0;
        }
        self.sent(&completion)
    }

    fn write_again(
        &mut self,
        slot: u32,
        batch: Box<Outgoing>,
        completion: &Completion,
    ) -> Option<Event> {
        if completion.result == -libc::EAGAIN {
            self.streams[slot as usize].batch = Some(batch);
            self.await_writable(slot);
            return None;
        }
        self.write(slot, batch).map(|sent| Event::Sent(slot, sent))
    }

    /// Closing cancels nothing, so the socket is given up only after its last completion.
    pub(super) fn release_stream(&mut self, slot: u32) {
        self.cancel_receive(slot);
        let state = &mut self.streams[slot as usize].state;
        state.insert(State::RELEASING);
        if state.contains(State::SEND) {
            self.ring.cancel(Op::Send, self.loans.key(slot));
        }
        if state.contains(State::WRITABLE) {
            self.ring.cancel(Op::Writable, slot.into());
        }
        self.finish_release(slot);
    }

    #[inline]
    fn finish_release(&mut self, slot: u32) {
        let stream = &mut self.streams[slot as usize];
        if stream.state.contains(State::RELEASING)
            && !stream.state.intersects(State::RECEIVE | State::SEND | State::WRITABLE)
            && let Slot { socket: Some(socket), state, .. } = mem::take(stream)
        {
            let stream = Stream::from_parts(socket, state.contains(State::UNIX));
            self.deferred.push_back(Event::Released(slot, stream));
        }
    }
}
