//! Callbacks that wait for a point in the output to be sent. Such a point is a mark in the queue.

use std::collections::VecDeque;

use crate::callback::SentCallback;

#[derive(Default)]
pub(super) struct Marks {
    /// Each with the serial of its mark.
    waiting: VecDeque<(u32, SentCallback)>,
    /// The marks that have been sent, and whose callbacks are yet to run.
    passed: VecDeque<u32>,
    /// The callbacks that came when the connection took no more output.
    refused: VecDeque<SentCallback>,
    fence: Option<Fence>,
}

/// A mark that has no callback. A switch of handlers waits for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fence {
    Queued(u32),
    Passed,
}

impl Marks {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.refused.is_empty()
    }

    /// An estimate, since a callback may own more than can be seen of it.
    pub(super) fn held_bytes(&self) -> usize {
        (self.waiting.len() + self.refused.len()) * 64
    }

    pub(super) fn is_awaited(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn wait_for(&mut self, mark: u32, callback: SentCallback) {
        self.waiting.push_back((mark, callback));
    }

    pub(super) fn refuse(&mut self, callback: SentCallback) {
        self.refused.push_back(callback);
    }

    pub(super) fn set_fence(&mut self, mark: u32) {
        self.fence = Some(Fence::Queued(mark));
    }

    /// `None` if no fence has been set.
    pub(super) fn is_fence_passed(&self) -> Option<bool> {
        self.fence.map(|fence| fence == Fence::Passed)
    }

    pub(super) fn pass(&mut self, marks: impl Iterator<Item = u32>) {
        for mark in marks {
            if self.fence == Some(Fence::Queued(mark)) {
                self.fence = Some(Fence::Passed);
            } else {
                self.passed.push_back(mark);
            }
        }
    }

    /// The next callback whose mark has been sent.
    pub(super) fn pop_passed(&mut self) -> Option<SentCallback> {
        loop {
            let mark = self.passed.pop_front()?;
            if let Some(position) = self.waiting.iter().position(|waiting| waiting.0 == mark) {
                return self.waiting.remove(position).map(|waiting| waiting.1);
            }
        }
    }

    /// The callbacks that are left when the connection ends, or their handler leaves it.
    pub(super) fn into_unsent(self) -> Vec<SentCallback> {
        self.waiting.into_iter().map(|waiting| waiting.1).chain(self.refused).collect()
    }
}
