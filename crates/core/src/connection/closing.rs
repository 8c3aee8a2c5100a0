//! How connections end.
//!
//! An orderly close waits for owed replies, flushes, sends FIN, and discards input until the peer's
//! EOF or a deadline. Every end then reports to the handler, and frees the slot once the driver
//! has given the socket back.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use spheromak_driver::Stream;

use super::Flags;
use super::deadlines::Deadline;
use crate::group::Phase;
use crate::session::Notice;
use crate::{CloseReason, Reactor};

/// A draining server does not wait long for peers that have all their output.
const DRAINING_LINGER: Duration = Duration::from_millis(200);

impl Reactor {
    /// Records why the connection ends. The first cause stands, unless it was an orderly one.
    pub(super) fn blame(&mut self, slot: u32, reason: CloseReason) {
        if self.has(slot, Flags::ENDED) {
            return;
        }
        let known = &mut self.attend(slot).reason;
        if known.as_ref().is_none_or(|known| known.is_orderly() && !reason.is_orderly()) {
            *known = Some(reason);
        }
    }

    /// Why a handler that closes now probably does.
    pub(super) fn orderly_reason(&self, slot: u32) -> CloseReason {
        match self.has(slot, Flags::EOF_TOLD) {
            true if self.is_truncated(slot) => CloseReason::Truncated,
            true => CloseReason::PeerClosed,
            false if self.has(slot, Flags::SHUTDOWN_TOLD) => CloseReason::Shutdown,
            false => CloseReason::Closed,
        }
    }

    /// Takes no more output but owed replies, and sends FIN behind that.
    pub(super) fn finish_output(&mut self, slot: u32) {
        if self.has(slot, Flags::SUBSCRIBED) && !self.has(slot, Flags::FINISHING) {
            self.deliver_own_publications(slot);
            self.unpark_messages(slot);
        }
        self.refuse_output(slot, Flags::FINISHING);
    }

    fn refuse_output(&mut self, slot: u32, flags: Flags) {
        self.set(slot, flags);
        self.touch(slot);
        if let Some(entry) = self.group.directory.get(self.connections[slot].id) {
            entry.takes_output.store(false, Relaxed);
        }
    }

    pub(crate) fn close(&mut self, slot: u32, reason: CloseReason) {
        if self.has(slot, Flags::CLOSING) {
            return;
        }
        self.blame(slot, reason);
        self.finish_output(slot);
        self.set(slot, Flags::CLOSING);
    }

    /// Mail can arrive in the middle of a callback, which must still get all of its reply out.
    /// So must the calls that were mailed before, which run at the next service.
    pub(crate) fn close_from_elsewhere(&mut self, slot: u32) {
        let connection = &self.connections[slot];
        let has_calls = connection.extra.as_ref().is_some_and(|extra| !extra.calls.is_empty());
        if connection.session.is_some() && !has_calls {
            self.close(slot, CloseReason::Closed);
        } else {
            self.refuse_output(slot, Flags::OWES_CLOSE);
        }
    }

    /// Ends it in this turn with a reset, even if nothing is queued.
    pub(super) fn abort(&mut self, slot: u32, reason: CloseReason) {
        if !self.has(slot, Flags::DEAD | Flags::ENDED) {
            self.set(slot, Flags::RESET);
            self.extra(slot).reason.take_if(|known| known.is_orderly());
            self.kill(slot, reason);
        }
    }

    /// Ends it in this turn, whatever is queued.
    pub(crate) fn kill(&mut self, slot: u32, reason: CloseReason) {
        if self.has(slot, Flags::DEAD | Flags::ENDED) {
            return;
        }
        let is_cut_short = self.connections[slot].queued() > 0
            || self.has(slot, Flags::ORDERED)
            || self.is_mid_relay(slot);
        if is_cut_short || matches!(reason, CloseReason::Aborted | CloseReason::Stalled) {
            self.set(slot, Flags::RESET);
            // Whatever it was closing for, it did not get its output.
            self.extra(slot).reason.take_if(|known| known.is_orderly());
        }
        self.blame(slot, reason);
        self.refuse_output(
            slot,
            Flags::FINISHING | Flags::SEALED | Flags::SHUT | Flags::CLOSING | Flags::DEAD,
        );
    }

    /// The socket, or a file being sent, has failed.
    pub(super) fn fail(&mut self, slot: u32, error: io::Error) {
        if self.has(slot, Flags::BROKEN | Flags::DEAD | Flags::ENDED) {
            return;
        }
        // A peer that has our FIN may well answer with a reset.
        if !(self.has(slot, Flags::SHUT) && self.has(slot, Flags::CLOSING)) {
            let is_reset = matches!(
                error.kind(),
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::NotConnected
            );
            if !is_reset && !self.has(slot, Flags::PEER_DONE) {
                return self.kill(slot, CloseReason::Io(error));
            }
            self.blame(slot, CloseReason::Io(error));
        }
        if self.connections[slot].queued() > 0 {
            // A peer that still reads must not take the cut stream for a whole one.
            self.set(slot, Flags::RESET);
        }
        // The peer may have replied before it reset, so its input is still read.
        self.refuse_output(slot, Flags::FINISHING | Flags::SEALED | Flags::SHUT | Flags::BROKEN);
        self.clear(slot, Flags::FULL | Flags::HELD_OUTPUT);
        self.connections[slot].output = None;
        self.set_deadline(slot, Deadline::Linger, self.limits.linger_timeout);
    }

    pub(super) fn advance_close(&mut self, state: &mut dyn Any, slot: u32) {
        if self.has(slot, Flags::CLOSE_WHEN_IDLE) && self.is_between_requests(slot) {
            self.close(slot, self.orderly_reason(slot));
        }
        if self.has(slot, Flags::OPENING) && !self.has(slot, Flags::SEALED) {
            return self.give_up_opening(slot);
        }
        if !self.has(slot, Flags::FINISHING) || self.has(slot, Flags::DEAD | Flags::NO_IO) {
            return;
        }
        if !self.has(slot, Flags::SEALED | Flags::ORDERED) {
            self.seal(state, slot);
        }
        if self.has(slot, Flags::SEALED)
            && !self.has(slot, Flags::SHUT)
            && self.connections[slot].queued() == 0
            && !self.filter_has_more(slot)
        {
            self.send_fin(slot);
        }
        if !self.has(slot, Flags::SHUT) {
            return;
        }
        if self.has(slot, Flags::EOF_TOLD) {
            self.close(slot, self.orderly_reason(slot));
        }
        if self.has(slot, Flags::CLOSING) && self.has(slot, Flags::PEER_DONE | Flags::BROKEN) {
            self.kill(slot, CloseReason::Closed);
        } else if self.has(slot, Flags::CLOSING) && !self.is_lingering(slot) {
            self.linger(slot);
        }
    }

    /// Nobody waits for a client that has not finished its handshake. An outbound connection may
    /// have output queued, so it goes on.
    fn give_up_opening(&mut self, slot: u32) {
        if self.has(slot, Flags::ACCEPTED) && self.has(slot, Flags::CLOSING | Flags::OWES_SHUTDOWN)
        {
            self.kill(slot, CloseReason::Shutdown);
        } else if self.has(slot, Flags::PEER_DONE) {
            self.kill(slot, CloseReason::Error("the peer closed during the handshake".into()));
        }
    }

    fn is_between_requests(&self, slot: u32) -> bool {
        let is_mid_message =
            self.connections[slot].session.as_ref().is_some_and(|session| session.is_mid_message());
        !is_mid_message
            && !self.has(slot, Flags::BUFFERED | Flags::LINKED)
            && self.owes_nothing(slot)
    }

    fn seal(&mut self, state: &mut dyn Any, slot: u32) {
        if let Some(reason) = self.extra(slot).reason.take() {
            self.notify(state, slot, Notice::Farewell(&reason));
            self.extra(slot).reason = Some(reason);
        }
        self.set(slot, Flags::SEALED);
        self.flush(slot);
    }

    fn send_fin(&mut self, slot: u32) {
        // When both sides are done, closing the socket says it all.
        let is_last_word = self.has(slot, Flags::CLOSING) && self.has(slot, Flags::PEER_DONE);
        match if is_last_word { Ok(()) } else { self.driver.shut_down(slot) } {
            Ok(()) => self.set(slot, Flags::SHUT),
            Err(error) => self.fail(slot, error),
        }
    }

    fn linger(&mut self, slot: u32) {
        let most = if self.phase == Phase::Running { Duration::MAX } else { DRAINING_LINGER };
        self.set_deadline(slot, Deadline::Linger, self.limits.linger_timeout.min(most));
    }

    pub(super) fn linger_expired(&mut self, slot: u32) {
        // Input after the close would reset the connection and discard what the kernel still holds.
        if !self.has(slot, Flags::BROKEN) && self.driver.undelivered(slot) > 0 {
            self.start_stall_sweep();
            self.linger(slot);
        } else {
            self.kill(slot, CloseReason::Closed);
        }
    }

    /// Tells every handler that the server drains.
    pub(crate) fn announce_shutdown(&mut self) {
        for slot in self.connections.all() {
            if !self.has(slot, Flags::ENDED) {
                self.set(slot, Flags::OWES_SHUTDOWN);
                self.touch(slot);
                if self.is_lingering(slot) {
                    self.linger(slot);
                }
            }
        }
    }

    pub(crate) fn kill_all(&mut self) {
        self.connections.all().for_each(|slot| self.kill(slot, CloseReason::Shutdown));
    }

    /// Reports the close, and asks the driver for the socket.
    pub(super) fn end(&mut self, state: &mut dyn Any, slot: u32) {
        self.unlink(slot);
        let reason = self.extra(slot).reason.take().unwrap_or(CloseReason::Closed);
        let id = self.connections[slot].id;
        self.set(slot, Flags::ENDED);
        self.group.directory.close(id);
        self.withdraw_subscriptions(slot, false);
        if self.has(slot, Flags::ACCEPTED) {
            self.uncount_client(self.loop_index());
        } else {
            self.group.remove_load(self.loop_index());
        }
        if !reason.is_orderly() {
            self.log(
                log::Level::Debug,
                format_args!("connection {id} closed: {:?}", reason.to_string()),
            );
        }
        self.plan_redial(slot);
        self.report_end(state, slot, &reason);

        self.withdraw_timers(slot);
        self.discard_input(slot);
        let connection = &mut self.connections[slot];
        let remains =
            (connection.session.take(), connection.extra.take(), connection.output.take());
        connection.flags.remove(Flags::STAMPED | Flags::FILTERED | Flags::MOVING);
        self.guard("dropping a handler", move |_| drop(remains));
        if self.has(slot, Flags::ATTACHED) {
            self.release(slot);
        } else {
            self.free(slot);
        }
    }

    fn report_end(&mut self, state: &mut dyn Any, slot: u32, reason: &CloseReason) {
        if !self.has(slot, Flags::OPENING) {
            self.counters().closed[reason.index()].add(1);
            self.report_unsent(state, slot, reason);
            self.notify(state, slot, Notice::Close(reason));
            self.report_unsent(state, slot, reason);
        } else if self.has(slot, Flags::ACCEPTED) {
            self.counters().refused.add(1);
        } else {
            self.notify(state, slot, Notice::ConnectFailed(reason));
            self.report_dial(state, slot, Err(reason));
        }
    }

    pub(super) fn release(&mut self, slot: u32) {
        if !self.has(slot, Flags::RELEASING) {
            self.set(slot, Flags::RELEASING);
            self.driver.release(slot);
        }
    }

    pub(crate) fn released(&mut self, slot: u32, stream: Stream) {
        self.clear(slot, Flags::ATTACHED | Flags::RELEASING | Flags::READING);
        if self.has(slot, Flags::ENDED) {
            if self.has(slot, Flags::RESET) {
                stream.reset();
            }
            self.free(slot);
        } else if self.has(slot, Flags::CONNECTING) {
            drop(stream);
            self.try_next_address(slot);
        } else {
            self.depart(slot, stream);
        }
    }

    fn free(&mut self, slot: u32) {
        self.count_as(slot, 0);
        self.connections.remove(slot);
        self.plan_tidying();
    }
}
