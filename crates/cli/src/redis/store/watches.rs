//! Noticing that keys have changed, for `WATCH`.

use std::collections::HashMap;
use std::sync::Arc;

use super::shard::NEVER;
use super::{Keyspace, Store, shard_index};

/// The keys that one client watches.
///
/// A key is known by its secret 64-bit hash alone. If two keys had the same one, the worst result
/// would be a transaction that fails for a change to the other key, and is tried again.
///
/// Adding a key and dropping the set take locks, so a thread does neither while it has an
/// [`Exclusive`](super::Exclusive).
pub struct Watches {
    store: Arc<Store>,
    seen: HashMap<u64, Seen>,
}

/// How a key stood when the watch began.
struct Seen {
    version: u64,
    /// [`NEVER`] also for a key that did not exist.
    deadline_ms: u64,
}

impl Watches {
    pub fn new(store: &Arc<Store>) -> Self {
        Self { store: store.clone(), seen: HashMap::new() }
    }

    pub fn len(&self) -> usize {
        self.seen.len()
    }

    /// A key that is watched already keeps its earlier watch.
    pub fn add(&mut self, key: &[u8]) {
        let key = self.store.key(key);
        let mut keyspace = Keyspace::shared(&self.store);
        let clock = keyspace.clock();
        let mut shard = keyspace.shard(key.hash);
        self.seen.entry(key.hash).or_insert_with(|| Seen {
            version: shard.watch(key.hash),
            deadline_ms: shard.live(key, clock).map_or(NEVER, |entry| entry.deadline_ms),
        });
    }

    /// Whether one of the keys was written, was removed or has expired since it was added.
    pub fn has_changed(&self, keyspace: &mut Keyspace<'_, '_>) -> bool {
        let clock = keyspace.clock();
        self.seen.iter().any(|(&hash, seen)| {
            clock.is_past(seen.deadline_ms) || keyspace.shard(hash).version(hash) != seen.version
        })
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        for &hash in self.seen.keys() {
            self.store.lock(shard_index(hash)).unwatch(hash);
        }
    }
}
