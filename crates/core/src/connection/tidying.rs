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
    hooks: Vec<fn()>,
}

impl Reactor {
    /// Has this loop call `hook`, on its own thread, whenever it frees its spare buffers after a
    /// busy spell. A codec that keeps spare buffers in a thread-local frees them there.
    ///
    /// A hook that the loop already has is not added again, so
    /// [`Codec::attach`](crate::codec::Codec::attach) can add it for each connection.
    pub fn on_tidy(&mut self, hook: fn()) {
        let hooks = &mut self.connections.tidying.hooks;
        if !hooks.iter().any(|known| std::ptr::fn_addr_eq(*known, hook)) {
            hooks.push(hook);
        }
    }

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
        self.connections.tidying.traffic = self.traffic();
        self.connections.tidying.peak = self.connections.len();
        (self.connections.outputs, self.connections.inputs) = Default::default();
        self.connections.spare_extras = Vec::new();
        self.shrink_topics();
        for hook in self.connections.tidying.hooks.clone() {
            self.guard("a tidying hook", |_| hook());
        }
        if self.group.host.is_none() {
            spheromak_driver::process::return_free_memory();
        }
    }
}
