//! What a loop does as the memory budget's pressure rises: it frees its spares, and stops accepting.

use std::mem;
use std::time::Duration;

use crate::accept::{AcceptHold, Acceptors};
use crate::budget::Pressure;
use crate::table::Table;
use crate::tidying::TidyHooks;
use crate::timers::Routine;

/// Once accepting has stopped, the server looks for connections that keep it so after the first of
/// these pauses. If closing some would not help, it looks again after pauses that double up to the second.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const RAREST_LOOK: Duration = Duration::from_millis(500);

pub(crate) struct Relief {
    /// The pressure that this loop has last acted on.
    pressure: Pressure,
    pause: Duration,
}

impl Default for Relief {
    fn default() -> Self {
        Self { pressure: Pressure::Low, pause: FIRST_LOOK }
    }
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
        if pressure > Pressure::Low {
            table.free_spare_buffers();
        }
        let toolbox = table.toolbox_mut();
        if pressure > before {
            hooks.call_all(toolbox);
        }
        if pressure < Pressure::Full {
            self.pause = FIRST_LOOK;
            return acceptors.release(toolbox, AcceptHold::Memory);
        }
        acceptors.hold(toolbox, AcceptHold::Memory);
        if toolbox.loop_index() == 0 {
            toolbox.plan_routine(Routine::MakeRoom, self.pause);
        }
    }

    /// Takes the planned look.
    pub(crate) fn make_room(&mut self, table: &Table) {
        if self.pressure == Pressure::Full {
            let toolbox = table.toolbox();
            toolbox.account.budget().make_room_for_clients(toolbox.clock());
            self.pause = (self.pause * 2).min(RAREST_LOOK);
        }
    }
}
