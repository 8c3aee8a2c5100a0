//! Each connection's share of a turn.
//!
//! The driver bounds the input that one turn brings, but a little input can cause much work, as when
//! it is inflated. Whoever does such work reports it. A connection that has had its share *rests*:
//! its input is held until the next turn, so the others are served first.

use std::collections::BTreeMap;

/// The work that makes a connection's share of one turn, in bytes copied or produced.
const SHARE_BYTES: usize = 256 * 1024;

/// The work that connections have reported in this turn, by slot. Most turns have none.
#[derive(Default)]
pub(crate) struct TurnShares {
    work_bytes: BTreeMap<u32, usize>,
    is_anyone_resting: bool,
}

impl TurnShares {
    /// Counts some work. Returns whether the connection has had its share, and is to rest.
    pub(crate) fn spend(&mut self, slot: u32, bytes: usize) -> bool {
        let work_bytes = self.work_bytes.entry(slot).or_default();
        *work_bytes = work_bytes.saturating_add(bytes);
        let is_spent = *work_bytes >= SHARE_BYTES;
        self.is_anyone_resting |= is_spent;
        is_spent
    }

    /// Whether a connection waits for the next turn, so that the loop must not sleep.
    #[inline]
    pub(crate) fn is_anyone_resting(&self) -> bool {
        self.is_anyone_resting
    }

    #[inline]
    pub(crate) fn is_untouched(&self) -> bool {
        self.work_bytes.is_empty()
    }

    /// The slots of the connections that rest.
    pub(crate) fn into_resting(self) -> impl Iterator<Item = u32> {
        let spent = self.work_bytes.into_iter().filter(|&(_, bytes)| bytes >= SHARE_BYTES);
        spent.map(|(slot, _)| slot)
    }
}
