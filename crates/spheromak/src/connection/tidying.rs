//! Giving memory back to the system once a busy spell is over.

use std::time::Duration;

use crate::Reactor;

const QUIET_SPELL: Duration = Duration::from_secs(5);
/// Less than either of these is not worth a wake-up.
const BUSY_BYTES: u64 = 1024 * 1024;
const CROWD: usize = 256;

#[derive(Default)]
pub(crate) struct Tidying {
    is_planned: bool,
    /// The count of bytes received and sent, at the last time.
    traffic: u64,
    /// The most connections since the last time.
    pub(super) peak: usize,
}

impl Reactor {
    #[inline]
    pub(super) fn plan_tidying(&mut self) {
        if !self.connections.tidying.is_planned
            && (self.has_crowd_left() || self.was_busy_since(self.connections.tidying.traffic))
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

    #[inline]
    fn was_busy_since(&self, traffic: u64) -> bool {
        self.traffic() - traffic > BUSY_BYTES
    }

    #[inline]
    fn traffic(&self) -> u64 {
        self.counters().received_bytes.get() + self.counters().sent_bytes.get()
    }

    fn tidy(&mut self, earlier_traffic: u64) {
        self.connections.tidying.is_planned = false;
        if self.was_busy_since(earlier_traffic) && !self.has_crowd_left() {
            return;
        }
        self.connections.tidying =
            Tidying { is_planned: false, traffic: self.traffic(), peak: self.connections.len() };
        (self.connections.outputs, self.connections.inputs) = Default::default();
        self.connections.spare_extras = Vec::new();
        self.shrink_topics();
        #[cfg(feature = "websocket")]
        crate::websocket::drop_spares();
        if self.group.host.is_none() {
            spheromak_driver::process::return_free_memory();
        }
    }
}
