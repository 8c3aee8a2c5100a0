//! When something last happened on the connections that want to know.

use std::num::NonZero;

use super::Absence;
use crate::by_slot::BySlot;

/// A time for each stamped connection. The others cost no memory and no reading of the clock.
#[derive(Default)]
pub(super) struct Stamps(BySlot<NonZero<u64>>);

impl Stamps {
    #[inline]
    pub(super) fn get(&self, slot: u32) -> Option<u64> {
        self.0.get(slot).map(|time| time.get())
    }

    pub(super) fn set(&mut self, slot: u32, time: u64) {
        self.0.insert(slot, NonZero::new(time).unwrap_or(NonZero::<u64>::MIN));
    }

    /// Begins to stamp the connection, if that has not begun before.
    pub(super) fn start(&mut self, slot: u32, now: u64) {
        if self.get(slot).is_none() {
            self.set(slot, now);
        }
    }

    pub(super) fn remove(&mut self, slot: u32) -> Option<u64> {
        self.0.remove(slot).map(NonZero::get)
    }

    pub(super) fn excuse(&mut self, absence: Absence) {
        for (_, time) in self.0.iter_mut() {
            *time = NonZero::new(absence.shift_start(time.get())).unwrap_or(*time);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.0.shrink();
    }
}
