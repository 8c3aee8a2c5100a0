//! Deciding when a busy spell is over, so that the loop gives its spare memory back.

use std::sync::Mutex;
use std::time::Duration;

use crate::lock::lock;
use crate::table::Table;
use crate::timers::Routine;
use crate::toolbox::Toolbox;

const QUIET_SPELL: Duration = Duration::from_secs(5);
/// Less traffic than this, or a smaller crowd than this that has left, is not worth a wake-up.
const BUSY_BYTES: u64 = 1024 * 1024;
const CROWD: usize = 256;

#[derive(Default)]
pub(crate) struct Tidying {
    /// The loop's count of bytes received and sent, when it last tidied.
    traffic_when_tidied: u64,
    /// The same when the next look was planned.
    traffic_when_planned: u64,
    /// The most connections since it last tidied.
    most_connections: usize,
}

impl Tidying {
    /// Plans a look after a quiet spell, if the loop has been busy since it last tidied.
    #[inline]
    pub(crate) fn plan(&mut self, table: &mut Table) {
        self.most_connections = self.most_connections.max(table.len());
        if table.toolbox().timers.is_planned(Routine::Tidy) {
            return;
        }
        let traffic = traffic(table);
        if self.has_crowd_left(table) || traffic - self.traffic_when_tidied > BUSY_BYTES {
            self.traffic_when_planned = traffic;
            table.toolbox_mut().plan_routine(Routine::Tidy, QUIET_SPELL);
        }
    }

    /// Takes the planned look. Returns whether the loop is to tidy now.
    pub(crate) fn look(&mut self, table: &Table) -> bool {
        let is_busy = traffic(table) - self.traffic_when_planned > BUSY_BYTES;
        if is_busy && !self.has_crowd_left(table) {
            return false;
        }
        (self.traffic_when_tidied, self.most_connections) = (traffic(table), table.len());
        true
    }

    #[inline]
    fn has_crowd_left(&self, table: &Table) -> bool {
        self.most_connections > CROWD + 4 * table.len()
    }
}

#[inline]
fn traffic(table: &Table) -> u64 {
    let counters = table.toolbox().counters();
    counters.received_bytes.get() + counters.sent_bytes.get()
}

/// The user's functions that free spare memory. Every loop of a server calls all of them, because a
/// connection may have moved to it from the loop where its codec added one.
#[derive(Default)]
pub(crate) struct TidyHooks(Mutex<Vec<fn()>>);

impl TidyHooks {
    pub(crate) fn add(&self, hook: fn()) {
        let mut hooks = lock(&self.0);
        if !hooks.iter().any(|known| std::ptr::fn_addr_eq(*known, hook)) {
            hooks.push(hook);
        }
    }

    pub(crate) fn call_all(&self, toolbox: &mut Toolbox) {
        let hooks = lock(&self.0).clone();
        for hook in hooks {
            toolbox.guard("a tidying hook", hook);
        }
    }
}
