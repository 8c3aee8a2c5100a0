//! One loop's part of the budget. It is kept in plain fields, so that counting costs a message nothing.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use spheromak_driver::Addition;

use super::segments::Segments;
use super::{Budget, Pressure, Standing, Tab};

/// A connection that holds no more than this has no tab. A small budget has a lower figure.
const LITTLE_BYTES: usize = 8 * 1024;
/// Within a turn, a loop reports once what it holds has changed by so many times that.
const STEP: usize = 8;

/// What the loop holds is its count of queued output, which it keeps anyway, plus the two sums here.
pub(crate) struct Account {
    budget: Arc<Budget>,
    little_bytes: usize,
    /// What the connections with a tab hold beyond the length of their output. Files and shared bytes
    /// make that negative.
    surplus_bytes: isize,
    /// The connections themselves and their subscriptions, as of the last turn.
    fixed_bytes: usize,
    reported_bytes: isize,
    reported_spare_bytes: usize,
    /// The budget's last announcement that this loop has closed its condemned connections for.
    seen_edition: u64,
    segments: Segments,
    /// The tabs of the connections that have ended while the driver has shared bytes of theirs, by slot.
    parting: BTreeMap<u32, Arc<Tab>>,
}

impl Account {
    pub(crate) fn new(budget: Arc<Budget>) -> Self {
        Self {
            little_bytes: LITTLE_BYTES.min(budget.limit_bytes() / 4096),
            budget,
            surplus_bytes: 0,
            fixed_bytes: 0,
            reported_bytes: 0,
            reported_spare_bytes: 0,
            seen_edition: 0,
            segments: Segments::default(),
            parting: BTreeMap::new(),
        }
    }

    #[inline]
    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Copies `bytes` to where they count once, and follow the last that had the same `row`.
    pub(crate) fn append_shared(&mut self, row: u64, bytes: &[u8]) -> Addition {
        self.segments.append(&self.budget, row, bytes)
    }

    pub(crate) fn shrink(&mut self) {
        self.segments.shrink();
    }

    /// A connection has ended, but the driver has yet to give back a batch with `shared_bytes`. They
    /// count until then, so its tab goes on showing them, or another would be closed to free the same room.
    #[cold]
    pub(crate) fn begin_parting(&mut self, slot: u32, tab: &Arc<Tab>, shared_bytes: usize) {
        let standing = Standing { shared_bytes, is_under_way: true, ..Standing::default() };
        tab.show(tab.holder_id(), standing);
        self.parting.insert(slot, tab.clone());
    }

    /// The driver has nothing left of the connection in that slot.
    #[inline]
    pub(crate) fn end_parting(&mut self, slot: u32) {
        if let Some(tab) = self.parting.remove(&slot) {
            tab.vacate();
        }
    }

    /// The most that a connection may hold without a tab.
    #[inline]
    pub(crate) fn little_bytes(&self) -> usize {
        self.little_bytes
    }

    /// Notes a change in one connection's surplus. `queued_bytes` is the loop's count of queued output.
    #[inline]
    pub(crate) fn adjust(&mut self, change: isize, queued_bytes: u64) {
        self.surplus_bytes += change;
        if self.unreported_bytes(queued_bytes).unsigned_abs() > STEP * self.little_bytes {
            self.report(queued_bytes);
        }
    }

    /// Reports all that has changed, at the end of a turn.
    #[inline]
    pub(crate) fn settle(&mut self, queued_bytes: u64, fixed_bytes: usize, spare_bytes: usize) {
        self.fixed_bytes = fixed_bytes;
        let spare_before = mem::replace(&mut self.reported_spare_bytes, spare_bytes);
        if spare_bytes != spare_before {
            let change = spare_bytes as isize - spare_before as isize;
            self.budget.spare_bytes.fetch_add(change, Relaxed);
        }
        // Under pressure it looks in any case, since what destructors give back is not announced.
        if self.unreported_bytes(queued_bytes) != 0
            || spare_bytes != spare_before
            || self.budget.pressure() != Pressure::Low
        {
            self.report(queued_bytes);
        }
    }

    #[inline]
    fn unreported_bytes(&self, queued_bytes: u64) -> isize {
        queued_bytes as isize + self.surplus_bytes + self.fixed_bytes as isize - self.reported_bytes
    }

    fn report(&mut self, queued_bytes: u64) {
        let change = self.unreported_bytes(queued_bytes);
        self.reported_bytes += change;
        self.budget.held_bytes.fetch_add(change, Relaxed);
        self.budget.react();
    }

    /// Whether connections may have been condemned since this loop last [took the news](Self::take_news).
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.budget.edition() != self.seen_edition
    }

    pub(crate) fn take_news(&mut self) {
        self.seen_edition = self.budget.edition();
    }
}
