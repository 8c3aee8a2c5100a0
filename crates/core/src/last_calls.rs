//! The callbacks that a loop must call before it ends, however that comes about.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use crate::callback::LoopOnce;

#[derive(Default)]
pub(crate) struct LastCalls {
    /// Callbacks that wait for the answers of all loops, by their numbers. If this loop ends first,
    /// they are called with the answers that have come.
    awaiting: BTreeMap<u64, LoopOnce>,
    last_number: u64,
    /// The hooks of `on_stop`, in the order in which they were added.
    hooks: VecDeque<LoopOnce>,
    /// The error of the first hook that has failed.
    failure: Option<io::Error>,
}

impl LastCalls {
    /// Returns the number by which the callback is [taken](Self::take_awaiting).
    pub(crate) fn add_awaiting(&mut self, callback: LoopOnce) -> u64 {
        self.last_number += 1;
        self.awaiting.insert(self.last_number, callback);
        self.last_number
    }

    pub(crate) fn take_awaiting(&mut self, number: u64) -> Option<LoopOnce> {
        self.awaiting.remove(&number)
    }

    pub(crate) fn take_oldest_awaiting(&mut self) -> Option<LoopOnce> {
        self.awaiting.pop_first().map(|(_, callback)| callback)
    }

    pub(crate) fn add_hook(&mut self, hook: LoopOnce) {
        self.hooks.push_back(hook);
    }

    pub(crate) fn take_hook(&mut self) -> Option<LoopOnce> {
        self.hooks.pop_front()
    }

    pub(crate) fn note_failure(&mut self, error: io::Error) {
        self.failure.get_or_insert(error);
    }

    /// Whether all the hooks that have run have succeeded.
    pub(crate) fn take_outcome(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }
}
