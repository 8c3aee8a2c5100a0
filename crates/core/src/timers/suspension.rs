//! Keeping a connection's timers from calling back for a while.
//!
//! A timer that comes due meanwhile stays in the queue, unset, where it can still be cancelled or
//! reset. Afterwards it gets its old deadline back, so the timers run in their order.

use super::{Key, Timer, Timers};

pub(super) struct Suspension {
    /// A timer that was due before this time still runs. Otherwise a connection that is suspended
    /// again and again could keep it waiting for ever.
    since: u64,
    /// The timers that have come due, with their deadlines.
    overdue: Vec<(Key, u64)>,
}

impl Timers {
    /// Holds back the timers that the user has set for a connection. The library's deadlines go on.
    pub(crate) fn suspend(&mut self, slot: u32, now: u64) {
        self.suspensions.entry(slot).or_insert(Suspension { since: now, overdue: Vec::new() });
    }

    pub(crate) fn end_suspension(&mut self, slot: u32) {
        for (key, due) in self.suspensions.remove(&slot).into_iter().flat_map(|it| it.overdue) {
            if self.queue.is_unset(key) {
                self.queue.reset(key, due);
            }
        }
    }

    /// Returns whether a timer that has come due is held back.
    #[inline]
    pub(super) fn hold_back(&mut self, key: Key, due: u64) -> bool {
        if !self.suspensions.is_empty()
            && let Some(Timer::Connection(timer)) = self.queue.get_mut(key)
            && timer.callback.is_some()
            && let Some(suspension) = self.suspensions.get_mut(&timer.slot)
            && due >= suspension.since
        {
            suspension.overdue.push((key, due));
            return true;
        }
        false
    }
}
