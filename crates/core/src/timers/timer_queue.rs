//! Orders timers, and gives the loop its next deadline.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::num::NonZero;

/// A tick of the wheel is 2²⁰ ns, about a millisecond.
const TICK_BITS: u32 = 20;
const LEVEL_BITS: u32 = 6;
const LEVELS: usize = 8;
/// A bucket grows in blocks of so many tags. Blocks of one size leave no holes in the heap, however
/// the timers crowd from one bucket to the next.
const BLOCK_TAGS: usize = 256;

/// Names a timer in a queue. It goes stale when that timer is removed, and names no later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(super) index: u32,
    pub(super) generation: u32,
}

/// A hierarchical wheel for far deadlines, feeding a heap that orders the near ones exactly.
/// Times are nanoseconds on a clock that the caller reads.
///
/// The wheel holds tags, not links. So cancelling or postponing a timer touches its one entry, and
/// leaves an outdated tag to be dropped when it comes up or when there are too many.
pub(crate) struct TimerQueue<T> {
    entries: Vec<Entry>,
    /// The value of each entry. They are kept apart, so that more entries fit in a cache.
    values: Vec<Option<T>>,
    free_entries: Vec<u32>,
    near: BinaryHeap<Reverse<Tag>>,
    buckets: Vec<Bucket>,
    /// For each level, a bit for each bucket in use.
    occupied: [u64; LEVELS],
    tick: u64,
    tags: usize,
    serial: NonZero<u32>,
}

struct Entry {
    /// This is no earlier than its tag's.
    deadline: u64,
    /// The serial of its one valid tag. A free entry has none.
    serial: Option<NonZero<u32>>,
    generation: u32,
}

impl Entry {
    #[inline]
    fn is_tagged_by(&self, tag: &Tag) -> bool {
        self.serial == Some(tag.serial)
    }
}

/// Equal deadlines come up in the order in which they were set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Tag {
    deadline: u64,
    serial: NonZero<u32>,
    index: u32,
}

#[derive(Default)]
struct Bucket {
    full_blocks: Vec<Vec<Tag>>,
    /// This is empty only if the bucket is.
    last_block: Vec<Tag>,
    earliest: u64,
}

impl Bucket {
    #[inline]
    fn push(&mut self, tag: Tag) {
        if self.last_block.is_empty() || tag.deadline < self.earliest {
            self.earliest = tag.deadline;
        }
        if self.last_block.len() == BLOCK_TAGS {
            let full = mem::replace(&mut self.last_block, Vec::with_capacity(BLOCK_TAGS));
            self.full_blocks.push(full);
        }
        self.last_block.push(tag);
    }

    /// Empties the bucket. The caller can free each block as soon as it is through with it.
    fn take_blocks(&mut self) -> impl Iterator<Item = Vec<Tag>> + use<> {
        let Self { full_blocks, last_block, .. } = mem::take(self);
        full_blocks.into_iter().chain([last_block])
    }
}

impl<T> TimerQueue<T> {
    pub(crate) fn new() -> Self {
        Self {
            entries: Vec::new(),
            values: Vec::new(),
            free_entries: Vec::new(),
            near: BinaryHeap::new(),
            buckets: (0..LEVELS << LEVEL_BITS).map(|_| Bucket::default()).collect(),
            occupied: [0; LEVELS],
            tick: 0,
            tags: 0,
            serial: NonZero::<u32>::MIN,
        }
    }

    /// The caller gives each timer a `generation` that no recent one has had.
    #[inline]
    pub(crate) fn insert(&mut self, generation: u32, deadline: u64, value: T) -> Key {
        let serial = self.next_serial();
        let entry = Entry { deadline, serial: Some(serial), generation };
        let index = match self.free_entries.pop() {
            Some(index) => {
                self.entries[index as usize] = entry;
                self.values[index as usize] = Some(value);
                index
            }
            None => {
                self.entries.push(entry);
                self.values.push(Some(value));
                self.entries.len() as u32 - 1
            }
        };
        self.add_tag(Tag { deadline, serial, index });
        Key { index, generation }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.entry(key)?;
        self.values[key.index as usize].as_mut()
    }

    /// The key of the timer that is at `index` now.
    #[inline]
    pub(crate) fn key_at(&self, index: u32) -> Key {
        Key { index, generation: self.entries[index as usize].generation }
    }

    /// Returns whether the timer exists.
    #[inline]
    pub(crate) fn reset(&mut self, key: Key, deadline: u64) -> bool {
        let serial = self.next_serial();
        let Some(entry) = self.entry(key) else {
            return false;
        };
        if deadline < mem::replace(&mut entry.deadline, deadline) {
            entry.serial = Some(serial);
            self.add_tag(Tag { deadline, serial, index: key.index });
        }
        true
    }

    /// Whether the timer has come due, and has been neither reset nor removed since.
    pub(crate) fn is_unset(&mut self, key: Key) -> bool {
        self.entry(key).is_some_and(|entry| entry.deadline == u64::MAX)
    }

    /// Gives each timer the deadline that `later` makes of its present one, unless that is earlier.
    pub(crate) fn postpone_each(&mut self, mut later: impl FnMut(&T, u64) -> u64) {
        for (entry, value) in self.entries.iter_mut().zip(&self.values) {
            if let Some(value) = value {
                entry.deadline = later(value, entry.deadline).max(entry.deadline);
            }
        }
    }

    /// Returns the timer's deadline and value.
    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> Option<(u64, T)> {
        let entry = self.entry(key)?;
        entry.serial = None;
        let deadline = entry.deadline;
        self.free_entries.push(key.index);
        Some((deadline, self.values[key.index as usize].take()?))
    }

    /// When to call [`pop_due`](Self::pop_due) next: no later than the earliest deadline.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<u64> {
        if self.len() == 0 {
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
            let entry = &mut self.entries[tag.index as usize];
            if !entry.is_tagged_by(&tag) {
                self.tags -= 1;
            } else if entry.deadline > tag.deadline {
                // The timer was postponed, and its tag follows only now.
                let deadline = entry.deadline;
                self.file(Tag { deadline, ..tag });
            } else {
                self.tags -= 1;
                let deadline = mem::replace(&mut entry.deadline, u64::MAX);
                return Some((self.key_at(tag.index), deadline));
            }
        }
        None
    }

    #[inline]
    fn len(&self) -> usize {
        self.entries.len() - self.free_entries.len()
    }

    #[inline]
    fn entry(&mut self, key: Key) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(key.index as usize)?;
        (entry.generation == key.generation && entry.serial.is_some()).then_some(entry)
    }

    #[inline]
    fn next_serial(&mut self) -> NonZero<u32> {
        self.serial = self.serial.checked_add(1).unwrap_or(NonZero::<u32>::MIN);
        self.serial
    }

    #[inline]
    fn add_tag(&mut self, tag: Tag) {
        self.tags += 1;
        self.file(tag);
        if self.tags > 3 * self.len() + 1024 {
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
        bucket.push(tag);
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
            for tag in self.buckets[index].take_blocks().flatten() {
                self.file(tag);
            }
        }
        self.tick = self.tick.max(tick);
    }

    #[cold]
    fn drop_outdated(&mut self) {
        let is_valid = |tag: &Tag| self.entries[tag.index as usize].is_tagged_by(tag);
        self.near.retain(|Reverse(tag)| is_valid(tag));
        self.tags = self.near.len();
        for (index, bucket) in self.buckets.iter_mut().enumerate() {
            for mut block in bucket.take_blocks() {
                // In a loop of their own, the reads of the entries overlap.
                block.retain(is_valid);
                self.tags += block.len();
                block.into_iter().for_each(|tag| bucket.push(tag));
            }
            if bucket.last_block.is_empty() {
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
        let tag_count =
            |bucket: &Bucket| bucket.full_blocks.concat().len() + bucket.last_block.len();
        let mut queue = TimerQueue::new();
        for deadline in 0..100_000 {
            let key = queue.insert(deadline as u32, deadline << 20, ());
            queue.remove(key);
        }
        assert!(queue.buckets.iter().map(tag_count).sum::<usize>() < 2000);
    }
}
