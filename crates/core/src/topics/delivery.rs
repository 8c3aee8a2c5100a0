//! Queueing published messages for a loop's subscribers.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::Lag;
use super::publications::{Publications, Run};
use super::roster::{Roster, Subscribers};
use crate::codec::Encoder;
use crate::error::Skipped;
use crate::table::Table;

/// One run, framed by each encoder that has been needed so far. Each comes with what it has refused.
type Framings = Vec<(Encoder, (Bytes, Option<Skipped>))>;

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
            let (bytes, skipped) = &framings[index].1;
            if let Some(skipped) = skipped {
                table.get_mut(slot).note_skipped(skipped);
            }
            if !bytes.is_empty() {
                deliver_run(table, subscribers, slot, bytes);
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
) -> (Bytes, Option<Skipped>) {
    let (framed, skipped) = publications.frame(run, encoder);
    if let Some(skipped) = &skipped {
        let topic = publications.topic(run);
        let topic = topic[..topic.len().min(100)].escape_ascii();
        table.toolbox_mut().log(log::Level::Warn, format_args!("on the topic {topic}, {skipped}"));
    }
    (framed.into(), skipped)
}

#[inline]
fn deliver_run(table: &mut Table, subscribers: &Subscribers, slot: u32, bytes: &Bytes) {
    let mut connection = table.get_mut(slot);
    if !connection.is_full() {
        return connection.deliver_bytes(bytes);
    }
    match subscribers.lag(slot) {
        Lag::Disconnect => {
            connection.deliver_bytes(bytes);
            connection.watch_lag();
        }
        Lag::DropOldest { keep_bytes } => connection.park(bytes, keep_bytes),
    }
}
