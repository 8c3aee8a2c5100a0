//! Each loop's counters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::CloseReason;

/// Written by one loop only, so it needs no locked instruction; read by anyone.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, count: usize) {
        self.set(self.get() + count as u64);
    }
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    pub(crate) turns: Counter,
    /// Time spent outside the wait.
    pub(crate) busy_ns: Counter,
    pub(crate) opened: Counter,
    pub(crate) refused: Counter,
    pub(crate) closed: [Counter; CloseReason::LABELS.len()],
    pub(crate) received_bytes: Counter,
    pub(crate) sent_bytes: Counter,
    /// Batches that went to the driver.
    pub(crate) writes: Counter,
    pub(crate) queued_bytes: Counter,
}
