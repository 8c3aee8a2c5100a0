//! Orders timers, and gives the loop its next deadline.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;

use crate::slab::{Key, Slab};

/// A tick of the wheel is 2²⁰ ns, about a millisecond.
const TICK_BITS: u32 = 20;
const LEVEL_BITS: u32 = 6;
const LEVELS: usize = 8;

/// A hierarchical wheel for far deadlines, feeding a heap that orders the near ones exactly.
/// Times are nanoseconds on a clock that the caller reads.
///
/// The wheel holds tags, not links. So cancelling or postponing a timer touches its one entry, and
/// leaves an outdated tag to be dropped when it comes up or when there are too many.
pub(crate) struct TimerQueue<T> {
    entries: Slab<Entry<T>>,
    near: BinaryHeap<Reverse<Tag>>,
    buckets: Vec<Bucket>,
    /// For each level, a bit for each bucket in use.
    occupied: [u64; LEVELS],
    tick: u64,
    tags: usize,
    serial: u32,
}

struct Entry<T> {
    /// No earlier than its tag's.
    deadline: u64,
    /// Of its one valid tag.
    serial: u32,
    value: T,
}

/// Equal deadlines come up in the order in which they were set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Tag {
    deadline: u64,
    serial: u32,
    index: u32,
}

#[derive(Default)]
struct Bucket {
    tags: Vec<Tag>,
    earliest: u64,
}

impl<T> TimerQueue<T> {
    pub(crate) fn new() -> Self {
        Self {
            entries: Slab::default(),
            near: BinaryHeap::new(),
            buckets: (0..LEVELS << LEVEL_BITS).map(|_| Bucket::default()).collect(),
            occupied: [0; LEVELS],
            tick: 0,
            tags: 0,
            serial: 0,
        }
    }

    /// The caller gives each timer a `generation` that no recent one has had.
    #[inline]
    pub(crate) fn insert(&mut self, generation: u32, deadline: u64, value: T) -> Key {
        let serial = self.next_serial();
        let key = self.entries.insert(generation, Entry { deadline, serial, value });
        self.add_tag(Tag { deadline, serial, index: key.index });
        key
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.entries.get_mut(key).map(|entry| &mut entry.value)
    }

    /// Returns whether the timer exists.
    #[inline]
    pub(crate) fn reset(&mut self, key: Key, deadline: u64) -> bool {
        let serial = self.next_serial();
        let Some(entry) = self.entries.get_mut(key) else {
            return false;
        };
        if deadline < mem::replace(&mut entry.deadline, deadline) {
            entry.serial = serial;
            self.add_tag(Tag { deadline, serial, index: key.index });
        }
        true
    }

    /// Returns the timer's deadline and value.
    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> Option<(u64, T)> {
        self.entries.remove(key).map(|entry| (entry.deadline, entry.value))
    }

    /// When to call [`pop_due`](Self::pop_due) next: no later than the earliest deadline.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<u64> {
        if self.entries.len() == 0 {
            return None;
        }
        let near = self.near.peek().map(|Reverse(tag)| tag.deadline);
        near.or_else(|| Some(self.buckets[self.first_bucket()?.0].earliest))
    }

    /// The earliest timer that is due, with its deadline. It stays, unset, to be reset or removed.
    pub(crate) fn pop_due(&mut self, now: u64) -> Option<(Key, u64)> {
        self.advance(now >> TICK_BITS);
        while let Some(&Reverse(tag)) = self.near.peek().filter(|tag| tag.0.deadline <= now) {
            self.near.pop();
            match self.entries.at(tag.index).filter(|found| found.1.serial == tag.serial) {
                Some((_, &mut Entry { deadline, .. })) if deadline > tag.deadline => {
                    self.file(Tag { deadline, ..tag });
                }
                Some((key, entry)) => {
                    self.tags -= 1;
                    return Some((key, mem::replace(&mut entry.deadline, u64::MAX)));
                }
                None => self.tags -= 1,
            }
        }
        None
    }

    #[inline]
    fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    #[inline]
    fn add_tag(&mut self, tag: Tag) {
        self.tags += 1;
        self.file(tag);
        if self.tags > 3 * self.entries.len() + 1024 {
            self.drop_outdated();
        }
    }

    #[inline]
    fn file(&mut self, tag: Tag) {
        let tick = tag.deadline >> TICK_BITS;
        if tick <= self.tick {
            return self.near.push(Reverse(tag));
        }
        let level = (tick ^ self.tick).ilog2() / LEVEL_BITS;
        let digit = (tick >> (level * LEVEL_BITS)) & 63;
        let bucket = &mut self.buckets[((level as usize) << LEVEL_BITS) + digit as usize];
        bucket.earliest =
            if bucket.tags.is_empty() { tag.deadline } else { bucket.earliest.min(tag.deadline) };
        bucket.tags.push(tag);
        self.occupied[level as usize] |= 1 << digit;
    }

    /// The index and first tick of the earliest bucket in use.
    #[inline]
    fn first_bucket(&self) -> Option<(usize, u64)> {
        let level = self.occupied.iter().position(|&bits| bits != 0)?;
        let digit = self.occupied[level].trailing_zeros();
        let shift = level as u32 * LEVEL_BITS;
        let start = (((self.tick >> shift) & !63) | u64::from(digit)) << shift;
        Some(((level << LEVEL_BITS) + digit as usize, start))
    }

    fn advance(&mut self, tick: u64) {
        while let Some((index, start)) = self.first_bucket().filter(|first| first.1 <= tick) {
            self.tick = start;
            self.occupied[index >> LEVEL_BITS] &= !(1 << (index & 63));
            let mut tags = mem::take(&mut self.buckets[index].tags);
            tags.drain(..).for_each(|tag| self.file(tag));
            tags.shrink_to(64);
            self.buckets[index].tags = tags;
        }
        self.tick = self.tick.max(tick);
    }

    #[cold]
    fn drop_outdated(&mut self) {
        let mut is_valid = |tag: &Tag| {
            self.entries.at(tag.index).is_some_and(|found| found.1.serial == tag.serial)
        };
        self.near.retain(|Reverse(tag)| is_valid(tag));
        self.tags = self.near.len();
        for (index, bucket) in self.buckets.iter_mut().enumerate() {
            bucket.tags.retain(&mut is_valid);
            self.tags += bucket.tags.len();
            if bucket.tags.is_empty() {
                bucket.tags.shrink_to(64);
                self.occupied[index >> LEVEL_BITS] &= !(1 << (index & 63));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_come_up_in_order_and_never_early_or_late() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut queue, mut model, mut now) =
                (TimerQueue::new(), Vec::<(Key, u64)>::new(), 0u64);
            for generation in 0..5000 {
                let span = random.u64(..) >> random.u32(14..64);
                let chosen = random.usize(..model.len().max(1));
                match random.u8(..10) {
                    0..4 => model.push((queue.insert(generation, now + span, ()), now + span)),
                    4..7 if !model.is_empty() => {
                        model[chosen].1 = now + span;
                        assert!(queue.reset(model[chosen].0, now + span));
                    }
                    7..9 if !model.is_empty() => {
                        let (key, deadline) = model.swap_remove(chosen);
                        assert_eq!(queue.remove(key), Some((deadline, ())));
                        assert!(!queue.reset(key, 0));
                    }
                    _ => now += span >> (seed * 2),
                }
                while let Some(due) = queue.pop_due(now) {
                    assert_eq!(Some(due.1), model.iter().map(|timer| timer.1).min());
                    assert!(due.1 <= now);
                    model.retain(|timer| *timer != due);
                    queue.remove(due.0);
                }
                match model.iter().map(|timer| timer.1).min() {
                    Some(earliest) => {
                        assert!((now + 1..=earliest).contains(&queue.next_deadline().unwrap()))
                    }
                    None => assert_eq!(queue.next_deadline(), None),
                }
            }
        }
    }

    #[test]
    fn cancelled_timers_do_not_pile_up() {
        let mut queue = TimerQueue::new();
        for deadline in 0..100_000 {
            let key = queue.insert(deadline as u32, deadline << 20, ());
            queue.remove(key);
        }
        assert!(queue.buckets.iter().map(|bucket| bucket.tags.len()).sum::<usize>() < 2000);
    }
}
