//! Each connection's share of a turn.
//!
//! The driver bounds the input that one turn brings, but a little input can cause much work, as when
//! it is inflated. Whoever does such work reports it. A connection that has had its share *rests*:
//! its input is held until the next turn, so the others are served first.

use crate::by_slot::BySlot;

/// The work that makes a connection's share of one turn, in bytes copied or produced.
const SHARE_BYTES: usize = 256 * 1024;

/// The work that connections have reported in this turn, by slot. Most turns have none.
#[derive(Default)]
pub(crate) struct TurnShares {
    work_bytes: BySlot<usize>,
    /// The slots that have an entry there.
    slots: Vec<u32>,
    is_anyone_resting: bool,
}

impl TurnShares {
    /// Counts some work. Returns whether the connection has had its share, and is to rest.
    pub(crate) fn spend(&mut self, slot: u32, bytes: usize) -> bool {
        let work_bytes = self.work_bytes.get(slot).map_or(bytes, |sum| sum.saturating_add(bytes));
        if self.work_bytes.insert(slot, work_bytes).is_none() {
            self.slots.push(slot);
        }
        let is_spent = work_bytes >= SHARE_BYTES;
        self.is_anyone_resting |= is_spent;
        is_spent
    }

    /// Whether a connection waits for the next turn, so that the loop must not sleep.
    #[inline]
    pub(crate) fn is_anyone_resting(&self) -> bool {
        self.is_anyone_resting
    }

    /// Forgets the work of one connection, and returns its slot. A new turn does so for all of them.
    #[inline]
    pub(crate) fn renew_next(&mut self) -> Option<u32> {
        let slot = self.slots.pop()?;
        self.work_bytes.remove(slot);
        self.is_anyone_resting = false;
        Some(slot)
    }

    pub(crate) fn shrink(&mut self) {
        self.work_bytes.shrink();
        self.slots.shrink_to_fit();
    }
}
