//! Pausing connections that publish faster than the loops deliver.

use std::time::Duration;

use crate::connection::Hold;
use crate::directory::ConnId;
use crate::phase::Phase;
use crate::table::Table;
use crate::timers::Routine;

/// Publishers pause while a loop has this much unread. It is well below the default backlog limit,
/// so that one delivery does not make a subscriber lag that keeps up.
pub(crate) const UNREAD_BYTES: usize = 512 * 1024;

/// No event tells that another loop has caught up. So this one looks again after a pause, which
/// doubles from the first of these to the second.
const FIRST_RECHECK: Duration = Duration::from_micros(200);
const LONGEST_RECHECK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Throttle {
    held: Vec<ConnId>,
    recheck: Duration,
}

impl Throttle {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn hold(&mut self, table: &mut Table, slot: u32) {
        table.get_mut(slot).hold(Hold::Publishing);
        self.held.push(table.get(slot).id());
    }

    /// Lets the publishers go on if the loops have caught up, or else plans to look again.
    pub(super) fn release_or_wait(&mut self, table: &mut Table, most_unread_bytes: usize) {
        if most_unread_bytes <= UNREAD_BYTES / 2 || table.toolbox().phase() == Phase::Stopping {
            self.recheck = Duration::ZERO;
            for id in std::mem::take(&mut self.held) {
                if let Some(slot) = table.find(id) {
                    table.get_mut(slot).release(Hold::Publishing);
                    table.get_mut(slot).resume_callbacks();
                }
            }
        } else if !table.toolbox().timers.is_planned(Routine::RecheckPublishers) {
            self.recheck = (self.recheck * 2).clamp(FIRST_RECHECK, LONGEST_RECHECK);
            table.toolbox_mut().plan_routine(Routine::RecheckPublishers, self.recheck);
        }
    }
}
