//! Input that the codec has not used up. Only this is ever copied.

use std::mem;

use crate::budget::Budget;
use crate::buffer_pool::BUFFER_BYTES;

#[derive(Default)]
pub(crate) struct Unconsumed {
    buffer: Vec<u8>,
    /// Where in the buffer the unconsumed bytes begin.
    start: usize,
    /// The codec has seen all of it and wants more, so feeding it again is of no use yet.
    is_too_little: bool,
}

impl Unconsumed {
    pub(super) fn in_buffer(buffer: Vec<u8>) -> Self {
        Self { buffer, start: 0, is_too_little: false }
    }

    pub(super) fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Whether there is input that the codec has yet to look at.
    #[inline]
    pub(super) fn is_undecoded(&self) -> bool {
        !self.is_empty() && !self.is_too_little
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..]
    }

    /// The unconsumed bytes.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.buffer.len() - self.start
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// By how much the buffer must grow to take so many more bytes. It doubles while it is small beside
    /// the memory budget. Then it takes small steps, so that a message counts for little more than its length.
    pub(super) fn growth_for(&self, count: usize, budget: &Budget) -> usize {
        let (capacity, needed) = (self.buffer.capacity(), self.buffer.len() + count);
        if needed <= capacity {
            return 0;
        }
        let step = capacity.min(budget.limit_bytes() / 64).max(capacity / 16);
        let room_bytes = budget.limit_bytes().saturating_sub(budget.held_bytes());
        step.min((room_bytes / 2).max(capacity / 256)).max(needed - capacity)
    }

    /// Appends `bytes`, after growing by what [`growth_for`](Self::growth_for) has said.
    pub(super) fn push(&mut self, bytes: &[u8], growth: usize) {
        self.buffer.reserve_exact(self.buffer.capacity() + growth - self.buffer.len());
        self.buffer.extend_from_slice(bytes);
    }

    pub(super) fn set_too_little(&mut self, is_too_little: bool) {
        self.is_too_little = is_too_little;
    }

    /// Moves the rest to the front only once that is at most half, which keeps the copying linear.
    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start * 2 >= self.buffer.len() {
            self.buffer.drain(..mem::take(&mut self.start));
            self.buffer.shrink_to(BUFFER_BYTES.max(self.buffer.len() * 4));
        }
    }
}
