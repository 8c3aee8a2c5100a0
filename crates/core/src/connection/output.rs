//! From writes to the driver, under backpressure.

use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use spheromak_driver::{Outgoing, Sent};

use super::deadlines::{DEADLOCK_TIMEOUT, Deadline};
use super::{Connections, Flags};
use crate::codec::Message;
use crate::session::{Notice, Scope};
use crate::{CloseReason, Reactor, SendError};

/// With none of these, a write is a plain append.
const SPECIAL: Flags = Flags::ORDERED.union(Flags::FINISHING).union(Flags::SUBSCRIBED);
/// With one of these, it takes no output from elsewhere.
const NO_FOREIGN: Flags = Flags::FINISHING.union(Flags::OWES_CLOSE);

/// From this size on, a copy into the queue costs a share of the system call that shows.
pub(super) const DIRECT_BYTES: usize = 4096;

type SentCallback = Box<dyn FnOnce(Scope<'_>, io::Result<()>) + Send>;

/// Callbacks that wait for a point in the output to be sent.
#[derive(Default)]
pub(crate) struct Marks {
    waiting: VecDeque<(u32, SentCallback)>,
    passed: VecDeque<u32>,
    /// Those whose point will never be sent.
    failed: Vec<SentCallback>,
}

impl Marks {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.failed.is_empty()
    }

    pub(super) fn is_awaited(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl Reactor {
    /// Lets `write` append to the connection's output, on its own behalf.
    #[inline(always)]
    pub(super) fn write<T>(&mut self, slot: u32, write: impl FnOnce(&mut Outgoing) -> T) -> T {
        let connection = &mut self.connections[slot];
        if connection.flags & (SPECIAL | Flags::SCHEDULED) == Flags::SCHEDULED
            && let Some(output) = &mut connection.output
        {
            let result = write(output);
            if output.len() + connection.in_flight as usize > self.limits.high_water_bytes {
                self.check_high_water(slot, true);
            }
            return result;
        }
        let result = write(self.begin_own_write(slot));
        self.end_write(slot, true);
        result
    }

    /// Sends a large reply, behind what is queued, without copying it. Returns what is left to queue.
    /// It does so once a request, and for a middling reply only if that ends the batch anyway.
    pub(super) fn send_directly<'a>(&mut self, slot: u32, bytes: &'a [u8]) -> &'a [u8] {
        let Connections { request_bytes, is_last_request, has_sent_directly, .. } =
            self.connections;
        let is_worth_it = request_bytes > 0
            && !has_sent_directly
            && (is_last_request || bytes.len() >= 16 * DIRECT_BYTES);
        let connection = &self.connections[slot];
        let is_free =
            connection.in_flight == 0 && !self.has(slot, SPECIAL | Flags::NO_IO | Flags::FILTERED);
        let head = connection.output.as_ref().map_or(Some(&[][..]), |output| output.contiguous());
        let Some(head) = head.filter(|_| is_worth_it && is_free) else { return bytes };
        let (queued, result) = (head.len(), self.driver.send_now(slot, head, bytes));
        self.connections.has_sent_directly = true;
        let Ok(count @ 1..) = result.map_err(|error| self.fail(slot, error)) else { return bytes };
        if let Some(output) = &mut self.connections[slot].output {
            output.advance(count.min(queued));
        }
        self.counters().writes.add(1);
        self.note_sent(slot, count);
        if self.has(slot, Flags::STAMPED) {
            self.stamp_write(slot);
        }
        if self.has(slot, Flags::FULL) {
            self.touch(slot);
        }
        &bytes[count.saturating_sub(queued)..]
    }

    #[inline]
    pub(super) fn note_sent(&mut self, slot: u32, count: usize) {
        if count > 0 {
            let connection = &mut self.connections[slot];
            (connection.idle_sweeps, connection.stalled_sweeps) = (0, 0);
            self.counters().sent_bytes.add(count);
        }
    }

    fn begin_own_write(&mut self, slot: u32) -> &mut Outgoing {
        self.deliver_own_publications(slot);
        self.begin_write(slot)
    }

    /// What this loop published before goes ahead of what it sends now.
    pub(super) fn deliver_own_publications(&mut self, slot: u32) {
        if self.outbox.published_bytes > 0 && self.has(slot, Flags::SUBSCRIBED) {
            self.exchange_mail();
        }
    }

    #[inline]
    pub(super) fn begin_write(&mut self, slot: u32) -> &mut Outgoing {
        if self.has(slot, Flags::ORDERED | Flags::FINISHING) {
            self.connections.length_before = self.special_queue(slot).len();
            return self.special_queue(slot);
        }
        self.output(slot)
    }

    #[inline]
    pub(super) fn end_write(&mut self, slot: u32, is_own: bool) {
        if self.has(slot, Flags::ORDERED | Flags::FINISHING) {
            if !self.takes_output(slot) {
                return self.connections.void.reset(0);
            }
            let written =
                self.special_queue(slot).len().saturating_sub(self.connections.length_before);
            self.extra(slot).replies.count_written(written);
        }
        self.wrote(slot, is_own);
    }

    #[inline]
    fn wrote(&mut self, slot: u32, is_own: bool) {
        self.schedule(slot);
        if self.connections[slot].queued() > self.limits.high_water_bytes {
            self.check_high_water(slot, is_own);
        }
    }

    fn special_queue(&mut self, slot: u32) -> &mut Outgoing {
        if self.takes_output(slot) { self.reply_queue(slot) } else { &mut self.connections.void }
    }

    fn takes_output(&self, slot: u32) -> bool {
        let is_answering = || {
            self.connections[slot].extra.as_ref().is_some_and(|extra| extra.replies.is_answering())
        };
        !self.has(slot, Flags::FINISHING) || (!self.has(slot, Flags::SEALED) && is_answering())
    }

    /// The output that goes to the driver next.
    #[inline]
    pub(super) fn output(&mut self, slot: u32) -> &mut Outgoing {
        if self.connections[slot].output.is_none() {
            self.connections[slot].output = Some(self.connections.outputs.take());
        }
        self.connections[slot].output.get_or_insert_default()
    }

    #[cold]
    fn check_high_water(&mut self, slot: u32, is_own: bool) {
        if !self.has(slot, Flags::FULL) {
            self.promise_drain(slot);
        }
        if is_own
            && !self.has(slot, Flags::HELD_OUTPUT)
            && self.connections[slot].queued() > self.pause_mark(slot)
        {
            self.set(slot, Flags::HELD_OUTPUT);
            self.touch(slot);
            if self.has(slot, Flags::READS_AHEAD) && !self.has(slot, Flags::OPENING) {
                self.set_deadline(slot, Deadline::Deadlock(usize::MAX), DEADLOCK_TIMEOUT / 8);
            }
        }
    }

    fn pause_mark(&self, slot: u32) -> usize {
        let has_room =
            self.counters().queued_bytes.get() < self.limits.loop_read_ahead_bytes as u64;
        let read_ahead = match &self.connections[slot].extra {
            _ if !has_room => 0,
            Some(extra) if extra.read_ahead_bytes > 0 => extra.read_ahead_bytes,
            _ if self.has(slot, Flags::READS_AHEAD) => self.limits.read_ahead_bytes,
            _ => 0,
        };
        read_ahead.max(self.limits.high_water_bytes)
    }

    pub(crate) fn promise_drain(&mut self, slot: u32) {
        self.set(slot, Flags::FULL);
        self.touch(slot);
    }

    pub(super) fn report_drain(&mut self, state: &mut dyn Any, slot: u32) {
        if !self.has(slot, Flags::FULL | Flags::HELD_OUTPUT) {
            return;
        }
        let queued = self.connections[slot].queued();
        if queued <= self.pause_mark(slot) / 2 {
            self.clear(slot, Flags::HELD_OUTPUT);
        }
        let is_drained = queued <= self.limits.high_water_bytes / 2;
        if let Some(entry) = self.group.directory.get(self.connections[slot].id) {
            let backlog = entry.backlog.load(Relaxed) as usize;
            entry.backlog.store(if is_drained { 0 } else { backlog.min(queued) as u32 }, Relaxed);
            if is_drained {
                entry.drain_asked.store(false, Relaxed);
            }
        }
        if is_drained && self.clear(slot, Flags::FULL) && !self.has(slot, Flags::FINISHING) {
            self.unpark_messages(slot);
            self.notify(state, slot, Notice::Drain);
        }
    }

    /// Writes on behalf of another connection, a thread or a topic.
    #[inline]
    pub(crate) fn take_foreign(&mut self, slot: u32, write: impl FnOnce(&mut Outgoing)) {
        let before = self.has(slot, Flags::FULL).then(|| self.connections[slot].queued());
        if !self.has(slot, NO_FOREIGN.union(Flags::ORDERED)) {
            write(self.output(slot));
        } else if !self.has(slot, NO_FOREIGN) {
            self.write_behind_replies(slot, write);
        }
        self.wrote(slot, false);
        if let Some(before) = before
            && let Some(entry) = self.group.directory.get(self.connections[slot].id)
        {
            let backlog = entry.backlog.load(Relaxed) as usize
                + self.connections[slot].queued().saturating_sub(before);
            entry.backlog.store(saturated(backlog), Relaxed);
        }
    }

    pub(crate) fn take_message(&mut self, slot: u32, payload: &[u8]) {
        let encoder = self.connections[slot].encoder;
        let mut result = Ok(());
        let take = |reactor: &mut Self| {
            reactor.take_foreign(slot, |output| result = encode(encoder, 0, payload, output))
        };
        match (self.guard("an encoder", take), result) {
            (None, _) => self.close(slot, CloseReason::Panicked),
            (_, Err(error)) => self.close(slot, CloseReason::Error(error)),
            _ => {}
        }
    }

    pub(crate) fn send_to_neighbour(&mut self, slot: u32, payload: &[u8]) -> Result<(), SendError> {
        self.deliver_own_publications(slot);
        if self.has(slot, NO_FOREIGN) {
            return Err(SendError::Gone);
        }
        if self.has(slot, Flags::FULL) && self.is_over_backlog(slot) {
            return Err(SendError::Full);
        }
        self.take_message(slot, payload);
        Ok(())
    }

    pub(crate) fn is_over_backlog(&self, slot: u32) -> bool {
        let entry = self.group.directory.get(self.connections[slot].id);
        entry.is_some_and(|entry| {
            entry.backlog.load(Relaxed) >= saturated(self.limits.backlog_bytes)
        })
    }

    /// Gives the driver what is queued, unless it still has a batch.
    #[inline]
    pub(super) fn flush(&mut self, slot: u32) {
        let connection = &mut self.connections[slot];
        if connection.in_flight == 0 && !connection.flags.intersects(Flags::NO_IO | Flags::SHUT) {
            let batch = if connection.flags.contains(Flags::FILTERED) {
                self.filter_output(slot)
            } else {
                connection.output.take()
            };
            match batch {
                Some(batch) if batch.is_empty() => self.take_back(slot, batch),
                Some(batch) => self.send(slot, batch),
                None => {}
            }
        }
        self.recount(slot);
    }

    #[inline]
    fn send(&mut self, slot: u32, batch: Box<Outgoing>) {
        self.connections[slot].in_flight = saturated(batch.len());
        self.counters().writes.add(1);
        match self.driver.send(slot, batch) {
            Some(sent) => self.sent(slot, sent),
            None => self.start_stall_sweep(),
        }
    }

    #[inline]
    pub(crate) fn sent(&mut self, slot: u32, Sent { batch, result }: Sent) {
        self.connections[slot].in_flight = 0;
        self.note_sent(slot, *result.as_ref().unwrap_or(&0));
        self.take_back(slot, batch);
        if self.has(slot, Flags::STAMPED) {
            self.stamp_write(slot);
        }
        if let Err(error) = result {
            self.fail(slot, error);
        }
        if self.has(slot, Flags::FULL | Flags::FINISHING | Flags::INPUT_DONE) {
            self.touch(slot);
        } else if self.connections[slot].output.is_some() || self.filter_is_behind(slot) {
            self.schedule(slot);
        }
        self.recount(slot);
    }

    /// Puts what is left of a batch back in front of the queue.
    #[inline]
    pub(super) fn take_back(&mut self, slot: u32, mut batch: Box<Outgoing>) {
        if !batch.passed().is_empty() && !self.has(slot, Flags::ENDED) {
            self.attend(slot).marks.passed.extend(batch.passed().drain(..));
        }
        if batch.is_empty() || self.has(slot, Flags::SHUT) {
            self.connections.outputs.give_back(batch);
        } else if self.has(slot, Flags::FILTERED) {
            self.keep_wire(slot, batch);
        } else if let Some(mut later) = self.connections[slot].output.replace(batch) {
            self.output(slot).append(&mut later);
            self.connections.outputs.give_back(later);
        }
    }

    /// Brings the loop's count of queued bytes up to date.
    #[inline]
    pub(super) fn recount(&mut self, slot: u32) {
        let queued = saturated(self.connections[slot].queued());
        self.count_as(slot, queued);
    }

    #[inline]
    pub(super) fn count_as(&mut self, slot: u32, queued: u32) {
        let before = std::mem::replace(&mut self.connections[slot].counted, queued);
        if before != queued {
            let total = &self.counters().queued_bytes;
            total.set(total.get() + u64::from(queued) - u64::from(before));
        }
    }

    pub(crate) fn when_sent(&mut self, slot: u32, callback: SentCallback) {
        if !self.takes_output(slot) {
            return self.attend(slot).marks.failed.push(callback);
        }
        let mark = self.next_serial();
        self.extra(slot).marks.waiting.push_back((mark, callback));
        self.write(slot, |output| output.push_mark(mark));
    }

    pub(super) fn report_sent(&mut self, state: &mut dyn Any, slot: u32) {
        while let Some(extra) = &mut self.connections[slot].extra
            && let Some(mark) = extra.marks.passed.pop_front()
        {
            let waiting = &mut extra.marks.waiting;
            if let Some((_, callback)) =
                waiting.iter().position(|entry| entry.0 == mark).and_then(|at| waiting.remove(at))
            {
                self.call(state, slot, |scope| callback(scope, Ok(())));
            }
        }
    }

    /// Tells the callbacks that are left that their output was not sent.
    pub(super) fn report_unsent(&mut self, state: &mut dyn Any, slot: u32, reason: &CloseReason) {
        self.report_sent(state, slot);
        let Some(extra) = &mut self.connections[slot].extra else {
            return;
        };
        let Marks { waiting, failed, .. } = std::mem::take(&mut extra.marks);
        for callback in waiting.into_iter().map(|entry| entry.1).chain(failed) {
            let kind = if let CloseReason::Io(error) = reason {
                error.kind()
            } else {
                io::ErrorKind::BrokenPipe
            };
            self.call(state, slot, |scope| {
                callback(scope, Err(io::Error::new(kind, reason.to_string())))
            });
        }
    }
}

/// Leaves no half of a message behind if the encoder refuses it.
#[inline]
pub(super) fn encode(
    encoder: crate::codec::Encoder,
    kind: u8,
    payload: &[u8],
    output: &mut Outgoing,
) -> crate::Result<()> {
    let buffer = output.buffer();
    let length = buffer.len();
    // Built here, since copying a message that was just written stalls the processor.
    encoder(Message { topic: None, kind, payload }, buffer).inspect_err(|_| buffer.truncate(length))
}

#[inline]
fn saturated(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
