//! The numbers that an application updates.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A counter is the sum of this many parts, so that busy loops seldom write to the same cache line.
const PARTS: usize = 16;

/// Keeps a value away from the cache lines of its neighbours.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// A count that only rises, from [`Metrics::counter`](super::Metrics::counter). Its clones are the
/// same count, and any thread can raise it without a lock.
#[derive(Clone)]
pub struct Counter(Arc<[Padded<AtomicU64>; PARTS]>);

impl Counter {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    /// Adds one.
    #[inline]
    pub fn increment(&self) {
        self.add(1);
    }

    /// Adds `count`.
    #[inline]
    pub fn add(&self, count: u64) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static PART: usize = THREADS.fetch_add(1, Relaxed) % PARTS);
        self.0[PART.with(|part| *part)].0.fetch_add(count, Relaxed);
    }

    /// What all threads have added.
    pub fn get(&self) -> u64 {
        self.0.iter().map(|part| part.0.load(Relaxed)).fold(0, u64::wrapping_add)
    }
}

impl fmt::Debug for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Counter").field(&self.get()).finish()
    }
}

/// A number that rises and falls, from [`Metrics::gauge`](super::Metrics::gauge). Its clones are the
/// same number, and any thread can change it without a lock.
///
/// Where every loop sets a value of its own, give each a series, with the loop's index as a label.
#[derive(Clone)]
pub struct Gauge(Arc<Padded<AtomicI64>>);

impl Gauge {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    /// Replaces the value.
    #[inline]
    pub fn set(&self, value: i64) {
        self.0.0.store(value, Relaxed);
    }

    /// Adds `change`, which may be negative.
    #[inline]
    pub fn add(&self, change: i64) {
        self.0.0.fetch_add(change, Relaxed);
    }

    /// The value, which starts at zero.
    pub fn get(&self) -> i64 {
        self.0.0.load(Relaxed)
    }
}

impl fmt::Debug for Gauge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gauge").field(&self.get()).finish()
    }
}
