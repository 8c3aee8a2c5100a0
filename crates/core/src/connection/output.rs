//! The output that can leave as soon as the kernel takes it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use spheromak_driver::{Footprint, Outgoing};

use super::Burst;
use crate::buffer_pool::BufferPool;
use crate::counters::Counters;

pub(super) type OutputPool = BufferPool<Box<Outgoing>>;

/// A queue that is longer than this goes to the driver a part at a time, so that the rest
/// can be freed at once if the connection has to make room.
const LONG_QUEUE_BYTES: usize = 4 * 1024 * 1024;

/// The queue goes to the driver as one batch. A new queue collects what is written meanwhile.
#[derive(Default)]
pub(super) struct Output {
    /// An idle connection has none.
    queue: Option<Box<Outgoing>>,
    /// The size of the batch that the driver has, or zero.
    in_flight_bytes: u32,
    /// The connection's share of the loop's count of queued bytes.
    counted_bytes: u32,
}

impl Output {
    /// The bytes in the queue and with the driver.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.len()) + self.in_flight_bytes as usize
    }

    #[inline]
    pub(super) fn in_flight_bytes(&self) -> usize {
        self.in_flight_bytes as usize
    }

    #[inline]
    pub(super) fn is_in_flight(&self) -> bool {
        self.in_flight_bytes > 0
    }

    #[inline]
    pub(super) fn has_queue(&self) -> bool {
        self.queue.is_some()
    }

    #[inline]
    pub(super) fn existing_queue(&mut self) -> Option<&mut Outgoing> {
        self.queue.as_deref_mut()
    }

    #[inline]
    pub(super) fn queue(&mut self, pool: &mut OutputPool) -> &mut Outgoing {
        self.queue.get_or_insert_with(|| pool.take())
    }

    #[inline]
    pub(super) fn take_queue(&mut self) -> Option<Box<Outgoing>> {
        self.queue.take()
    }

    /// The next batch for the driver.
    #[inline]
    pub(super) fn take_batch(&mut self, pool: &mut OutputPool) -> Option<Box<Outgoing>> {
        if self.queue.as_ref()?.len() <= LONG_QUEUE_BYTES {
            return self.queue.take();
        }
        self.take_front(pool)
    }

    #[cold]
    fn take_front(&mut self, pool: &mut OutputPool) -> Option<Box<Outgoing>> {
        let mut front = pool.take();
        self.queue.as_mut()?.split_front(&mut front);
        if let Some(rest) = self.queue.take_if(|rest| rest.is_empty()) {
            pool.give_back(rest);
        }
        Some(front)
    }

    /// The memory of the queue, without the batch that the driver has.
    #[inline]
    pub(super) fn footprint(&self) -> Footprint {
        self.queue.as_ref().map_or(Footprint::default(), |queue| queue.footprint())
    }

    #[inline]
    pub(super) fn counted_bytes(&self) -> usize {
        self.counted_bytes as usize
    }

    /// Puts what is left of a batch in front of what has been written since.
    pub(super) fn put_back(&mut self, mut batch: Box<Outgoing>, pool: &mut OutputPool) {
        if let Some(mut later) = self.queue.take() {
            batch.append(&mut later);
            pool.give_back(later);
        }
        self.queue = Some(batch);
    }

    #[inline]
    pub(super) fn begin_flight(&mut self, batch: &Outgoing) {
        debug_assert!(!self.is_in_flight(), "the driver takes one batch at a time");
        self.in_flight_bytes = saturated(batch.len());
    }

    #[inline]
    pub(super) fn end_flight(&mut self) {
        self.in_flight_bytes = 0;
    }

    /// Makes `queued_bytes` the connection's share of the loop's count.
    #[inline]
    pub(super) fn count_as(&mut self, queued_bytes: usize, counters: &Counters) {
        let now = saturated(queued_bytes);
        let before = mem::replace(&mut self.counted_bytes, now);
        if before != now {
            let total = &counters.queued_bytes;
            total.set(total.get() + u64::from(now) - u64::from(before));
        }
    }
}

#[inline]
fn saturated(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// Published messages that wait while the connection is full, and of which the oldest may be dropped.
#[derive(Default)]
pub(super) struct Parked {
    bursts: VecDeque<Arc<Burst>>,
    bytes: usize,
}

impl Parked {
    /// Keeps `burst` whatever its size, and as many of the newest before it as fit in `keep_bytes`.
    pub(super) fn push(&mut self, burst: Arc<Burst>, keep_bytes: usize) {
        while self.bytes + burst.least_framed_bytes() > keep_bytes
            && let Some(oldest) = self.bursts.pop_front()
        {
            self.bytes -= oldest.least_framed_bytes();
        }
        self.bytes += burst.least_framed_bytes();
        self.bursts.push_back(burst);
    }

    pub(super) fn footprint(&self) -> Footprint {
        let own_bytes = self.bursts.capacity() * size_of::<Arc<Burst>>();
        Footprint { own_bytes, shared_bytes: self.bytes }
    }

    pub(super) fn into_bursts(self) -> impl Iterator<Item = Arc<Burst>> {
        self.bursts.into_iter()
    }
}
