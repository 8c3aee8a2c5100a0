//! Rates, and the token bucket that keeps to one.

const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// A bucket that has run dry waits for a hundredth of a second's tokens, so that a high rate does not
/// wake its loop for each one.
const REFILLS_PER_SECOND: u64 = 100;

/// How many of something may come in a second, and how many at once after a quiet spell.
///
/// In any span of time, no more pass than the burst and the rate's share of that span.
///
/// ```
/// use spheromak::{Rate, Server};
///
/// let server = Server::new().message_rate(Rate::per_second(20).burst(100));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rate {
    per_second: u64,
    burst: u64,
}

impl Rate {
    /// So many a second, with a burst of as many.
    ///
    /// # Panics
    /// If `count` is zero.
    pub const fn per_second(count: u64) -> Self {
        assert!(count > 0, "a rate is at least one a second");
        Self { per_second: count, burst: count }
    }

    /// Sets how many may come at once after a quiet spell.
    ///
    /// # Panics
    /// If `count` is zero.
    pub const fn burst(self, count: u64) -> Self {
        assert!(count > 0, "a burst is at least one");
        Self { burst: count, ..self }
    }
}

/// Fills with tokens at a rate, up to its burst. It reads no clock, and is told the time in nanoseconds.
pub(crate) struct Bucket {
    rate: Rate,
    /// In billionths of a token, so that nothing is lost to rounding. Below zero it is a debt.
    level: i128,
    filled_at: u64,
}

impl Bucket {
    /// A full bucket.
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, level: billionths(rate.burst), filled_at: 0 }
    }

    pub(crate) fn rate(&self) -> Rate {
        self.rate
    }

    /// Keeps the tokens that it has, as far as the new burst allows.
    pub(crate) fn set_rate(&mut self, rate: Rate, now: u64) {
        self.fill(now);
        self.rate = rate;
        self.fill(now);
    }

    /// The whole tokens that it has.
    pub(crate) fn tokens(&mut self, now: u64) -> usize {
        self.fill(now);
        usize::try_from(self.level.max(0) / NANOS_PER_SECOND).unwrap_or(usize::MAX)
    }

    /// Takes tokens, and goes into debt if it has too few.
    pub(crate) fn take(&mut self, count: usize, now: u64) {
        self.fill(now);
        self.level -= billionths(count as u64);
    }

    /// If it has no whole token, this is when to come back.
    pub(crate) fn dry_until(&self) -> Option<u64> {
        (self.level < NANOS_PER_SECOND).then(|| self.refilled_at())
    }

    /// When it has enough tokens to be worth coming back for.
    pub(crate) fn refilled_at(&self) -> u64 {
        // Half of the burst stays free, so that a wake-up that comes late wastes no tokens.
        let wanted = (self.rate.per_second / REFILLS_PER_SECOND).min(self.rate.burst / 2).max(1);
        let missing = (billionths(wanted) - self.level).max(0).unsigned_abs();
        let wait_ns = missing.div_ceil(self.rate.per_second.into());
        self.filled_at.saturating_add(wait_ns.try_into().unwrap_or(u64::MAX))
    }

    fn fill(&mut self, now: u64) {
        let elapsed_ns = now.saturating_sub(self.filled_at);
        let added = i128::from(elapsed_ns).saturating_mul(self.rate.per_second.into());
        self.level = self.level.saturating_add(added).min(billionths(self.rate.burst));
        self.filled_at += elapsed_ns;
    }
}

fn billionths(tokens: u64) -> i128 {
    i128::from(tokens) * NANOS_PER_SECOND
}

#[cfg(test)]
mod tests {
    use super::{Bucket, Rate};

    #[test]
    fn a_greedy_taker_gets_the_burst_and_then_the_rate() {
        for (per_second, burst) in [(1, 1), (3, 10), (1000, 1), (7_000_000_000, 1 << 30)] {
            let mut bucket = Bucket::new(Rate::per_second(per_second).burst(burst));
            let (mut now, mut taken) = (0, 0);
            while now < 10_000_000_000 {
                let tokens = bucket.tokens(now);
                assert!(tokens > 0, "it was woken too early");
                bucket.take(tokens, now);
                taken += tokens as u128;
                let earned = u128::from(now) * u128::from(per_second) / 1_000_000_000;
                assert_eq!(taken, u128::from(burst) + earned);
                now = bucket.dry_until().unwrap();
            }
        }
    }

    #[test]
    fn a_debt_is_paid_off_and_a_quiet_spell_earns_only_the_burst() {
        let mut bucket = Bucket::new(Rate::per_second(10).burst(2));
        bucket.take(5, 0);
        assert_eq!(bucket.dry_until(), Some(400_000_000));
        assert_eq!(bucket.tokens(u64::MAX), 2);
        assert_eq!(Bucket::new(Rate::per_second(u64::MAX)).tokens(u64::MAX), usize::MAX);
    }
}
