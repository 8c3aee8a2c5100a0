//! Time inside the library: nanoseconds since the server was made, the same on all its loops.

use std::time::Duration;

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The first beat after `now` of a timer that was due at `due`. Missed beats are skipped.
pub(crate) fn next_beat(due: u64, period_ns: u64, now: u64) -> u64 {
    let period_ns = period_ns.max(1);
    now.saturating_add(period_ns - (now - due) % period_ns)
}
