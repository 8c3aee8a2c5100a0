//! Lets other threads wake a loop, with a system call only if it sleeps.

use super::sync::{AtomicU8, Ordering};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const RUNG: u8 = 2;

/// A sender queues its work under a lock and then rings. The loop answers and then takes that lock.
pub(crate) struct Doorbell(AtomicU8);

impl Doorbell {
    pub(crate) fn new() -> Self {
        Self(AtomicU8::new(AWAKE))
    }

    /// Returns whether the caller must wake the loop: true once a sleep.
    #[inline]
    pub(crate) fn ring(&self) -> bool {
        // If the loop has answered and missed this work, the queue's lock makes the answer visible.
        self.0.load(Ordering::Relaxed) != RUNG && self.0.swap(RUNG, Ordering::AcqRel) == ASLEEP
    }

    /// Returns whether the loop may sleep.
    #[inline]
    pub(crate) fn doze(&self) -> bool {
        self.0.compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    /// Marks the loop awake. Returns whether it must look at its queues.
    #[inline]
    pub(crate) fn answer(&self) -> bool {
        self.0.load(Ordering::Relaxed) != AWAKE && self.0.swap(AWAKE, Ordering::AcqRel) == RUNG
    }
}
