//! Every choice that the seed makes.

/// A stream of random choices, and how unruly this seed's world is. Some seeds delay and split
/// nothing, since a bug can as well need a whole batch at once.
pub(super) struct Chance {
    random: fastrand::Rng,
    delay_percent: u8,
    split_percent: u8,
}

impl Chance {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let delay_percent = [0, 10, 40, 70][random.usize(..4)];
        let split_percent = [0, 10, 50, 90][random.usize(..4)];
        Self { random, delay_percent, split_percent }
    }

    /// A stream of its own, in the same world.
    pub(super) fn fork(&mut self) -> Self {
        Self { random: self.random.fork(), ..*self }
    }

    pub(super) fn seed(&self) -> u64 {
        self.random.get_seed()
    }

    /// Whether something that could happen now happens later.
    pub(super) fn delays(&mut self) -> bool {
        self.random.u8(..100) < self.delay_percent
    }

    /// How many of `count` bytes move at once: at least one, if there is one. Each order of
    /// magnitude is as likely, so single bytes occur and a large transfer still takes few steps.
    pub(super) fn part_of(&mut self, count: usize) -> usize {
        if count < 2 || self.random.u8(..100) >= self.split_percent {
            return count;
        }
        let most = count >> self.random.u32(..=count.ilog2());
        1 + self.below(most)
    }

    /// A number from 0 up to, but not including, 1.
    pub(super) fn fraction(&mut self) -> f64 {
        self.random.f64()
    }

    pub(super) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.random.u64(..bound as u64) as usize
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        self.random.shuffle(items);
    }
}
