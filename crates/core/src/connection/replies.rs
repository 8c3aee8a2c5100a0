//! Replies that come late, kept in the order of their requests.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use spheromak_driver::Outgoing;

use super::Flags;
use crate::group::{BURST_JOBS, Job, Strand, Work};
use crate::session::{Callback, Notice, Session};
use crate::{CloseReason, Reactor};

/// Pausing input stops neither a timer nor one callback from asking for ever more.
const MOST_PLACES: usize = 1 << 20;

/// Gives the session back if it cannot make the exchange.
type Exchange =
    Box<dyn FnOnce(Box<dyn Session>) -> Result<Box<dyn Session>, Box<dyn Session>> + Send>;

/// What fills a place.
pub(crate) enum Answer {
    Nothing,
    Message(Bytes),
    Call(Box<dyn Callback>),
    Switch(Exchange),
    Failed(CloseReason),
}

struct Place {
    serial: u32,
    /// The size of the request, which its job probably holds a copy of.
    request_bytes: usize,
    answer: Option<Answer>,
    /// What was written after this place was taken and before the next was.
    behind: Option<Box<Outgoing>>,
}

#[derive(Default)]
pub(crate) struct Replies {
    places: VecDeque<Place>,
    /// While an answer is being written: how many places it has itself taken, at the front.
    answering: Option<usize>,
    pub(super) waiting_bytes: usize,
    request_bytes: usize,
    strand: Option<Arc<Strand>>,
}

impl Replies {
    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty() && self.answering.is_none()
    }

    pub(super) fn is_answering(&self) -> bool {
        self.answering.is_some()
    }

    /// How many places precede what is written now.
    fn cursor(&self) -> usize {
        self.answering.unwrap_or(self.places.len())
    }

    pub(super) fn count_written(&mut self, count: usize) {
        if self.cursor() > 0 {
            self.waiting_bytes += count;
        }
    }

    /// Removes the place that is being answered, and returns what waited behind it.
    fn remove_answered(&mut self) -> Option<Box<Outgoing>> {
        let place = self.places.remove(self.answering?)?;
        self.request_bytes -= place.request_bytes;
        let behind = place.behind?;
        self.waiting_bytes = self.waiting_bytes.saturating_sub(behind.len());
        Some(behind)
    }

    /// Drops what was written behind the place at `index`, and returns the later places.
    fn split_behind(&mut self, index: usize) -> VecDeque<Place> {
        let later = self.places.split_off(self.places.len().min(index + 1));
        if let Some(place) = self.places.get_mut(index) {
            place.behind = None;
        }
        let places = self.places.iter();
        self.request_bytes = places.clone().map(|place| place.request_bytes).sum();
        self.waiting_bytes = places.filter_map(|place| Some(place.behind.as_ref()?.len())).sum();
        later
    }

    /// Readies it for another connection.
    pub(super) fn trim(&mut self) {
        self.places.shrink_to(128);
        self.strand.take_if(|strand| Arc::strong_count(strand) > 1);
    }
}

impl Reactor {
    /// Where a write goes while replies are owed.
    pub(super) fn reply_queue(&mut self, slot: u32) -> &mut Outgoing {
        let Some(index) = self.extra(slot).replies.cursor().checked_sub(1) else {
            return self.output(slot);
        };
        // Not from the pool: a few bytes may wait here for long, and its buffers can be large.
        self.extra(slot).replies.places[index].behind.get_or_insert_default()
    }

    /// Writes at the very end of the output, also while an earlier place is being answered.
    pub(super) fn write_behind_replies(&mut self, slot: u32, write: impl FnOnce(&mut Outgoing)) {
        let replies = &mut self.extra(slot).replies;
        let Some(last) = replies.places.back_mut() else {
            return write(self.output(slot));
        };
        let behind = last.behind.get_or_insert_default();
        let before = behind.len();
        write(behind);
        replies.waiting_bytes += behind.len().saturating_sub(before);
    }

    /// Takes the next place in the output, and returns its serial.
    pub(crate) fn reserve(&mut self, slot: u32, answer: Option<Answer>) -> u32 {
        self.deliver_own_publications(slot);
        let serial = self.next_serial();
        if self.has(slot, Flags::DEAD)
            || (self.has(slot, Flags::SEALED) && self.has(slot, Flags::CLOSING))
        {
            return serial;
        }
        let (limits, request_bytes) =
            (self.limits, std::mem::take(&mut self.connections.request_bytes));
        if answer.is_some() {
            self.set(slot, Flags::SWITCHING);
            self.touch(slot);
        }
        self.set(slot, Flags::ORDERED);
        let replies = &mut self.extra(slot).replies;
        replies
            .places
            .insert(replies.cursor(), Place { serial, request_bytes, answer, behind: None });
        replies.answering.iter_mut().for_each(|taken| *taken += 1);
        replies.request_bytes += request_bytes;
        let (count, bytes) = (replies.places.len(), replies.request_bytes);
        if count > MOST_PLACES.max(limits.replies) {
            self.kill(slot, CloseReason::Overflow);
        } else if count >= limits.replies
            || bytes > 4 * limits.high_water_bytes.min(1 << 28)
            || self.pool_is_full()
        {
            self.set(slot, Flags::HELD_REPLIES);
            self.touch(slot);
        }
        serial
    }

    pub(crate) fn offload(&mut self, slot: u32, callback: Box<dyn Callback>, is_parallel: bool) {
        if self.work.len() >= BURST_JOBS {
            self.group.pool.submit(&self.group, &mut self.work);
        }
        let job = Job { to: self.connections[slot].id, serial: self.reserve(slot, None), callback };
        if is_parallel {
            return self.work.push(Work::Job(job));
        }
        let strand = self.extra(slot).replies.strand.get_or_insert_default();
        if strand.push(job) {
            let strand = strand.clone();
            self.work.push(Work::Strand(strand));
        }
    }

    pub(crate) fn take_answer(&mut self, slot: u32, serial: u32, answer: Answer) {
        let places = &mut self.attend(slot).replies.places;
        // Serials rise along the queue, but for places taken in an answer or on another loop.
        let first = places.front().map_or(0, |place| place.serial);
        let found = places.binary_search_by_key(&serial.wrapping_sub(first), |place| {
            place.serial.wrapping_sub(first)
        });
        match found.ok().or_else(|| places.iter().position(|place| place.serial == serial)) {
            Some(index) => places[index].answer = Some(answer),
            None => _ = self.guard("dropping a reply", move |_| drop(answer)),
        }
    }

    /// Writes the answers that have reached the front.
    pub(super) fn run_answers(&mut self, state: &mut dyn Any, slot: u32) {
        if !self.has(slot, Flags::ORDERED) {
            return;
        }
        // A switch is answered at once, so handlers that switch for ever would never end this loop.
        for _ in 0..self.extra(slot).replies.places.len() {
            let is_dead = self.has(slot, Flags::DEAD);
            let places = &mut self.extra(slot).replies.places;
            let Some(answer) =
                places.front_mut().filter(|_| !is_dead).and_then(|place| place.answer.take())
            else {
                break;
            };
            self.fill(state, slot, answer);
        }
        let (limits, pool_is_full) = (self.limits, self.pool_is_full());
        let Replies { places, request_bytes, .. } = &self.extra(slot).replies;
        if places.is_empty() {
            self.clear(slot, Flags::ORDERED | Flags::HELD_REPLIES);
        } else if places.len() <= limits.replies / 2
            && *request_bytes / 2 <= limits.high_water_bytes
            && !pool_is_full
        {
            self.clear(slot, Flags::HELD_REPLIES);
        }
    }

    /// Writes the answer of the first place. That stays in the queue meanwhile, so that messages
    /// from elsewhere still find the end of the output.
    fn fill(&mut self, state: &mut dyn Any, slot: u32, answer: Answer) {
        self.deliver_own_publications(slot);
        self.extra(slot).replies.answering = Some(0);
        let result = match answer {
            Answer::Nothing => Ok(()),
            Answer::Message(payload) => self
                .call(state, slot, |mut scope| scope.connection.send(payload))
                .ok_or(CloseReason::Panicked),
            Answer::Call(callback) => {
                self.call(state, slot, |scope| callback.finish(scope)).ok_or(CloseReason::Panicked)
            }
            Answer::Switch(exchange) => self.switch(state, slot, exchange),
            Answer::Failed(reason) => Err(reason),
        };
        if let (Ok(()), Some(mut behind)) = (&result, self.extra(slot).replies.remove_answered()) {
            self.begin_write(slot).append(&mut behind);
            self.end_write(slot, false);
        }
        self.extra(slot).replies.answering = None;
        if let Err(reason) = result {
            // The peer would take the next reply for the missing one.
            self.abandon_replies(slot);
            self.blame(slot, reason);
            self.close(slot, CloseReason::Closed);
        }
    }

    fn switch(
        &mut self,
        state: &mut dyn Any,
        slot: u32,
        exchange: Exchange,
    ) -> Result<(), CloseReason> {
        self.clear(slot, Flags::SWITCHING);
        let Some(old) = self.connections[slot].session.take() else {
            return Ok(());
        };
        match self.guard("switching handlers", |_| exchange(old)).ok_or(CloseReason::Panicked)? {
            Ok(new) => self.install_session(slot, new),
            Err(old) => {
                self.connections[slot].session = Some(old);
                return Err(CloseReason::Error("a handler switched twice".into()));
            }
        }
        if self.has(slot, Flags::BUFFERED) {
            self.set(slot, Flags::UNDECODED);
        }
        if self.has(slot, Flags::PATIENT) {
            self.clear_deadline(slot);
        }
        // The new handler has heard of neither.
        self.clear(slot, Flags::EOF_TOLD);
        if self.clear(slot, Flags::SHUTDOWN_TOLD) {
            self.clear(slot, Flags::CLOSE_WHEN_IDLE);
            self.set(slot, Flags::OWES_SHUTDOWN);
            self.touch(slot);
        }
        self.notify(state, slot, Notice::Open);
        Ok(())
    }

    /// Closes for an error. One in a late reply drops the replies behind it, since the peer would
    /// take the next for the missing one.
    #[cold]
    pub(super) fn close_with(&mut self, slot: u32, error: crate::Error) {
        let Some(answered) = self.extra(slot).replies.answering else {
            return self.close(slot, CloseReason::Error(error));
        };
        self.blame(slot, CloseReason::Error(error));
        self.close(slot, CloseReason::Closed);
        self.clear(slot, Flags::SWITCHING);
        let later = self.extra(slot).replies.split_behind(answered);
        self.guard("dropping a reply", move |_| drop(later));
    }

    fn abandon_replies(&mut self, slot: u32) {
        self.clear(slot, Flags::ORDERED | Flags::HELD_REPLIES | Flags::SWITCHING);
        let replies = &mut self.extra(slot).replies;
        (replies.waiting_bytes, replies.request_bytes) = (0, 0);
        let places = std::mem::take(&mut replies.places);
        self.guard("dropping a reply", move |_| drop(places));
    }
}
