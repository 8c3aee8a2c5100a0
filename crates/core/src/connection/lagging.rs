//! Judging a subscriber by how long it has been behind.
//!
//! A subscriber *lags* from the publication that takes its backlog over the limit until it has read
//! enough to be below that again. The time is counted in sweeps, as the stall timeout is, so time in
//! which the server stood still does not count against the peer.

use super::ConnectionMut;
use super::timeouts::{SWEEPS, sweep_period};
use crate::error::CloseReason;
use crate::timers::Routine;

impl ConnectionMut<'_> {
    /// Starts the clock if the backlog is over the limit, unless it runs already.
    pub(crate) fn watch_lag(&mut self) {
        if self.is_over_backlog() {
            self.extras().lag_sweeps.get_or_insert(0);
            self.plan_lag_sweep();
        }
    }

    /// Stops the clock if the backlog is below the limit.
    pub(super) fn stop_lag_if_caught_up(&mut self) {
        if self.lag_sweeps().is_some() && !self.is_over_backlog() {
            self.extras().lag_sweeps = None;
        }
    }

    pub(crate) fn sweep_lagging(&mut self) {
        let Some(sweeps) = self.lag_sweeps().filter(|_| !self.life.is_dead()) else {
            return;
        };
        if self.all_queued_bytes() < self.toolbox.limits().backlog_bytes {
            self.extras().lag_sweeps = None;
            self.reclaim_extras();
        } else if sweeps < SWEEPS {
            self.extras().lag_sweeps = Some(sweeps + 1);
            self.plan_lag_sweep();
        } else {
            self.kill(CloseReason::Overflow);
        }
    }

    fn lag_sweeps(&self) -> Option<u8> {
        self.extras.as_ref()?.lag_sweeps
    }

    fn plan_lag_sweep(&mut self) {
        let period = sweep_period(self.toolbox.limits().lag_timeout);
        self.toolbox.plan_routine(Routine::SweepLagging, period);
    }
}
