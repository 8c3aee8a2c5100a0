//! How many more clients the process has descriptors for.
//!
//! A server that accepted until none was left could not serve those whom it had accepted, since they
//! need outbound connections, files and pipes. So accepting stops short of the limit.
//!
//! Only the system knows how many descriptors the whole process has. It is asked now and then, and each
//! answer grants a share of what is spare, so it is asked more often as the limit comes nearer.

use std::mem;
use std::time::Duration;

use spheromak_driver::process::DescriptorUse;

use crate::clock::nanos;
use crate::group::{Group, Port};
use crate::host;
use crate::toolbox::Toolbox;

/// The reserve is an eighth of the limit, but no more than this.
const LARGEST_RESERVE: usize = 256;
/// With fewer spare descriptors than this, one full queue of clients, and a descriptor more for each,
/// could take them all. The driver must then accept carefully.
const PLENTY: usize = 10_000;
/// A count is trusted for this long, or for a thousand times as long as it took.
const FRESH: Duration = Duration::from_millis(10);
/// A count that took longer than this is not repeated until twenty times as long has passed.
const QUICK: Duration = Duration::from_millis(1);

/// What a loop is to do about its next client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    Enough,
    /// Only the reserve is left.
    Short,
    /// It is too early to count again.
    Unknown,
}

#[derive(Default)]
pub(super) struct Headroom {
    /// How many more clients this loop may accept before it counts again.
    grant: usize,
    /// It also counts again when the server has this many connections, since other loops add some too.
    recount_at_connections: usize,
    is_plenty: bool,
    /// A shortage has been logged, and has not been properly over since.
    is_shortage_logged: bool,
    counted_at: u64,
    /// How long that count took.
    cost_ns: u64,
}

impl Headroom {
    pub(super) fn is_plenty(&self) -> bool {
        self.is_plenty
    }

    /// Returns whether the present shortage has yet to be logged, which the caller then does.
    pub(super) fn begin_shortage(&mut self) -> bool {
        !mem::replace(&mut self.is_shortage_logged, true)
    }

    pub(super) fn note_client(&mut self) {
        self.grant = self.grant.saturating_sub(1);
    }

    /// The system has refused a descriptor, whatever the last count said.
    pub(super) fn note_exhausted(&mut self) {
        self.grant = 0;
    }

    pub(super) fn room(&mut self, group: &Group, toolbox: &Toolbox) -> Room {
        let now = toolbox.clock();
        let age_ns = now - self.counted_at;
        let is_fresh = age_ns < nanos(FRESH).max(self.cost_ns * 1000)
            && (self.is_plenty || connections(group) < self.recount_at_connections);
        if self.grant > 0 && is_fresh {
            return Room::Enough;
        }
        if self.cost_ns > nanos(QUICK) && age_ns < self.cost_ns * 20 {
            return Room::Unknown;
        }
        let descriptors = host::descriptor_use(group.host());
        let spare = spare_descriptors(group, descriptors);
        self.is_shortage_logged &= spare < descriptors.limit / 4;
        // Each client may need a second descriptor, and each loop may have a grant like this one.
        self.grant = spare.div_ceil(2 * group.ports().len());
        self.recount_at_connections = connections(group) + spare / 2;
        self.is_plenty = spare >= PLENTY;
        (self.counted_at, self.cost_ns) = (now, toolbox.clock() - now);
        if self.grant > 0 { Room::Enough } else { Room::Short }
    }
}

/// The descriptors that are neither open, nor about to be, nor in reserve.
fn spare_descriptors(group: &Group, descriptors: DescriptorUse) -> usize {
    let connections = connections(group);
    // A client that has not opened has had no chance to ask for its second descriptor, and a connect
    // that has not opened may still wait for its first.
    let unopened = connections.saturating_sub(open_connections(group));
    // The reserve is for connections. Without any, a process that is near its limit must still accept.
    let reserve = (descriptors.limit / 8).min(LARGEST_RESERVE).min(connections);
    descriptors.limit.saturating_sub(descriptors.open + unopened + reserve)
}

fn connections(group: &Group) -> usize {
    group.ports().iter().map(Port::load).sum()
}

fn open_connections(group: &Group) -> usize {
    let counters = || group.ports().iter().map(Port::counters);
    let opened: u64 = counters().map(|counters| counters.opened.get()).sum();
    let closed: u64 = counters().flat_map(|it| &it.closed).map(|count| count.get()).sum();
    opened.saturating_sub(closed) as usize
}
