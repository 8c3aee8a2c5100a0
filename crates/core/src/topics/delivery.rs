//! Queueing published messages for a loop's subscribers.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::Lag;
use super::publications::{Publications, Run};
use super::roster::{Roster, Subscribers};
use crate::codec::Encoder;
use crate::error::CloseReason;
use crate::table::Table;

/// One run, framed by each encoder that has been needed so far. An error is that encoder's.
type Framings = Vec<(Encoder, Result<Bytes, String>)>;

/// Queues the messages for all their subscribers, or `only` for those in these slots.
pub(super) fn deliver(
    table: &mut Table,
    roster: &Roster,
    publications: &Publications,
    only: Option<&BTreeSet<u32>>,
) {
    let mut framings = Framings::new();
    for run in publications.runs() {
        let Some(subscribers) = roster.subscribers(publications.topic(run)) else {
            continue;
        };
        framings.clear();
        let mut deliver_to = |&slot: &u32| {
            let encoder = table.get(slot).encoder();
            let known = framings.iter().position(|known| std::ptr::fn_addr_eq(known.0, encoder));
            let index = known.unwrap_or_else(|| {
                framings.push((encoder, frame(table, publications, run, encoder)));
                framings.len() - 1
            });
            match &framings[index].1 {
                Ok(bytes) => deliver_run(table, subscribers, slot, bytes),
                Err(error) => table.get_mut(slot).close(CloseReason::Error(error.as_str().into())),
            }
        };
        match only {
            None => subscribers.slots().iter().for_each(&mut deliver_to),
            Some(slots) => subscribers.slots().intersection(slots).for_each(&mut deliver_to),
        }
    }
}

fn frame(
    table: &mut Table,
    publications: &Publications,
    run: &Run,
    encoder: Encoder,
) -> Result<Bytes, String> {
    match table.toolbox_mut().guard("an encoder", || publications.frame(run, encoder)) {
        Some(Ok(framed)) => Ok(framed.into()),
        Some(Err(error)) => Err(error.to_string()),
        None => Err("the encoder panicked".into()),
    }
}

#[inline]
fn deliver_run(table: &mut Table, subscribers: &Subscribers, slot: u32, bytes: &Bytes) {
    let mut connection = table.get_mut(slot);
    if !connection.is_full() {
        return connection.deliver_bytes(bytes);
    }
    match subscribers.lag(slot) {
        Lag::Disconnect if connection.is_over_backlog() => connection.kill(CloseReason::Overflow),
        Lag::Disconnect => connection.deliver_bytes(bytes),
        Lag::DropOldest { keep_bytes } => connection.park(bytes, keep_bytes),
    }
}
