//! Queueing published messages so that subscribers that are behind hold one copy between them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use bytes::Bytes;
use spheromak_driver::{Addition, Outgoing};

use super::ConnectionMut;
use super::writing::Destination;
use crate::budget::Account;

/// With so much queued, a subscriber is taken to be behind, even if the kernel has not yet said so.
const BEHIND_BYTES: usize = 4 * 1024;
/// From this length on, a run is worth an entry of its own in each queue.
const LONG_RUN_BYTES: usize = 32 * 1024;
/// If a copy for every subscriber comes to less than this, sharing saves nothing.
const LEAST_SAVING_BYTES: usize = 512;

/// Published messages in a row, framed for all the subscribers that have one encoder.
pub(crate) struct FramedRun {
    /// They count in the budget by themselves, unless they are so few that queues copy them.
    bytes: Bytes,
    /// The row of segments by way of which subscribers that are behind get it, if that pays.
    row: Option<u64>,
    /// Its place in a segment, once one of those has needed it.
    addition: Option<Addition>,
}

impl FramedRun {
    /// Runs with the same `key` are likely to follow each other in the same queues.
    pub(crate) fn new(
        framed: Vec<u8>,
        key: impl Hash,
        subscriber_count: usize,
        account: &Account,
    ) -> Self {
        let saving_bytes = framed.len().saturating_mul(subscriber_count.saturating_sub(1));
        let suits_segment = saving_bytes >= LEAST_SAVING_BYTES && framed.len() < LONG_RUN_BYTES;
        let row = suits_segment.then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(key));
        let bytes = if Outgoing::keeps_by_reference(&framed) {
            account.budget().share_new(framed)
        } else {
            framed.into()
        };
        Self { bytes, row, addition: None }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl ConnectionMut<'_> {
    #[inline]
    pub(crate) fn deliver_run(&mut self, run: &mut FramedRun) {
        self.deliver(|this| this.write_run(Destination::Queue, run));
    }

    #[inline]
    pub(super) fn write_run(&mut self, destination: Destination, run: &mut FramedRun) {
        let FramedRun { bytes, row, addition } = run;
        if let Some(row) = *row
            && (self.output.is_in_flight() || self.queued_bytes() >= BEHIND_BYTES)
        {
            let addition =
                addition.get_or_insert_with(|| self.toolbox.account.append_shared(row, bytes));
            self.write_to(destination, |queue| queue.push_addition(addition));
        } else {
            self.write_to(destination, |queue| queue.push_counted(bytes));
        }
    }
}
