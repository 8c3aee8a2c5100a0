//! Two connections of a loop, joined so that each one's input is the other's output.

use std::fmt;
use std::time::Duration;

use super::{Connection, Flags};
use crate::timers::nanos;
use crate::{CloseReason, ConnId, Reactor, TimerId};

/// After this many splices in a row that were too small to pay, a link goes back to copying.
const SMALL_SPLICES: u8 = 4;
/// With any of these, input is not passed on.
const WITHHELD: Flags =
    Flags::PAUSED.union(Flags::SWITCHING).union(Flags::OPENING).union(Flags::CLOSING);

/// Why two connections cannot be [linked](Connection::link). Neither has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkError {
    /// One is closing, has closed, or is on another loop.
    Gone,
    /// One is linked already or is moving, or the two are the same.
    Taken,
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gone => "cannot link a connection that is closing, closed or on another loop",
            Self::Taken => "cannot link a connection that is linked or moving, or to itself",
        })
    }
}

impl std::error::Error for LinkError {}

/// One end of a link.
#[derive(Default)]
struct Link {
    /// The other end's slot, while both are open.
    partner: Option<u32>,
    /// The partner has failed, so this end is reset once its peer has what came before.
    is_cut: bool,
    small_splices: u8,
    /// Input has been passed on to this end since the last look.
    has_traffic: bool,
    /// While it waits for an end: the next look, and what the last change in output left, and when.
    timer: Option<TimerId>,
    undelivered: usize,
    moved_at: u64,
}

/// What a loop's links share.
#[derive(Default)]
pub(crate) struct Links {
    /// By slot, and meaningful for the linked ones. Every message visits two, so they lie close together.
    ends: Vec<Link>,
}

impl Connection<'_> {
    /// Joins this connection to another of this loop, which may still be connecting. From now on
    /// each one's input, what is buffered included, goes to the other as it is, and both
    /// [resume](Self::resume). The handlers get no more frames and no `on_eof`, but still `on_close`.
    ///
    /// - While one is [full](Self::is_full), the other's input pauses.
    /// - EOF passes through as a half-close. If nothing then moves for the
    ///   [half-closed timeout](crate::Limits::half_closed_timeout), both are reset.
    /// - Closing one closes the other. If one fails or is aborted, the other's peer gets what came
    ///   before, and then a reset.
    /// - Neither is ever [idle](Self::close_when_idle), and neither [moves](Self::move_to).
    pub fn link(&mut self, other: ConnId) -> Result<(), LinkError> {
        let (reactor, slot) = (&mut *self.reactor, self.slot);
        let other = reactor.find(other).ok_or(LinkError::Gone)?;
        // A connect that has failed at once takes the same course as one that fails later.
        let is_gone = |end| reactor.has(end, Flags::CLOSING) && !reactor.has(end, Flags::OPENING);
        let is_taken = |end| reactor.has(end, Flags::LINKED | Flags::MOVING);
        if is_gone(slot) || is_gone(other) {
            return Err(LinkError::Gone);
        }
        if slot == other || is_taken(slot) || is_taken(other) {
            return Err(LinkError::Taken);
        }
        for (end, partner) in [(slot, other), (other, slot)] {
            let ends = &mut reactor.connections.links.ends;
            ends.resize_with(ends.len().max(end as usize + 1), Link::default);
            ends[end as usize] = Link { partner: Some(partner), ..Link::default() };
            reactor.touch(end);
            reactor.clear(end, Flags::PAUSED | Flags::EOF_TOLD);
            reactor.set(end, Flags::LINKED);
        }
        Ok(())
    }
}

impl Reactor {
    #[inline]
    fn link_of(&mut self, slot: u32) -> &mut Link {
        &mut self.connections.links.ends[slot as usize]
    }

    /// Whether it is linked, and new input need not wait.
    #[inline]
    pub(super) fn relays(&self, slot: u32) -> bool {
        self.has(slot, Flags::LINKED)
            && !self.has(slot, WITHHELD | Flags::BUFFERED | Flags::INPUT_DONE)
    }

    pub(super) fn relay(&mut self, slot: u32, input: &[u8]) {
        if let Some(partner) = self.link_of(slot).partner {
            self.pass_on(partner, input);
            if input.len() >= self.driver.least_splice_bytes() && self.may_splice(slot, partner) {
                self.link_of(slot).small_splices = 0;
                self.driver.set_splicing(slot, true);
            }
        }
    }

    /// Sends at once, while the bytes are in cache.
    #[inline]
    fn pass_on(&mut self, to: u32, bytes: &[u8]) {
        self.link_of(to).has_traffic = true;
        self.begin_write(to).buffer().extend_from_slice(bytes);
        self.flush(to);
        if self.connections[to].queued() > self.limits.high_water_bytes
            || self.has(to, Flags::ORDERED | Flags::FINISHING)
        {
            self.end_write(to, false);
            self.hold_source_of(to);
        }
    }

    /// Pauses or resumes the input that feeds `slot`.
    fn hold_source_of(&mut self, slot: u32) {
        let is_blocked = self.has(slot, Flags::FULL | Flags::OPENING);
        if let Some(source) = self.link_of(slot).partner
            && is_blocked != self.has(source, Flags::HELD_LINK)
        {
            self.connections[source].flags.toggle(Flags::HELD_LINK);
            self.touch(source);
        }
    }

    /// Whether bytes can go from socket to socket without overtaking any.
    fn may_splice(&self, from: u32, to: u32) -> bool {
        let unusual = Flags::FILTERED | Flags::NO_IO | Flags::BROKEN;
        !self.has(from, unusual | WITHHELD | Flags::BUFFERED)
            && !self.has(to, unusual | Flags::FINISHING | Flags::ORDERED)
            && self.connections[to].queued() == 0
    }

    /// The driver has left input in the socket. Whatever is out of the ordinary, such as its end,
    /// goes back to the driver's own reads.
    pub(crate) fn readable(&mut self, slot: u32) {
        if !self.has(slot, Flags::READING) || self.has(slot, Flags::DEAD) {
            return;
        }
        let partner = self.link_of(slot).partner.filter(|&partner| self.may_splice(slot, partner));
        let count = partner.and_then(|partner| self.splice(slot, partner)).unwrap_or(0);
        let is_small = count < self.driver.least_splice_bytes();
        let small = &mut self.link_of(slot).small_splices;
        *small = if is_small { small.saturating_add(1) } else { 0 };
        if count == 0 || *small >= SMALL_SPLICES {
            self.driver.set_splicing(slot, false);
        }
    }

    /// Returns how much it has read.
    fn splice(&mut self, from: u32, to: u32) -> Option<usize> {
        let spliced = self.driver.splice(from, to);
        let spliced = spliced.map_err(|error| self.fail(from, error)).ok()?;
        let count = spliced.sent + spliced.rest.len();
        self.counters().received_bytes.add(count);
        self.counters().writes.add(usize::from(count > 0));
        self.note_sent(to, spliced.sent);
        self.connections[from].idle_sweeps = 0;
        self.link_of(to).has_traffic = true;
        if self.has(from, Flags::STAMPED) {
            self.stamp_read(from);
        }
        if self.has(to, Flags::STAMPED) {
            self.stamp_write(to);
        }
        match spliced.error {
            Some(error) => self.fail(to, error),
            None if spliced.rest.is_empty() => {}
            None => self.pass_on(to, &spliced.rest),
        }
        Some(count)
    }

    /// Passes on what has changed at this end.
    pub(super) fn advance_link(&mut self, slot: u32) {
        if !self.has(slot, Flags::LINKED) {
            return;
        }
        if self.has(slot, Flags::PATIENT) {
            self.clear_deadline(slot);
        }
        self.hold_source_of(slot);
        if self.has(slot, Flags::CLOSING) {
            return self.unlink(slot);
        }
        if self.has(slot, WITHHELD) {
            return;
        }
        let partner = self.link_of(slot).partner;
        if self.has(slot, Flags::BUFFERED) {
            let input = std::mem::take(&mut self.extra(slot).input);
            partner.into_iter().for_each(|partner| self.pass_on(partner, input.rest()));
            self.extra(slot).input = input;
            self.discard_input(slot);
        }
        match partner {
            _ if !self.has(slot, Flags::INPUT_DONE) => {}
            _ if self.has(slot, Flags::BROKEN) => self.kill(slot, CloseReason::PeerClosed),
            Some(partner) if !self.has(slot, Flags::EOF_TOLD) => {
                self.set(slot, Flags::EOF_TOLD);
                self.finish_output(partner);
                if !self.has(partner, Flags::EOF_TOLD) {
                    self.await_end(slot);
                }
            }
            _ => {}
        }
    }

    /// This end closes or has failed, so the other follows.
    pub(super) fn unlink(&mut self, slot: u32) {
        if !self.has(slot, Flags::LINKED) {
            return;
        }
        let partner = self.link_of(slot).partner;
        if self.link_of(slot).is_cut {
            self.kill(slot, CloseReason::Aborted);
        }
        self.stop_awaiting(slot);
        let Some(partner) = partner else {
            return;
        };
        for end in [slot, partner] {
            self.link_of(end).partner = None;
            self.clear(end, Flags::HELD_LINK);
            self.touch(end);
        }
        self.stop_awaiting(partner);
        if self.has_ended_well(slot) {
            self.close(partner, self.orderly_reason(partner));
        } else if !self.has(partner, Flags::CLOSING) {
            self.link_of(partner).is_cut = true;
            self.await_end(partner);
        }
    }

    fn has_ended_well(&mut self, slot: u32) -> bool {
        let is_meant = match &self.extra(slot).reason {
            Some(reason) => {
                reason.is_orderly() || matches!(reason, CloseReason::Idle | CloseReason::Truncated)
            }
            None => true,
        };
        is_meant && !self.has(slot, Flags::RESET | Flags::BROKEN)
    }

    /// Whether ending now would leave its peer with a part of a stream that looks like the whole.
    pub(super) fn is_mid_relay(&self, slot: u32) -> bool {
        self.has(slot, Flags::LINKED) && !self.has(slot, Flags::SHUT)
    }

    fn await_end(&mut self, slot: u32) {
        self.link_of(slot).moved_at = self.clock();
        if self.link_of(slot).is_cut {
            self.look_for_end(slot);
        } else {
            self.look_again(slot, self.limits.half_closed_timeout / 8);
        }
    }

    fn look_again(&mut self, slot: u32, delay: Duration) {
        let delay = delay.max(Duration::from_millis(1));
        self.link_of(slot).timer =
            Some(self.later(delay, move |reactor| reactor.look_for_end(slot)));
    }

    fn stop_awaiting(&mut self, slot: u32) {
        if let Some(timer) = self.link_of(slot).timer.take() {
            self.cancel(timer);
        }
    }

    /// No event tells that the peer has taken what the kernel held, and a reset would discard that.
    fn look_for_end(&mut self, slot: u32) {
        let (now, partner) = (self.clock(), self.link_of(slot).partner);
        let held = |end: u32| self.connections[end].queued() + self.driver.undelivered(end);
        let undelivered = held(slot) + partner.map_or(0, held);
        let link = self.link_of(slot);
        let before = std::mem::replace(&mut link.undelivered, undelivered);
        if std::mem::take(&mut link.has_traffic) || before != undelivered {
            link.moved_at = now;
        }
        let (is_cut, quiet, limits) = (link.is_cut, now - link.moved_at, self.limits);
        if is_cut && (undelivered == 0 || quiet >= nanos(limits.stall_timeout)) {
            self.kill(slot, CloseReason::Aborted);
        } else if is_cut {
            self.look_again(slot, Duration::from_nanos(quiet / 2).min(Duration::from_secs(1)));
        } else if quiet >= nanos(limits.half_closed_timeout) {
            partner.into_iter().chain([slot]).for_each(|end| self.kill(end, CloseReason::Idle));
        } else {
            self.look_again(slot, limits.half_closed_timeout / 8);
        }
    }
}
