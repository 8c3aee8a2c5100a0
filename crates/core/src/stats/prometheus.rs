//! The counters in Prometheus's text format.

use super::{LoopStats, Stats};

type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

const OF_SERVER: &[Metric<Stats>] = &[
    ("uptime_seconds", "Time since the server started.", |stats| stats.uptime.as_secs_f64()),
    ("refused_total", "Clients closed without an open.", |stats| stats.refused as f64),
    ("refused_by_address_total", "Clients over the limit for one address.", |stats| {
        stats.refused_by_address as f64
    }),
    ("accept_pauses_total", "Times that a loop stopped accepting.", |stats| {
        stats.accept_pauses as f64
    }),
    ("rate_pauses_total", "Times that a rate paused a connection.", |stats| {
        stats.rate_pauses as f64
    }),
    ("queued_jobs", "Jobs that wait for a worker.", |stats| stats.queued_jobs as f64),
    ("stalls_total", "Turns long enough for a stall warning.", |stats| stats.stalls as f64),
    ("panics_total", "Panics that were caught.", |stats| stats.panics as f64),
    ("ignored_calls_total", "Calls that did nothing.", |stats| stats.ignored_calls as f64),
    ("memory_budget_bytes", "The memory budget.", |stats| stats.memory_budget_bytes as f64),
    ("memory_held_bytes", "What counts against the budget.", |stats| {
        stats.memory_held_bytes as f64
    }),
    ("memory_spare_bytes", "Spare buffers.", |stats| stats.memory_spare_bytes as f64),
];

const OF_LOOP: [Metric<LoopStats>; 11] = [
    ("connections", "Connections now.", |stats| stats.connections as f64),
    ("opened_total", "Connections opened.", |stats| stats.opened as f64),
    ("received_bytes_total", "Bytes taken from sockets.", |stats| stats.received_bytes as f64),
    ("sent_bytes_total", "Bytes given to sockets.", |stats| stats.sent_bytes as f64),
    ("writes_total", "Batches of output written.", |stats| stats.writes as f64),
    ("queued_bytes", "Output that the kernel has not taken.", |stats| stats.queued_bytes as f64),
    ("skipped_messages_total", "Messages that a receiver's encoder could not frame.", |stats| {
        stats.skipped_messages as f64
    }),
    ("queued_tasks", "Posted closures that wait.", |stats| stats.queued_tasks as f64),
    ("turns_total", "Turns of the loop.", |stats| stats.turns as f64),
    ("busy_seconds_total", "Time outside the wait; its rate is the busy share.", |stats| {
        stats.busy.as_secs_f64()
    }),
    ("lag_seconds", "The longest recent turn.", |stats| stats.lag.as_secs_f64()),
];

fn heading(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    format!("# HELP spheromak_{name} {help}\n# TYPE spheromak_{name} {kind}\n")
}

impl Stats {
    /// The page for Prometheus, to serve as `text/plain; version=0.0.4`. The application's own
    /// [metrics](crate::metrics) come last.
    pub fn to_prometheus(&self) -> String {
        let mut page = String::new();
        for (name, help, value) in OF_SERVER {
            page += &format!("{}spheromak_{name} {}\n", heading(name, help), value(self));
        }
        for (name, help, value) in OF_LOOP {
            page += &heading(name, help);
            for (index, stats) in self.loops.iter().enumerate() {
                page += &format!("spheromak_{name}{{loop=\"{index}\"}} {}\n", value(stats));
            }
        }
        page += &heading("closed_total", "Connections closed, by reason.");
        for (index, stats) in self.loops.iter().enumerate() {
            for (reason, count) in &stats.closed {
                page += &format!(
                    "spheromak_closed_total{{loop=\"{index}\",reason=\"{reason}\"}} {count}\n"
                );
            }
        }
        self.application.write_to(&mut page);
        page
    }
}
