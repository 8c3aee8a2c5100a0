//! Has streams with much input take turns, so that a turn stays short for the others.

use std::collections::VecDeque;
use std::collections::vec_deque::Drain;

/// Streams whose last read filled the buffer, and that wait for their next.
#[derive(Default)]
pub(crate) struct Rota(VecDeque<u32>);

impl Rota {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn push(&mut self, slot: u32) {
        self.0.push_back(slot);
    }

    /// Those that read in this turn: a quarter of them, or one for each four `events`, so that a
    /// crowd of small messages cannot starve them either.
    pub(crate) fn next_turn(&mut self, events: usize) -> Drain<'_, u32> {
        let count = (self.0.len().max(events) / 4).max(1);
        self.0.drain(..count.min(self.0.len()))
    }
}
