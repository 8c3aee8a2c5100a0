//! Which connections the loop has to service before it sleeps.

use std::mem;

/// How much service a connection is to get in this turn or the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    /// Its queued output is to go to the driver.
    Flush,
    /// Something else has changed too, which may call for a callback or a step toward its end.
    Everything,
}

/// The slots of the connections that need service. A slot that has had it since is passed over.
#[derive(Default)]
pub(crate) struct Agenda {
    slots: Vec<u32>,
    /// The list that was worked through last, kept for its allocation.
    spare: Vec<u32>,
}

impl Agenda {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub(super) fn push(&mut self, slot: u32) {
        self.slots.push(slot);
    }

    /// Takes the list, and starts a new one. [Give it back](Self::give_back) afterwards.
    pub(crate) fn take(&mut self) -> Vec<u32> {
        mem::replace(&mut self.slots, mem::take(&mut self.spare))
    }

    pub(crate) fn give_back(&mut self, mut slots: Vec<u32>) {
        slots.clear();
        self.spare = slots;
    }
}
