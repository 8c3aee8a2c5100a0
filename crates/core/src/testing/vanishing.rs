//! How the simulated kernel comes to notice a peer that says nothing more.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::network::{Network, SocketId};

/// On its default settings, Linux sends unacknowledged bytes again for about this long.
const RETRANSMITTING: Duration = Duration::from_secs(15 * 60);
/// For this long a kernel still answers for a socket that its owner has closed.
const ORPHAN_LIFE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    /// The keepalive probes have had no answer.
    ProbesUnanswered,
    /// A keepalive probe meets a kernel that has forgotten the connection.
    ProbeRefused,
    /// Output has never been acknowledged.
    Unacknowledged,
}

/// The kernel's timers, the earliest first.
#[derive(Default)]
pub(super) struct Verdicts(BTreeSet<(Instant, SocketId, Verdict)>);

impl Verdicts {
    /// The peer of `id` has vanished.
    pub(super) fn peer_vanished(&mut self, network: &Network, id: SocketId, now: Instant) {
        if let Some(idle) = network.keepalive(id) {
            self.0.insert((now + 2 * idle, id, Verdict::ProbesUnanswered));
        }
    }

    /// The peer of `id` has closed its socket, which looks like a half-close until a probe is refused.
    pub(super) fn peer_closed(&mut self, network: &Network, id: SocketId, now: Instant) {
        if let Some(idle) = network.keepalive(id) {
            self.0.insert((now + idle.max(ORPHAN_LIFE), id, Verdict::ProbeRefused));
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.0.first().map(|verdict| verdict.0)
    }

    /// Fails the sockets whose time has come.
    pub(super) fn pass(&mut self, network: &mut Network, now: Instant) {
        for id in network.unacknowledged.drain(..) {
            self.0.insert((now + RETRANSMITTING, id, Verdict::Unacknowledged));
        }
        while self.next_due().is_some_and(|due| due <= now)
            && let Some((_, id, verdict)) = self.0.pop_first()
        {
            match verdict {
                _ if !network.is_alone(id) => {}
                // TCP sends no probes while it waits for an acknowledgement.
                Verdict::ProbesUnanswered if network.undelivered(id) > 0 => {}
                Verdict::ProbesUnanswered | Verdict::Unacknowledged => network.time_out(id),
                Verdict::ProbeRefused => network.cut(id),
            }
        }
    }
}
