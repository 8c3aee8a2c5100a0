//! Giving memory back to the system once a busy spell is over.

use std::time::Duration;

use crate::Reactor;

const QUIET_SPELL: Duration = Duration::from_secs(5);
/// Less than either of these is not worth a wake-up.
const SPARE_BYTES: usize = 1024 * 1024;
const CROWD: usize = 256;

#[derive(Default)]
pub(crate) struct Tidying {
    is_planned: bool,
    /// The most connections since the last time.
    pub(super) peak: usize,
}

impl Reactor {
    #[inline]
    pub(super) fn plan_tidying(&mut self) {
        let connections = &self.connections;
        if !connections.tidying.is_planned
            && (self.has_crowd_left()
                || connections.outputs.bytes() + connections.inputs.bytes() > SPARE_BYTES)
        {
            self.connections.tidying.is_planned = true;
            let traffic = self.traffic();
            self.later(QUIET_SPELL, move |reactor| reactor.tidy(traffic));
        }
    }

    #[inline]
    fn has_crowd_left(&self) -> bool {
        self.connections.tidying.peak > CROWD + 4 * self.connections.len()
    }

    fn traffic(&self) -> u64 {
        self.counters().received_bytes.get() + self.counters().sent_bytes.get()
    }

    fn tidy(&mut self, earlier_traffic: u64) {
        self.connections.tidying.is_planned = false;
        if self.traffic() - earlier_traffic > SPARE_BYTES as u64 && !self.has_crowd_left() {
            return;
        }
        self.connections.tidying.peak = self.connections.len();
        (self.connections.outputs, self.connections.inputs) = Default::default();
        self.connections.spare_extras = Vec::new();
        self.shrink_topics();
        if self.group.host.is_none() {
            spheromak_driver::process::return_free_memory();
        }
    }
}
