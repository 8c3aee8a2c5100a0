//! Telling codecs that their peers have gone silent.
//!
//! A protocol with a heartbeat watches every one of its connections, and an ordinary timer for each
//! would nearly double their size. A watch needs no callback and no id, so it takes far less.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZero;
use std::time::Duration;

use super::Absence;
use crate::by_slot::BySlot;

const NANOS_PER_MILLI: u64 = 1_000_000;

/// One connection's watch.
#[derive(Clone, Copy)]
pub(super) struct SilenceWatch {
    period_ms: NonZero<u32>,
    /// How many periods in a row have passed without input.
    silent_periods: u32,
    /// When to check next.
    due: u64,
}

impl SilenceWatch {
    pub(super) fn new(now: u64, period: Duration) -> Self {
        let millis = period.as_nanos().div_ceil(NANOS_PER_MILLI.into());
        let period_ms = NonZero::new(millis.try_into().unwrap_or(u32::MAX));
        let period_ms = period_ms.unwrap_or(NonZero::<u32>::MIN);
        let mut watch = Self { period_ms, silent_periods: 0, due: 0 };
        watch.due = watch.one_period_after(now);
        watch
    }

    fn one_period_after(&self, time: u64) -> u64 {
        time.saturating_add(self.period_ns())
    }

    fn period_ns(&self) -> u64 {
        u64::from(self.period_ms.get()) * NANOS_PER_MILLI
    }
}

/// When to look at the watch in a slot. It is packed, since padding would add a third to it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(4))]
struct Check {
    due: u64,
    slot: u32,
}

#[derive(Default)]
pub(super) struct Silences {
    watches: BySlot<SilenceWatch>,
    watch_count: usize,
    /// Each watch's next check. The check of a watch that has ended stays
    /// until it comes up, or until there are too many such.
    checks: BinaryHeap<Reverse<Check>>,
}

impl Silences {
    /// Starts a watch, in place of an earlier one.
    pub(super) fn insert(&mut self, slot: u32, watch: SilenceWatch) {
        self.remove(slot);
        self.watches.insert(slot, watch);
        self.watch_count += 1;
        self.checks.push(Reverse(Check { due: watch.due, slot }));
    }

    pub(super) fn remove(&mut self, slot: u32) -> Option<SilenceWatch> {
        let watch = self.watches.remove(slot)?;
        self.watch_count -= 1;
        if self.watch_count == 0 || self.checks.len() > 2 * self.watch_count + 1024 {
            self.drop_outdated_checks();
        }
        Some(watch)
    }

    /// Puts a watch's next check off by the pause that ends `now`, and keeps its count.
    pub(super) fn resume(&mut self, slot: u32, now: u64, pause_ns: u64) {
        if let Some(&watch) = self.watches.get(slot) {
            // A watch that began during the pause has had only a part of it.
            let due = watch.due.saturating_add(pause_ns).min(watch.one_period_after(now));
            self.insert(slot, SilenceWatch { due, ..watch });
        }
    }

    /// Puts every watch's next check off, and keeps the counts.
    pub(super) fn excuse(&mut self, absence: Absence) {
        self.checks.clear();
        self.checks.extend(self.watches.iter_mut().map(|(slot, watch)| {
            watch.due = absence.shift_due(watch.due, watch.period_ns());
            Reverse(Check { due: watch.due, slot })
        }));
    }

    /// Has the period that has just been reported count as the first.
    pub(super) fn restart_count(&mut self, slot: u32) {
        if let Some(watch) = self.watches.get_mut(slot) {
            watch.silent_periods = 1;
        }
    }

    #[inline]
    pub(super) fn next_deadline(&self) -> Option<u64> {
        self.checks.peek().map(|Reverse(check)| check.due)
    }

    /// Makes the earliest check, which must be due. If its connection has been silent for a whole
    /// period, this returns the slot and the number of such periods in a row.
    ///
    /// `heard_at` gives the time of a connection's last input, or `None` while its input is paused.
    /// A paused watch gets no further check until it is [resumed](Self::resume).
    pub(super) fn check(
        &mut self,
        now: u64,
        heard_at: impl FnOnce(u32) -> Option<u64>,
    ) -> Option<(u32, u32)> {
        let Reverse(Check { due, slot }) = self.checks.pop()?;
        let watch = self.watches.get_mut(slot).filter(|watch| watch.due == due)?;
        let silent_at = watch.one_period_after(heard_at(slot)?);
        if silent_at > due {
            watch.silent_periods = 0;
        }
        let is_silent = silent_at <= now;
        if is_silent {
            // The next period starts now, so the peer has all of it to answer, however late this is.
            watch.due = watch.one_period_after(now);
            watch.silent_periods = watch.silent_periods.saturating_add(1);
        } else {
            watch.due = silent_at;
        }
        self.checks.push(Reverse(Check { due: watch.due, slot }));
        is_silent.then_some((slot, watch.silent_periods))
    }

    pub(super) fn shrink(&mut self) {
        self.drop_outdated_checks();
        self.checks.shrink_to_fit();
        self.watches.shrink();
    }

    fn drop_outdated_checks(&mut self) {
        self.checks.retain(|&Reverse(Check { due, slot })| {
            self.watches.get(slot).is_some_and(|watch| watch.due == due)
        });
    }
}
