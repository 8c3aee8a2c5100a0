//! Seeing inside the loops.

mod prometheus;
mod watchdog;

use std::time::{Duration, Instant};

pub(crate) use watchdog::Watchdog;

use crate::clock::nanos;
use crate::counters::{Counter, Counters};
use crate::error::CloseReason;
use crate::group::{Group, Port};
use crate::metrics::{Metrics, Snapshot};

/// A snapshot of a server's counters, which are always on. Totals count from its start.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The time since the server was made.
    pub uptime: Duration,
    /// The loops that serve connections, by index.
    pub loops: Vec<LoopStats>,
    /// Clients closed without an open: over a limit on connections, or failing a handshake.
    pub refused: u64,
    /// Those of the refused that were over the [limit for one address](crate::Limits::connections_per_address).
    pub refused_by_address: u64,
    /// Times that a loop has stopped accepting, so that clients had to wait.
    pub accept_pauses: u64,
    /// Times that a connection's input was paused by its message rate or its byte rate.
    pub rate_pauses: u64,
    /// Jobs that wait for a worker. A connection's serial jobs count as one.
    pub queued_jobs: usize,
    /// Turns that lasted long enough for a [stall warning](crate::Settings::stall_warning).
    pub stalls: u64,
    /// Panics of your code that were caught, on the loops and on the pool.
    pub panics: u64,
    /// Calls that did nothing, and whose callers could no longer be told, such as a callback for a
    /// handler that its connection has left. Each is a mistake in the program, which the log names.
    pub ignored_calls: u64,
    /// The [memory budget](crate::Limits::memory_budget_bytes).
    pub memory_budget_bytes: usize,
    /// What counts against it now.
    pub memory_held_bytes: usize,
    /// The loops' spare buffers, which are freed when the budget needs the room.
    pub memory_spare_bytes: usize,
    /// The application's own counters and gauges.
    application: Snapshot,
}

/// One loop's part of [`Stats`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoopStats {
    /// Connections that it has now, those still connecting or shaking hands included.
    pub connections: usize,
    /// Connections opened here.
    pub opened: u64,
    /// Connections closed here, for each [kind of reason](CloseReason::label).
    pub closed: Vec<(&'static str, u64)>,
    /// Bytes taken from sockets.
    pub received_bytes: u64,
    /// Bytes given to sockets.
    pub sent_bytes: u64,
    /// Batches of output handed to the back end.
    pub writes: u64,
    /// Output that the kernel has not taken.
    pub queued_bytes: u64,
    /// Messages from elsewhere that were [skipped](crate::Handler::on_skipped), once for each receiver.
    pub skipped_messages: u64,
    /// Posted closures that wait.
    pub queued_tasks: usize,
    /// Turns of the loop.
    pub turns: u64,
    /// Time spent outside the wait. I/O that goes through an io_uring falls inside the wait.
    pub busy: Duration,
    /// The longest turn of the last 9 to 17 seconds, the current one included: how long an event
    /// may have had to wait for the loop.
    pub lag: Duration,
}

impl Stats {
    /// The share of the time since an `earlier` snapshot that each loop was busy, from 0 to 1.
    pub fn busy_shares(&self, earlier: &Self) -> Vec<f64> {
        let span = self.uptime.saturating_sub(earlier.uptime).max(Duration::from_nanos(1));
        let share = |(now, then): (&LoopStats, &LoopStats)| {
            now.busy.saturating_sub(then.busy).div_duration_f64(span).min(1.0)
        };
        self.loops.iter().zip(&earlier.loops).map(share).collect()
    }

    pub(crate) fn with_metrics(self, metrics: &Metrics) -> Self {
        Self { application: metrics.snapshot(), ..self }
    }

    pub(crate) fn of(group: &Group, watchdog: &Watchdog, queued_jobs: usize, now: Instant) -> Self {
        let uptime = now.saturating_duration_since(group.origin());
        let total = |counter: fn(&Counters) -> &Counter| {
            group.ports().iter().map(|port| counter(port.counters()).get()).sum()
        };
        Self {
            uptime,
            loops: group.serving_ports().iter().map(|port| LoopStats::of(port, uptime)).collect(),
            refused: total(|counters| &counters.refused),
            refused_by_address: total(|counters| &counters.refused_by_address),
            accept_pauses: total(|counters| &counters.accept_pauses),
            rate_pauses: total(|counters| &counters.rate_pauses),
            queued_jobs,
            stalls: watchdog.stalls(),
            panics: group.panics(),
            ignored_calls: group.ports().iter().map(|it| it.counters().ignored_calls.get()).sum(),
            memory_budget_bytes: group.budget().limit_bytes(),
            memory_held_bytes: group.budget().held_bytes(),
            memory_spare_bytes: group.budget().spare_bytes(),
            application: Snapshot::default(),
        }
    }
}

impl LoopStats {
    fn of(port: &Port, uptime: Duration) -> Self {
        let counters = port.counters();
        Self {
            connections: port.load(),
            opened: counters.opened.get(),
            closed: CloseReason::LABELS
                .into_iter()
                .zip(counters.closed.iter().map(|count| count.get()))
                .collect(),
            received_bytes: counters.received_bytes.get(),
            sent_bytes: counters.sent_bytes.get(),
            writes: counters.writes.get(),
            queued_bytes: counters.queued_bytes.get(),
            skipped_messages: counters.skipped_messages.get(),
            queued_tasks: port.queued_tasks(),
            turns: counters.turns.get(),
            busy: Duration::from_nanos(counters.busy_ns.get()),
            lag: Duration::from_nanos(counters.lag_ns(nanos(uptime))),
        }
    }
}
