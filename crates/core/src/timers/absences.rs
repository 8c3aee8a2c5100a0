//! Noticing that the loop has not been running.
//!
//! While the process is frozen or a callback blocks, no peer can be asked or heard. Such a time is an
//! *absence*. Each turn begins by asking whether there has been one, and if so, every wait for a peer
//! is put off by as long.

/// So much of each delay is ordinary. It counts as running, so that even on a loop whose every turn
/// is slow, waits come to an end.
const TOLERANCE_NS: u64 = 250_000_000;
/// The last sleep before a deadline is at most this long.
const LAST_SLEEP_NS: u64 = 1_000_000_000;

/// A time in which the loop was not running. It has just ended.
#[derive(Clone, Copy)]
pub(crate) struct Absence {
    length_ns: u64,
    ended_at: u64,
}

impl Absence {
    /// Whether so little time has passed since the last turn began that there cannot have been one.
    #[inline]
    pub(crate) fn is_ruled_out(last_started_at: u64, now: u64) -> bool {
        now.saturating_sub(last_started_at) <= TOLERANCE_NS
    }

    /// The absence, if any, before a turn that begins `now`. The last turn ran from `started_at` to
    /// `ended_at`, and the sleep after it was to be over at `wake_at`.
    pub(crate) fn find(started_at: u64, ended_at: u64, wake_at: u64, now: u64) -> Option<Self> {
        let ended_at = ended_at.max(started_at);
        // Nothing tells when in an overlong sleep the process froze, so none of that sleep counts.
        let has_overslept = now.saturating_sub(wake_at.max(ended_at)) > TOLERANCE_NS;
        let delay_ns = if has_overslept { now } else { ended_at } - started_at;
        let length_ns = delay_ns.saturating_sub(TOLERANCE_NS);
        (length_ns > 0).then_some(Self { length_ns, ended_at: now })
    }

    pub(crate) fn length_ns(self) -> u64 {
        self.length_ns
    }

    /// Moves the start of a wait, so that the absence is no part of it.
    pub(crate) fn shift_start(self, since: u64) -> u64 {
        self.shift_due(since, 0)
    }

    /// Moves the end of a wait of `period_ns`. One that began during the absence starts again.
    pub(super) fn shift_due(self, due: u64, period_ns: u64) -> u64 {
        due.saturating_add(self.length_ns).min(self.ended_at.saturating_add(period_ns))
    }
}

/// When to wake on the way to `deadline`.
///
/// A freeze shows only if the loop oversleeps, and one that ended just before a deadline would not.
/// So the loop wakes 1, 2, 4, 8 … seconds ahead of it. A freeze that goes unnoticed then leaves the
/// peer about as much time as it has taken, for a handful of turns in a long sleep.
#[inline]
pub(crate) fn next_waking(now: u64, deadline: u64) -> u64 {
    match (deadline.saturating_sub(now).saturating_sub(1) / LAST_SLEEP_NS).checked_ilog2() {
        Some(doublings) => deadline - (LAST_SLEEP_NS << doublings),
        None => deadline,
    }
}
