//! How a link ends.
//!
//! No event tells that a peer has taken what the kernel held for it, and a reset would discard that.
//! So an end that is half-closed or cut keeps a *vigil*: it looks from time to time whether bytes move.

use std::mem;
use std::time::Duration;

use super::Links;
use crate::clock::nanos;
use crate::connection::Hold;
use crate::error::CloseReason;
use crate::table::Table;
use crate::timers::{Chore, Key};

/// So many looks make one half-closed timeout.
const LOOKS: u32 = 8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE_WHEN_CUT: Duration = Duration::from_secs(1);

pub(super) struct Vigil {
    next_look: Option<Key>,
    /// What the link had yet to deliver at the last look.
    undelivered_bytes: usize,
    /// When bytes were last seen to move, on the running clock.
    moved_at: u64,
}

impl Links {
    /// One end closes or has failed, so the other follows. This does nothing for a connection that
    /// is not linked.
    pub(crate) fn unlink(&mut self, table: &mut Table, slot: u32) {
        let Some(end) = self.ends.get(slot) else {
            return;
        };
        let partner = end.partner;
        if end.is_cut {
            table.get_mut(slot).kill(CloseReason::Aborted);
        }
        self.end_vigil(table, slot);
        let Some(partner) = partner else {
            return;
        };
        self.end_vigil(table, partner);
        for end in [slot, partner] {
            self.end(end).partner = None;
            table.get_mut(end).release(Hold::Link);
        }
        if table.get(slot).is_ending_well() {
            table.get_mut(partner).close_in_order();
        } else if !table.get(partner).life().is_closing() {
            self.end(partner).is_cut = true;
            self.begin_vigil(table, partner);
        }
    }

    pub(super) fn begin_vigil(&mut self, table: &mut Table, slot: u32) {
        self.end_vigil(table, slot);
        let moved_at = table.toolbox().running_clock();
        let vigil = Vigil { next_look: None, undelivered_bytes: 0, moved_at };
        self.end(slot).vigil = Some(Box::new(vigil));
        self.look(table, slot);
    }

    fn end_vigil(&mut self, table: &mut Table, slot: u32) {
        if let Some(key) = self.end(slot).vigil.take().and_then(|vigil| vigil.next_look) {
            table.toolbox_mut().timers.cancel(key);
        }
    }

    /// Sees whether bytes have moved since the last look. It ends the link if it has waited enough,
    /// and plans the next look otherwise.
    pub(crate) fn look(&mut self, table: &mut Table, slot: u32) {
        let (now, limits) = (table.toolbox().running_clock(), *table.toolbox().limits());
        let end = self.end(slot);
        let Some(vigil) = &mut end.vigil else {
            return;
        };
        let slots = end.partner.into_iter().chain([slot]);
        let undelivered_bytes = slots.clone().map(|it| table.get_mut(it).undelivered_bytes()).sum();
        let before = mem::replace(&mut vigil.undelivered_bytes, undelivered_bytes);
        if mem::take(&mut end.has_traffic) || before != undelivered_bytes {
            vigil.moved_at = now;
        }
        let quiet_ns = now.saturating_sub(vigil.moved_at);
        let pause = if end.is_cut {
            if undelivered_bytes == 0 || quiet_ns >= nanos(limits.stall_timeout) {
                return table.get_mut(slot).kill(CloseReason::Aborted);
            }
            Duration::from_nanos(quiet_ns / 2).min(LONGEST_PAUSE_WHEN_CUT)
        } else {
            if quiet_ns >= nanos(limits.half_closed_timeout).max(1) {
                return slots.for_each(|it| table.get_mut(it).kill(CloseReason::Idle));
            }
            limits.half_closed_timeout / LOOKS
        };
        let look = Chore::LookAtLink(slot);
        vigil.next_look = Some(table.toolbox_mut().plan(look, pause.max(SHORTEST_PAUSE)));
    }
}
