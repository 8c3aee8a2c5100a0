//! The keys and values that all loops and workers share. Each operation is atomic.

mod shard;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{array, io, mem};

use shard::{Entry, Key, NEVER, Shard, cost, now_ms};

/// Threads seldom want the same shard, and a table that grows holds up a small part of the keys.
const SHARDS: usize = u64::BITS as usize;

/// How many keys the sweeper removes before it lets others have the lock.
const SWEEP_BATCH: usize = 256;

/// The shortest time between two sweeps.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// A write would have passed the memory limit, so nothing was changed.
#[derive(Debug, PartialEq)]
pub struct Full;

/// Keeps each lock in cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded(Mutex<Shard>);

pub struct Store {
    /// SipHash under a random key, so that clients cannot choose keys that collide.
    hasher: RandomState,
    shards: [Padded; SHARDS],
    used: AtomicUsize,
    limit: usize,
    sweeper: Thread,
}

impl Store {
    /// A store that holds at most `limit` bytes, with a thread that frees its expired keys.
    pub fn start(limit: usize) -> io::Result<Arc<Self>> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let sweeper = thread::Builder::new().name("redis-expiry".into());
        let sweeper = sweeper.spawn(move || receiver.recv().map(sweep_when_due))?;
        let store = Arc::new(Self {
            hasher: RandomState::new(),
            shards: array::from_fn(|_| Padded::default()),
            used: AtomicUsize::new(0),
            limit,
            sweeper: sweeper.thread().clone(),
        });
        sender.send(Arc::downgrade(&store)).map_err(io::Error::other)?;
        Ok(store)
    }

    pub fn used_memory(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Zero if there is none.
    pub fn memory_limit(&self) -> usize {
        if self.limit == usize::MAX { 0 } else { self.limit }
    }

    /// The number of keys, and of those that expire.
    pub fn counts(&self) -> (usize, usize) {
        let locked = self.lock_chosen(u64::MAX);
        let total =
            |count: fn(&Shard) -> usize| locked.shards.iter().map(|shard| count(shard)).sum();
        (total(Shard::keys), total(Shard::expiring_keys))
    }

    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        let (key, shard) = self.lock_key(key);
        read(shard.live(key).map(Entry::value))
    }

    pub fn get_many<'k, T>(
        &self,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
        read: impl FnOnce(&[Option<&[u8]>]) -> T,
    ) -> T {
        let locked = self.lock_keys(keys.clone());
        let value = |key| locked.shards[locked.position(key)].live(key).map(Entry::value);
        read(&Vec::from_iter(keys.map(|key| value(self.key(key)))))
    }

    /// `None` for a missing key, `Some(None)` for one that does not expire.
    pub fn time_to_live_ms(&self, key: &[u8]) -> Option<Option<u64>> {
        let (key, shard) = self.lock_key(key);
        let deadline_ms = shard.live(key)?.deadline_ms;
        Some((deadline_ms != NEVER).then(|| deadline_ms.saturating_sub(now_ms())))
    }

    /// Sets the key, unless `if_exists` is given and does not hold. Returns whether it did.
    pub fn set(
        &self,
        key: &[u8],
        value: &[u8],
        time_to_live_ms: Option<u64>,
        if_exists: Option<bool>,
    ) -> Result<bool, Full> {
        let (key, mut shard) = self.lock_key(key);
        if if_exists.is_some_and(|wanted| wanted != shard.live(key).is_some()) {
            return Ok(false);
        }
        let deadline_ms = time_to_live_ms.map_or(NEVER, |ms| now_ms().saturating_add(ms));
        if deadline_ms != NEVER && deadline_ms < shard.first_deadline_ms() {
            self.sweeper.unpark();
        }
        self.put(&mut shard, key, value, deadline_ms).map(|()| true)
    }

    /// Sets all the keys or none. There must be room for them beside the values that they replace.
    pub fn set_many<'k>(
        &self,
        pairs: impl Iterator<Item = [&'k [u8]; 2]> + Clone,
    ) -> Result<(), Full> {
        let costs = pairs.clone().map(|[key, value]| cost(key.len() + value.len(), NEVER));
        self.charge(costs.sum())?;
        let mut locked = self.lock_keys(pairs.clone().map(|[key, _]| key));
        let mut freed = 0;
        for [key, value] in pairs {
            let key = self.key(key);
            let shard = locked.shard(key);
            freed += shard.stored(key).map_or(0, Entry::cost);
            shard.put(key, value, NEVER);
        }
        self.refund(freed);
        Ok(())
    }

    /// Replaces the key's value by the number that `change` makes of it. The key keeps its deadline.
    pub fn update_number<E: From<Full>>(
        &self,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Result<i64, E>,
    ) -> Result<i64, E> {
        let (key, mut shard) = self.lock_key(key);
        let entry = shard.live(key);
        let deadline_ms = entry.map_or(NEVER, |entry| entry.deadline_ms);
        let number = change(entry.map(Entry::value))?;
        let mut digits = itoa::Buffer::new();
        self.put(&mut shard, key, digits.format(number).as_bytes(), deadline_ms)?;
        Ok(number)
    }

    /// Returns how many of the keys existed.
    pub fn remove<'k>(&self, keys: impl Iterator<Item = &'k [u8]> + Clone) -> usize {
        let mut locked = self.lock_keys(keys.clone());
        keys.map(|key| self.key(key))
            .filter_map(|key| locked.shard(key).remove(key))
            .inspect(|entry| self.refund(entry.cost()))
            .filter(Entry::is_live)
            .count()
    }

    pub fn clear(&self) {
        let mut locked = self.lock_chosen(u64::MAX);
        let removed = Vec::from_iter(locked.shards.iter_mut().map(|shard| mem::take(&mut **shard)));
        self.refund(removed.iter().map(Shard::cost).sum());
        // Freeing is the slow part, and needs no lock.
        drop(locked);
    }

    /// Removes the keys that expired before `now_ms`, and returns the first deadline left.
    fn sweep(&self, now_ms: u64) -> u64 {
        let sweep_shard = |index| loop {
            let mut shard = self.lock(index);
            let expired = std::iter::from_fn(|| shard.remove_expired(now_ms));
            self.refund(expired.take(SWEEP_BATCH).map(|entry| entry.cost()).sum());
            if shard.first_deadline_ms() >= now_ms {
                return shard.first_deadline_ms();
            }
        };
        (0..SHARDS).map(sweep_shard).fold(NEVER, u64::min)
    }

    fn put(
        &self,
        shard: &mut Shard,
        key: Key<'_>,
        value: &[u8],
        deadline_ms: u64,
    ) -> Result<(), Full> {
        let old = shard.stored(key).map_or(0, Entry::cost);
        let new = cost(key.bytes.len() + value.len(), deadline_ms);
        if new > old {
            self.charge(new - old)?;
        } else if new < old {
            self.refund(old - new);
        }
        shard.put(key, value, deadline_ms);
        Ok(())
    }

    fn charge(&self, bytes: usize) -> Result<(), Full> {
        let add = |used: usize| used.checked_add(bytes).filter(|&total| total <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).map(drop).or(Err(Full))
    }

    fn refund(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    #[inline(always)]
    fn key<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(bytes);
        let hash = hasher.finish();
        Key { bytes, hash }
    }

    fn lock(&self, index: usize) -> MutexGuard<'_, Shard> {
        let shard = self.shards[index].0.lock();
        shard.unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    fn lock_key<'k>(&self, key: &'k [u8]) -> (Key<'k>, MutexGuard<'_, Shard>) {
        let key = self.key(key);
        (key, self.lock(shard_index(key)))
    }

    fn lock_keys<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> Locked<'_> {
        self.lock_chosen(keys.fold(0, |chosen, key| chosen | 1 << shard_index(self.key(key))))
    }

    /// Locks in ascending order, which rules out a deadlock.
    fn lock_chosen(&self, chosen: u64) -> Locked<'_> {
        let mut shards = Vec::with_capacity(chosen.count_ones() as usize);
        let mut left = chosen;
        while left != 0 {
            shards.push(self.lock(left.trailing_zeros() as usize));
            left &= left - 1;
        }
        Locked { chosen, shards }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.sweeper.unpark();
    }
}

/// A table uses the lowest and the highest bits of a hash, so the shard comes from the middle.
fn shard_index(key: Key<'_>) -> usize {
    (key.hash >> 32) as usize % SHARDS
}

/// Several shards, locked together.
struct Locked<'a> {
    /// One bit for each of them.
    chosen: u64,
    shards: Vec<MutexGuard<'a, Shard>>,
}

impl Locked<'_> {
    fn position(&self, key: Key<'_>) -> usize {
        (self.chosen & ((1 << shard_index(key)) - 1)).count_ones() as usize
    }

    fn shard(&mut self, key: Key<'_>) -> &mut Shard {
        let position = self.position(key);
        &mut self.shards[position]
    }
}

/// The sweeper's thread. It sleeps until the first deadline, or until an earlier one is set.
fn sweep_when_due(store: Weak<Store>) {
    while let Some(first_ms) = store.upgrade().map(|store| store.sweep(now_ms())) {
        thread::sleep(SWEEP_INTERVAL);
        match first_ms {
            NEVER => thread::park(),
            _ => {
                thread::park_timeout(Duration::from_millis((first_ms + 1).saturating_sub(now_ms())))
            }
        }
    }
}
