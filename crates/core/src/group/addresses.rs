//! How many connections each address has, over all loops.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use crate::lock::lock;

/// The table keeps room for this many addresses, however few it holds.
const LEAST_CAPACITY: usize = 64;

/// What counts as one address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    V4(u32),
    /// The first 64 bits, since one host is commonly given all addresses that begin with them.
    V6(u64),
}

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::V4(address.to_bits()),
            IpAddr::V6(address) => Self::V6((address.to_bits() >> 64) as u64),
        }
    }
}

/// An address is in the table only while it has a connection, so clients that have left cost nothing.
pub(crate) struct AddressCounts {
    limit: usize,
    counts: Mutex<HashMap<Origin, usize>>,
}

impl AddressCounts {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, counts: Mutex::default() })
    }

    /// Counts one more connection from `address`, unless that has as many as it may.
    pub(crate) fn take_seat(self: &Arc<Self>, address: IpAddr) -> Option<Seat> {
        let (origin, mut counts) = (Origin::from(address), lock(&self.counts));
        let count = counts.get(&origin).copied().unwrap_or(0);
        if count >= self.limit {
            return None;
        }
        counts.insert(origin, count + 1);
        Some(Seat { table: self.clone(), origin })
    }
}

/// One connection in its address's count. Dropping it, on any loop, takes the connection off.
pub(crate) struct Seat {
    table: Arc<AddressCounts>,
    origin: Origin,
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut counts = lock(&self.table.counts);
        match counts.get_mut(&self.origin) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = counts.remove(&self.origin),
        }
        let wanted = LEAST_CAPACITY.max(counts.len() * 2);
        if counts.capacity() > wanted * 4 {
            counts.shrink_to(wanted);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_shrinks_again_after_a_crowd() {
        let table = AddressCounts::new(1);
        let seat = |number: u32| table.take_seat(IpAddr::V4(number.into())).unwrap();
        drop(Vec::from_iter((0..10_000).map(seat)));
        let counts = lock(&table.counts);
        assert!(counts.is_empty() && counts.capacity() <= 4 * LEAST_CAPACITY);
    }
}
