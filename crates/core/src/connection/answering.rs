//! Taking places for late replies, and filling them in order.

use std::sync::Arc;

use super::writing::Destination;
use super::{Answer, ConnectionMut, ConnectionState, Hold};
use crate::callback::Exchange;
use crate::error::{CloseReason, Error};
use crate::phase::Phase;
use crate::strand::{Job, Strand};

/// Pausing input stops neither a timer nor one callback from asking for ever more places.
const MOST_PLACES: usize = 1 << 20;

impl ConnectionState {
    #[inline]
    pub(crate) fn owed_reply_count(&self) -> usize {
        self.extras.as_ref().map_or(0, |extras| extras.replies.len())
    }
}

impl ConnectionMut<'_> {
    /// Takes the next place in the output, and returns its serial. `request_bytes` is the size of
    /// the request that the place is for.
    pub(crate) fn reserve(&mut self, request_bytes: usize, is_pool_full: bool) -> u32 {
        self.take_place(request_bytes, None, is_pool_full)
    }

    /// Takes the next place in the output for a switch of handlers. No frame is decoded before it.
    pub(crate) fn reserve_switch(&mut self, exchange: Box<Exchange>) {
        self.take_place(0, Some(Answer::Switch(exchange)), false);
    }

    fn take_place(
        &mut self,
        request_bytes: usize,
        answer: Option<Answer>,
        is_pool_full: bool,
    ) -> u32 {
        let serial = self.toolbox.next_serial();
        if self.life.is_closing() && self.life.is_sealed() {
            return serial;
        }
        if answer.is_some() {
            self.state.holds.insert(Hold::Switch);
            self.schedule_service();
        }
        // The service begins the vigil for a reply that is owed after the end.
        if self.life.has_input_ended() {
            self.schedule_service();
        }
        let most_places = self.toolbox.limits().replies;
        let most_bytes = self.toolbox.limits().high_water_bytes.min(1 << 28) * 4;
        let replies = &mut self.extras().replies;
        replies.reserve(serial, request_bytes, answer);
        if replies.len() > MOST_PLACES.max(most_places) {
            self.kill(CloseReason::Overflow);
        } else if replies.len() >= most_places
            || replies.request_bytes() > most_bytes
            || is_pool_full
        {
            self.hold(Hold::Replies);
        }
        serial
    }

    /// Queues a job behind the connection's earlier ones. Returns its strand if the pool must be given that.
    pub(crate) fn queue_job(&mut self, job: Job) -> Option<Arc<Strand>> {
        let strand = self.extras().replies.strand();
        strand.push(job).then(|| strand.clone())
    }

    /// An answer has come for the place with that serial.
    pub(crate) fn store_answer(&mut self, serial: u32, answer: Answer) {
        self.schedule_service();
        self.cancel_place_timer(serial);
        if let Err(answer) = self.extras().replies.store(serial, answer) {
            self.toolbox.discard("a reply", answer);
        }
    }

    /// The answer that has reached the front. Write it, and then call [`end_answer`](Self::end_answer).
    pub(crate) fn begin_answer(&mut self) -> Option<Answer> {
        if self.life.is_dead() || self.must_switch_wait() {
            return None;
        }
        let answer = self.state.extras.as_mut()?.replies.begin_answer()?;
        self.state.encoder = self.foreign_encoder();
        Some(answer)
    }

    /// Lets the output that waited behind the answer follow it. If the answer has failed, this drops
    /// all later replies and closes, because the peer would take the next reply for the missing one.
    pub(crate) fn end_answer(&mut self, result: Result<(), CloseReason>) {
        if result.is_err() && self.extras().replies.is_mid_message() {
            // The message will never end, and the peer would take anything else for its rest.
            self.open_lobby().is_sending_message = true;
        }
        if let Some(mut behind) = self.extras().replies.remove_answered()
            && result.is_ok()
            && self.own_destination() != Destination::Nowhere
        {
            self.write_to(self.own_destination(), |queue| queue.append(&mut behind));
            self.schedule_flush();
            self.check_high_water();
        }
        self.extras().replies.end_answer();
        self.note_progress();
        if let Err(reason) = result {
            let later = self.extras().replies.take_all();
            self.toolbox.discard("a reply", later);
            self.ease_switch_hold();
            if self.toolbox.phase() == Phase::Stopping {
                // The stop has probably ended whoever was to answer, and what it cuts must not look whole.
                self.abort(reason);
            } else {
                self.close_for_fault(reason);
            }
        }
        self.apply_reached_changes();
    }

    /// Lets the input go on if few enough replies are owed.
    pub(crate) fn ease_reply_hold(&mut self, is_pool_full: bool) {
        let limits = self.toolbox.limits();
        let has_room = self.extras.as_ref().map(|extras| &extras.replies).is_none_or(|replies| {
            let is_half_empty = replies.len() <= limits.replies / 2
                && replies.request_bytes() / 2 <= limits.high_water_bytes;
            replies.is_empty() || (is_half_empty && !is_pool_full)
        });
        if has_room {
            self.state.holds.remove(Hold::Replies);
        }
    }

    /// Lets the input go on once no further switch waits.
    pub(super) fn ease_switch_hold(&mut self) {
        if !self.extras().replies.has_switch() {
            self.state.holds.remove(Hold::Switch);
        }
    }

    /// Closes for an error. An error in a late reply also drops the replies behind it, because the
    /// peer would take the next reply for the missing one.
    #[cold]
    pub(crate) fn close_with(&mut self, error: Error) {
        if !self.extras.as_ref().is_some_and(|extras| extras.replies.is_answering()) {
            return self.close(CloseReason::Error(error));
        }
        self.close_for_fault(CloseReason::Error(error));
        let later = self.extras().replies.split_behind_answered();
        self.toolbox.discard("a reply", later);
        self.ease_switch_hold();
    }
}
