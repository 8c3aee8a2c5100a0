//! From received bytes to frames.

use std::any::Any;
use std::io;
use std::mem;

use super::Flags;
use super::deadlines::Deadline;
use crate::buffer_pool::BUFFER_BYTES;
use crate::session::{Fed, Notice};
use crate::{CloseReason, Reactor};

/// Input that the codec has not used up. Only this is ever copied.
#[derive(Default)]
pub(crate) struct Unconsumed {
    bytes: Vec<u8>,
    start: usize,
}

impl Unconsumed {
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) fn rest(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Moves the rest to the front once that is at most half, which keeps the copying linear.
    fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start * 2 >= self.bytes.len() {
            self.bytes.drain(..mem::take(&mut self.start));
            self.bytes.shrink_to(BUFFER_BYTES.max(self.bytes.len() * 4));
        }
    }
}

impl Reactor {
    /// Handles input and flushes the replies, while both are in cache.
    #[inline]
    pub(crate) fn received(&mut self, state: &mut dyn Any, slot: u32, input: &mut [u8]) {
        self.counters().received_bytes.add(input.len());
        let connection = &mut self.connections[slot];
        connection.idle_sweeps = 0;
        // The service follows at once, so it needs no place in the list.
        connection.flags.insert(Flags::SCHEDULED);
        if connection.flags.contains(Flags::STAMPED) {
            self.stamp_read(slot);
        }
        if !self.has(slot, Flags::FILTERED | Flags::AWAITS_HEADER) {
            self.take_input(state, slot, input);
        } else if !self.has(slot, Flags::AWAITS_HEADER) {
            self.receive_filtered(state, slot, input);
        } else if !self.has(slot, Flags::DEAD) {
            self.receive_preamble(state, slot, input);
        }
        self.service(state, slot);
    }

    #[inline]
    pub(super) fn take_input(&mut self, state: &mut dyn Any, slot: u32, input: &mut [u8]) {
        if !self.has(slot, Flags::NO_FRAMES | Flags::BUFFERED | Flags::INPUT_DONE) {
            match self.feed(state, slot, input, false) {
                Some(fed) if fed.used < input.len() => {
                    self.keep_input(slot, &input[fed.used..], !fed.wants_more)
                }
                _ => {}
            }
        } else if self.relays(slot) {
            self.relay(slot, input);
        } else if !self.has(slot, Flags::CLOSING | Flags::INPUT_DONE) {
            self.keep_input(slot, input, true);
            self.decode_buffered(state, slot);
        }
    }

    fn keep_input(&mut self, slot: u32, input: &[u8], is_undecoded: bool) {
        if self.has(slot, Flags::CLOSING) {
            return;
        }
        if !self.has(slot, Flags::BUFFERED) {
            self.extra(slot).input.bytes = self.connections.inputs.take();
        }
        self.set(
            slot,
            if is_undecoded { Flags::BUFFERED | Flags::UNDECODED } else { Flags::BUFFERED },
        );
        let limit = self.limits.input_bytes;
        let Unconsumed { bytes, start } = &mut self.extra(slot).input;
        bytes.extend_from_slice(input);
        if bytes.len() - *start > limit {
            self.close(
                slot,
                CloseReason::Error(format!("a message is longer than {limit} bytes").into()),
            );
        }
    }

    pub(super) fn decode_buffered(&mut self, state: &mut dyn Any, slot: u32) {
        if self.has(slot, Flags::UNDECODED) && !self.has(slot, Flags::NO_FRAMES) {
            self.feed_buffered(state, slot, false);
        }
    }

    /// Returns whether the codec wants more.
    fn feed_buffered(&mut self, state: &mut dyn Any, slot: u32, is_last: bool) -> bool {
        let mut input = mem::take(&mut self.extra(slot).input);
        let fed = self.feed(state, slot, &mut input.bytes[input.start..], is_last);
        input.consume(fed.as_ref().map_or(0, |fed| fed.used));
        let is_spent = input.is_empty() || self.has(slot, Flags::CLOSING);
        self.extra(slot).input = input;
        let wants_more = fed.is_some_and(|fed| fed.wants_more);
        if is_spent {
            self.discard_input(slot);
            self.recycle_extra(slot);
        } else if wants_more {
            self.clear(slot, Flags::UNDECODED);
        }
        wants_more
    }

    pub(super) fn discard_input(&mut self, slot: u32) {
        if self.clear(slot, Flags::BUFFERED | Flags::UNDECODED) {
            let input = mem::take(&mut self.extra(slot).input);
            self.connections.inputs.give_back(input.bytes);
        }
    }

    /// `None` if that closed the connection.
    #[inline]
    fn feed(
        &mut self,
        state: &mut dyn Any,
        slot: u32,
        input: &mut [u8],
        is_last: bool,
    ) -> Option<Fed> {
        let fed = self.call(state, slot, |scope| {
            scope.session.feed(scope.connection, scope.state, input, is_last)
        });
        self.connections.request_bytes = 0;
        let fed = fed?.map_err(|error| self.close(slot, CloseReason::Error(error))).ok()?;
        if fed.patience.is_some() || self.has(slot, Flags::PATIENT | Flags::CLOSE_WHEN_IDLE) {
            self.time_message(slot, &fed);
        }
        Some(fed)
    }

    fn time_message(&mut self, slot: u32, fed: &Fed) {
        self.touch(slot);
        match fed.patience {
            Some(patience) if fed.used > 0 || !self.has(slot, Flags::PATIENT) => {
                self.set_deadline(slot, Deadline::Message(patience), patience);
            }
            None if self.has(slot, Flags::PATIENT) => self.clear_deadline(slot),
            _ => {}
        }
    }

    /// The socket has no more input.
    pub(crate) fn ended(&mut self, slot: u32, result: io::Result<()>) {
        self.set(slot, Flags::PEER_DONE | Flags::INPUT_DONE);
        self.touch(slot);
        if let Err(error) = result {
            self.fail(slot, error);
        }
    }

    pub(super) fn report_eof(&mut self, state: &mut dyn Any, slot: u32) {
        if !self.has(slot, Flags::INPUT_DONE)
            || self.has(slot, Flags::NO_FRAMES | Flags::UNDECODED | Flags::EOF_TOLD)
        {
            return;
        }
        if self.has(slot, Flags::BROKEN) || self.is_truncated(slot) {
            self.discard_input(slot);
        } else if self.has(slot, Flags::BUFFERED) && self.feed_buffered(state, slot, true) {
            return self.close(
                slot,
                CloseReason::Error("the peer closed in the middle of a message".into()),
            );
        }
        if self.has(slot, Flags::BROKEN) {
            self.kill(slot, CloseReason::PeerClosed);
        } else if !self.has(slot, Flags::NO_FRAMES | Flags::BUFFERED) && self.owes_nothing(slot) {
            if self.has(slot, Flags::PATIENT) {
                self.clear_deadline(slot);
            }
            self.set(slot, Flags::EOF_TOLD);
            self.notify(state, slot, Notice::Eof);
        }
    }

    /// Whether the handler has no reply under way that closing would cut short.
    pub(super) fn owes_nothing(&self, slot: u32) -> bool {
        let awaits_mark =
            self.connections[slot].extra.as_ref().is_some_and(|extra| extra.marks.is_awaited());
        !awaits_mark && !self.has(slot, Flags::ORDERED | Flags::FULL)
    }

    pub(super) fn sync_reading(&mut self, slot: u32) {
        if self.has(slot, Flags::NO_IO | Flags::PEER_DONE) {
            return;
        }
        // A closing connection reads on, because unread input would turn its close into a reset.
        let wanted =
            !self.has(slot, Flags::HELD) || self.has(slot, Flags::CLOSING | Flags::OPENING);
        if wanted != self.has(slot, Flags::READING) {
            self.connections[slot].flags.toggle(Flags::READING);
            self.driver.set_reading(slot, wanted);
        }
    }
}
