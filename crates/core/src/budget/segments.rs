//! Where a loop keeps short published messages for the subscribers that are behind.
//!
//! Those of one topic and encoder go in a row into a segment, which the subscribers' queues share.
//! Only the queues keep a segment alive, so its memory comes back when the last of them lets go.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use spheromak_driver::{Addition, Segment};

use super::Budget;
use super::shares::SharedCharge;

/// A row's first segment just fits its first bytes. Each further one is twice as large, up to this.
const LARGEST_BYTES: usize = 256 * 1024;
/// What a segment takes beside its buffer.
const OVERHEAD_BYTES: usize = 192;

#[derive(Default)]
pub(super) struct Segments {
    /// The latest segment of each row, by a hash of its topic and encoder. A collision does no harm.
    latest: HashMap<u64, Weak<Segment<SharedCharge>>>,
}

impl Segments {
    /// Copies `bytes` behind the last that had the same `row`, if some queue still holds those.
    pub(super) fn append(&mut self, budget: &Arc<Budget>, row: u64, bytes: &[u8]) -> Addition {
        let latest = self.latest.get(&row).and_then(Weak::upgrade);
        if let Some(addition) = latest.as_ref().and_then(|segment| segment.append(bytes)) {
            return addition;
        }
        let doubled_bytes = latest.map_or(0, |segment| 2 * segment.capacity());
        let capacity = doubled_bytes.min(LARGEST_BYTES).max(bytes.len());
        let segment = Segment::new(capacity, budget.charge_shared(capacity + OVERHEAD_BYTES));
        if self.latest.len() == self.latest.capacity() {
            self.shrink();
            self.latest.reserve(self.latest.len());
        }
        self.latest.insert(row, Arc::downgrade(&segment));
        segment.append(bytes).expect("it was made to fit")
    }

    pub(super) fn shrink(&mut self) {
        self.latest.retain(|_, segment| segment.strong_count() > 0);
        self.latest.shrink_to_fit();
    }
}
