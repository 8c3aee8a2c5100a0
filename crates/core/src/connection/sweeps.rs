//! The idle and stall timeouts.
//!
//! A timer each would double the size of an idle connection, and cost a clock read on every message.
//! Instead each has two small counts, which traffic clears and a periodic sweep raises.

use std::time::Duration;

use super::Flags;
use crate::{CloseReason, Reactor};

const SWEEPS: u8 = 8;

fn period(timeout: Duration) -> Duration {
    (timeout / u32::from(SWEEPS)).max(Duration::from_micros(100))
}

impl Reactor {
    pub(super) fn start_idle_sweep(&mut self) {
        if let Some(timeout) = self.limits.idle_timeout
            && !std::mem::replace(&mut self.connections.is_idle_sweep_set, true)
        {
            self.later(period(timeout), Self::sweep_idle);
        }
    }

    #[inline]
    pub(super) fn start_stall_sweep(&mut self) {
        if !std::mem::replace(&mut self.connections.is_stall_sweep_set, true) {
            self.later(period(self.limits.stall_timeout), Self::sweep_stalled);
        }
    }

    fn sweep_idle(&mut self) {
        self.connections.is_idle_sweep_set = false;
        for slot in self.connections.all() {
            // One that waits for its link's other end is idle only if that one is.
            if self.has(slot, Flags::ENDED | Flags::OPENING | Flags::HELD_LINK) {
                continue;
            }
            // The kernel is asked once in a quiet spell, and again only while it holds something.
            let connection = &self.connections[slot];
            if connection.idle_sweeps == 1
                || connection.extra.as_ref().is_some_and(|extra| extra.undelivered > 0)
            {
                self.look_for_progress(slot);
            }
            let connection = &mut self.connections[slot];
            connection.idle_sweeps = connection.idle_sweeps.saturating_add(1);
            match connection.idle_sweeps > SWEEPS {
                true if connection.in_flight > 0 => self.kill(slot, CloseReason::Idle),
                true => self.close(slot, CloseReason::Idle),
                false => {}
            }
        }
        if !self.connections.is_empty() {
            self.start_idle_sweep();
        }
    }

    fn sweep_stalled(&mut self) {
        self.connections.is_stall_sweep_set = false;
        for slot in self.connections.all() {
            if self.has(slot, Flags::ENDED)
                || (self.connections[slot].in_flight == 0 && !self.is_lingering(slot))
            {
                self.forget_progress(slot);
                continue;
            }
            if self.look_for_progress(slot) == 0 && self.connections[slot].in_flight == 0 {
                continue;
            }
            self.connections[slot].stalled_sweeps += 1;
            if self.connections[slot].stalled_sweeps > SWEEPS {
                self.kill(slot, CloseReason::Stalled);
            }
            self.start_stall_sweep();
        }
    }

    /// Frees what was noted of a connection that is no longer blocked, unless the idle sweep will.
    fn forget_progress(&mut self, slot: u32) {
        if self.limits.idle_timeout.is_none()
            && let Some(extra) = &mut self.connections[slot].extra
            && std::mem::take(&mut extra.undelivered) > 0
        {
            self.recycle_extra(slot);
        }
    }

    /// A slow reader can take megabytes from the kernel before that asks for more. Returns what it holds.
    fn look_for_progress(&mut self, slot: u32) -> usize {
        let undelivered = self.driver.undelivered(slot);
        let before = std::mem::replace(&mut self.extra(slot).undelivered, undelivered);
        if before != 0 && before != undelivered {
            let connection = &mut self.connections[slot];
            (connection.idle_sweeps, connection.stalled_sweeps) = (0, 0);
        }
        self.recycle_extra(slot);
        undelivered
    }
}
