//! The sizes of the in-process workloads, the same for every contender.

use std::time::Duration;

use crate::Random;

/// Closures are posted in batches of this many, with at most two batches outstanding.
pub const POST_BATCH: u64 = 1024;

/// Jobs that are on their way to the pool or back at any time.
pub const JOBS_IN_FLIGHT: usize = 100;

/// Timers that stay armed while others are armed, reset and cancelled.
pub const TIMERS: usize = 1_000_000;

/// The delay of the timer whose lateness is measured.
pub const SHORT_DELAY: Duration = Duration::from_micros(500);

/// A delay of one to two hours, so that none of the [`TIMERS`] comes due.
pub fn long_delay(random: &mut Random) -> Duration {
    const HOUR_MS: usize = 3_600_000;
    Duration::from_millis((HOUR_MS + random.below(HOUR_MS)) as u64)
}
