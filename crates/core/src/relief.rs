//! What a loop does as the memory budget's pressure rises: it lets each connection queue less, frees
//! its spares, and stops accepting.

use std::mem;
use std::time::Duration;

use spheromak_driver::process::{return_free_memory, unmap_blocks_from};

use crate::accept::{AcceptHold, Acceptors};
use crate::budget::{Pressure, Shortage};
use crate::clock::nanos;
use crate::table::Table;
use crate::tidying::TidyHooks;
use crate::timers::Routine;

/// No event tells of a client that waits at a paused listener, so the loop looks this often.
const LOOK_PERIOD: Duration = Duration::from_millis(20);
/// Shared bytes come back only with the last of their holders, so closing some is soon followed by a new look.
const FOLLOW_UP: Duration = Duration::from_micros(200);
/// Comparing all holders is costly. If it does not help, it is repeated after pauses that double up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Clients that have waited for so long displace large holders of any kind.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Relief {
    /// The pressure that this loop has last acted on.
    pressure: Pressure,
    /// Since when clients have been seen to wait.
    waiting_since: Option<u64>,
    /// When the holders may next be compared, and the pause before that.
    compare_at: u64,
    pause: Duration,
}

impl Relief {
    /// Whether there is pressure, or was when this loop last acted.
    #[inline]
    pub(crate) fn is_needed(&self, table: &Table) -> bool {
        self.pressure.max(table.toolbox().account.budget().pressure()) > Pressure::Low
    }

    #[cold]
    pub(crate) fn act(&mut self, table: &mut Table, acceptors: &mut Acceptors, hooks: &TidyHooks) {
        let pressure = table.toolbox().account.budget().pressure();
        let before = mem::replace(&mut self.pressure, pressure);
        table.fit_allowance();
        if pressure >= Pressure::Tight {
            table.free_spare_buffers();
            if pressure > before {
                hooks.call_all(table.toolbox_mut());
            }
        }
        if !table.is_simulated() {
            steer_allocator(before, pressure, table.toolbox().account.budget().limit_bytes());
        }
        let toolbox = table.toolbox_mut();
        if pressure < Pressure::Full {
            *self = Self { pressure, ..Self::default() };
            return acceptors.release(toolbox, AcceptHold::Memory);
        }
        if before < Pressure::Full && acceptors.has_listeners() {
            let line = format_args!("the memory budget is nearly used up, so new clients wait");
            toolbox.log(log::Level::Warn, line);
        }
        acceptors.hold(toolbox, AcceptHold::Memory);
        if toolbox.loop_index() == 0 || acceptors.has_listeners() || acceptors.has_unopened() {
            toolbox.plan_routine(Routine::MakeRoom, LOOK_PERIOD);
        }
    }

    /// Takes the planned look, and has holders closed if they keep clients waiting or the server over its limit.
    pub(crate) fn make_room(&mut self, table: &mut Table, acceptors: &Acceptors) {
        let toolbox = table.toolbox_mut();
        let now = toolbox.clock();
        if !acceptors.has_waiting_clients(toolbox) {
            self.waiting_since = None;
        } else if self.waiting_since.is_none() {
            (self.waiting_since, self.compare_at, self.pause) = (Some(now), now, Duration::ZERO);
        }
        if self.pressure < Pressure::Full || now < self.compare_at {
            return;
        }
        let shortage = match self.waiting_since {
            None => Shortage::OverLimit,
            Some(since) if now - since < nanos(LONGEST_WAIT) => Shortage::ClientsWait,
            Some(_) => Shortage::ClientsAreShutOut,
        };
        if toolbox.account.budget().review(shortage, now) {
            self.pause = FOLLOW_UP;
            toolbox.plan_routine(Routine::MakeRoom, FOLLOW_UP);
        } else {
            self.pause = (self.pause * 2).clamp(LOOK_PERIOD, LONGEST_PAUSE);
        }
        self.compare_at = now + nanos(self.pause);
    }
}

/// What one thread has freed is of no use to another, so each could otherwise keep a budget's worth.
fn steer_allocator(before: Pressure, pressure: Pressure, budget_bytes: usize) {
    if before == Pressure::Low && pressure > Pressure::Low {
        // The least is the size of a long queue's buffers. A large budget must not take too many mappings.
        unmap_blocks_from((budget_bytes / 4096).max(128 * 1024));
    } else if before > Pressure::Low && pressure == Pressure::Low {
        unmap_blocks_from(usize::MAX);
    }
    if pressure >= Pressure::Tight {
        return_free_memory();
    }
}
