//! The operations on keys, which work the same inside a transaction and outside one.

use std::ops::{Deref, DerefMut};
use std::sync::MutexGuard;

use super::disposal::dispose;
use super::shard::{Clock, Entry, NEVER, Shard, cost, now_ms};
use super::{ALL_SHARDS, Full, Locked, Store, Value, shard_index};

/// How many of one command's keys are looked up once and for all. The others are looked up in each
/// pass over their values, so that a command with millions of keys needs no list of them.
const REMEMBERED_KEYS: usize = 1024;

/// A command's way into the store. Each operation is atomic, and those that share an [`Exclusive`]
/// are atomic together.
pub struct Keyspace<'a, 'store> {
    store: &'store Store,
    /// `None` if each operation locks what it needs.
    exclusive: Option<&'a mut Exclusive<'store>>,
    /// What tables have moved in growing or shrinking during its operations.
    moved_bytes: usize,
}

/// The whole store, locked. Until this is dropped, no other thread reads or writes a key, and no
/// key expires.
pub struct Exclusive<'store> {
    store: &'store Store,
    locked: Locked<'store>,
    now_ms: u64,
}

impl<'store> Exclusive<'store> {
    pub fn lock(store: &'store Store) -> Self {
        Self { store, locked: store.lock_chosen(ALL_SHARDS), now_ms: now_ms() }
    }

    pub fn keyspace(&mut self) -> Keyspace<'_, 'store> {
        Keyspace { store: self.store, exclusive: Some(self), moved_bytes: 0 }
    }
}

impl<'store> Keyspace<'_, 'store> {
    /// Other threads may use the store between two of its operations.
    #[inline]
    pub fn shared(store: &'store Store) -> Self {
        Self { store, exclusive: None, moved_bytes: 0 }
    }

    /// The bytes that its operations have made tables move. The shards fill up together, so many
    /// tables grow at about the same time.
    #[inline]
    pub fn moved_bytes(&self) -> usize {
        self.moved_bytes
    }

    pub fn used_memory(&self) -> usize {
        self.store.used_memory()
    }

    /// Zero if there is none.
    pub fn memory_limit(&self) -> usize {
        if self.store.limit == usize::MAX { 0 } else { self.store.limit }
    }

    /// Whether the store could grow by this much.
    pub fn has_room(&self, bytes: usize) -> bool {
        bytes <= self.store.limit - self.used_memory()
    }

    /// The number of keys, and of those that expire.
    pub fn counts(&mut self) -> (usize, usize) {
        self.with_shards(ALL_SHARDS, |locked| {
            let total =
                |count: fn(&Shard) -> usize| locked.shards.iter().map(|shard| count(shard)).sum();
            (total(Shard::keys), total(Shard::expiring_keys))
        })
    }

    pub fn get<T>(&mut self, key: &[u8], read: impl FnOnce(Option<Value<'_>>) -> T) -> T {
        let (key, clock) = (self.store.key(key), self.clock());
        read(self.shard(key.hash).live(key, clock).map(Entry::value))
    }

    /// Gives `read` the values that the keys have at one moment.
    pub fn get_many<'k, K: Iterator<Item = &'k [u8]> + Clone, T>(
        &mut self,
        mut keys: K,
        read: impl FnOnce(&Values<'_, K>) -> T,
    ) -> T {
        let (store, clock) = (self.store, self.clock());
        self.with_shards(store.shards_of(keys.clone()), |locked| {
            let look_up = |key: &[u8]| {
                let key = store.key(key);
                locked.shards[locked.position(key.hash)].live(key, clock).map(Entry::value)
            };
            let first = keys.by_ref().take(REMEMBERED_KEYS).map(&look_up).collect();
            read(&Values { first, later_keys: keys, look_up: &look_up })
        })
    }

    /// `None` for a missing key, `Some(None)` for one that does not expire.
    pub fn time_to_live_ms(&mut self, key: &[u8]) -> Option<Option<u64>> {
        let (key, clock) = (self.store.key(key), self.clock());
        let deadline_ms = self.shard(key.hash).live(key, clock)?.deadline_ms;
        Some((deadline_ms != NEVER).then(|| deadline_ms.saturating_sub(clock.now_ms())))
    }

    /// Sets the key, unless `if_exists` is given and does not hold. Returns whether it did.
    pub fn set(
        &mut self,
        key: &[u8],
        value: &[u8],
        time_to_live_ms: Option<u64>,
        if_exists: Option<bool>,
    ) -> Result<bool, Full> {
        let (store, key, clock) = (self.store, self.store.key(key), self.clock());
        let mut shard = self.shard(key.hash);
        if if_exists.is_some_and(|wanted| wanted != shard.live(key, clock).is_some()) {
            return Ok(false);
        }
        let deadline_ms = time_to_live_ms.map_or(NEVER, |ms| clock.now_ms().saturating_add(ms));
        if deadline_ms != NEVER && deadline_ms < shard.first_deadline_ms() {
            store.sweeper.unpark();
        }
        store.put(&mut shard, key, value, deadline_ms)?;
        let moved_bytes = shard.take_moved_bytes();
        drop(shard);
        self.moved_bytes += moved_bytes;
        Ok(true)
    }

    /// Sets all the keys or none. There must be room for them beside the values that they replace.
    pub fn set_many<'k>(
        &mut self,
        pairs: impl Iterator<Item = [&'k [u8]; 2]> + Clone,
    ) -> Result<(), Full> {
        let store = self.store;
        let costs = pairs.clone().map(|[key, value]| cost(key.len() + value.len(), NEVER));
        let needed = costs.sum();
        self.with_shards(store.shards_of(pairs.clone().map(|[key, _]| key)), |locked| {
            store.charge(needed)?;
            let mut freed = 0;
            for [key, value] in pairs {
                let key = store.key(key);
                let shard = locked.shard(key.hash);
                freed += shard.stored(key).map_or(0, Entry::cost);
                shard.put(key, value, NEVER);
            }
            store.refund(freed);
            Ok(())
        })
    }

    /// Replaces the key's value by the number that `change` makes of it. The key keeps its deadline.
    pub fn update_number<E: From<Full>>(
        &mut self,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Result<i64, E>,
    ) -> Result<i64, E> {
        let (store, key, clock) = (self.store, self.store.key(key), self.clock());
        let mut shard = self.shard(key.hash);
        let entry = shard.live(key, clock);
        let deadline_ms = entry.map_or(NEVER, |entry| entry.deadline_ms);
        let number = change(entry.map(|entry| entry.value().bytes()))?;
        let mut digits = itoa::Buffer::new();
        store.put(&mut shard, key, digits.format(number).as_bytes(), deadline_ms)?;
        let moved_bytes = shard.take_moved_bytes();
        drop(shard);
        self.moved_bytes += moved_bytes;
        Ok(number)
    }

    /// Returns how many of the keys existed.
    pub fn remove<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]> + Clone) -> usize {
        let (store, clock) = (self.store, self.clock());
        self.with_shards(store.shards_of(keys.clone()), |locked| {
            keys.map(|key| store.key(key))
                .filter_map(|key| locked.shard(key.hash).remove(key, clock))
                .inspect(|entry| store.refund(entry.cost()))
                .filter(|entry| entry.is_live(clock))
                .count()
        })
    }

    pub fn clear(&mut self) {
        let (store, clock) = (self.store, self.clock());
        let removed = self.with_shards(ALL_SHARDS, |locked| {
            let shards = locked.shards.iter_mut();
            let removed = Vec::from_iter(shards.map(|shard| shard.take_keys(clock)));
            store.refund(removed.iter().map(Shard::cost).sum());
            removed
        });
        if removed.iter().any(|shard| shard.keys() > 0) {
            dispose(removed);
        }
    }

    #[inline(always)]
    pub(super) fn clock(&self) -> Clock {
        match &self.exclusive {
            None => Clock::Running,
            Some(exclusive) => Clock::StoppedAt(exclusive.now_ms),
        }
    }

    /// The shard of the key with this hash, under its lock.
    #[inline(always)]
    pub(super) fn shard(&mut self, hash: u64) -> LockedShard<'_> {
        match &mut self.exclusive {
            None => LockedShard::Own(self.store.lock(shard_index(hash))),
            Some(exclusive) => LockedShard::Lent(exclusive.locked.shard(hash)),
        }
    }

    /// Runs `work` while at least the shards that have a bit in `chosen` are locked.
    fn with_shards<T>(&mut self, chosen: u64, work: impl FnOnce(&mut Locked<'store>) -> T) -> T {
        let locked = match &mut self.exclusive {
            None => &mut self.store.lock_chosen(chosen),
            Some(exclusive) => &mut exclusive.locked,
        };
        let result = work(locked);
        self.moved_bytes += locked.take_moved_bytes();
        result
    }
}

/// The values of several keys, whose shards are locked.
pub struct Values<'a, K> {
    first: Vec<Option<Value<'a>>>,
    later_keys: K,
    look_up: &'a dyn Fn(&[u8]) -> Option<Value<'a>>,
}

impl<'a, 'k, K: Iterator<Item = &'k [u8]> + Clone> Values<'a, K> {
    /// In the order of the keys, with `None` for a missing one.
    pub fn iter(&self) -> impl Iterator<Item = Option<Value<'a>>> {
        let later = self.later_keys.clone().map(|key| (self.look_up)(key));
        self.first.iter().copied().chain(later)
    }
}

/// A shard that is locked, for one operation or as part of an [`Exclusive`].
pub(super) enum LockedShard<'a> {
    Own(MutexGuard<'a, Shard>),
    Lent(&'a mut Shard),
}

impl Deref for LockedShard<'_> {
    type Target = Shard;

    #[inline(always)]
    fn deref(&self) -> &Shard {
        match self {
            Self::Own(guard) => guard,
            Self::Lent(shard) => shard,
        }
    }
}

impl DerefMut for LockedShard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Shard {
        match self {
            Self::Own(guard) => guard,
            Self::Lent(shard) => shard,
        }
    }
}
