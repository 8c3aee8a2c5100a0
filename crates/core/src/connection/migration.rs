//! Moving a live connection to another loop.
//!
//! Its input pauses, and the driver gives its socket back with whatever was in flight. Then, with
//! all senders of mail locked out, one step points the directory at the new loop, packs the mail
//! that the old loop has not delivered, and puts the parcel in the new loop's inbox. Earlier mail is
//! thus in the parcel and later mail behind it, so none is lost, doubled or reordered.

use std::mem;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use spheromak_driver::Stream;

use super::{Connection, Flags, Slot};
use crate::Reactor;
use crate::group::{Mail, lock};

pub(crate) struct Parcel {
    connection: Slot,
    stream: Stream,
    undelivered: Vec<Mail>,
}

impl Connection<'_> {
    /// Moves this connection to the loop with that index, with its handler, buffered input and
    /// output, filter, timers, subscriptions and owed replies. Its id and handles stay valid.
    ///
    /// No further frame is handled here. The handler gets `on_moved` on the other loop, with that
    /// loop's state, also if it is this loop. A connection that is closing or
    /// [linked](Self::link), or whose destination has stopped, stays and does not get `on_moved`.
    ///
    /// # Panics
    /// If there is no such loop.
    pub fn move_to(&mut self, index: usize) {
        assert!(
            index < self.loop_count(),
            "there is no loop {index}: the server has {}",
            self.loop_count()
        );
        if self.reactor.has(self.slot, Flags::LINKED) {
            return;
        }
        self.reactor.attend(self.slot).destination = index as u16;
        self.reactor.set(self.slot, Flags::MOVING);
    }
}

impl Reactor {
    pub(super) fn advance_move(&mut self, slot: u32) {
        if !self.has(slot, Flags::MOVING)
            || self.has(slot, Flags::OPENING | Flags::NO_IO | Flags::OWES_MOVED)
        {
            return;
        }
        if self.has(slot, Flags::CLOSING | Flags::BROKEN)
            || self.extra(slot).destination == self.index
        {
            self.stay(slot);
        } else {
            self.release(slot);
        }
    }

    fn stay(&mut self, slot: u32) {
        self.clear(slot, Flags::MOVING);
        if !self.has(slot, Flags::CLOSING) && self.attend(slot).destination == self.index {
            self.set(slot, Flags::OWES_MOVED);
        }
        self.touch(slot);
    }

    /// The driver has given the socket back.
    pub(super) fn depart(&mut self, slot: u32, stream: Stream) {
        self.exchange_mail();
        let (group, id, destination) =
            (self.group.clone(), self.connections[slot].id, self.extra(slot).destination);
        let there = &group.ports[usize::from(destination)];
        let routes = group.routes.write().unwrap_or_else(PoisonError::into_inner);
        // The destination cannot stop while its inbox is held. Nobody else holds two inboxes.
        let mut inbox = lock(&there.inbox);
        let may_go = destination != self.index
            && !self.has(slot, Flags::CLOSING)
            && self.phase < crate::group::Phase::Stopping;
        let (Some(mail), Some(entry), true) = (&mut *inbox, group.directory.get(id), may_go) else {
            self.driver.attach(slot, stream);
            self.set(slot, Flags::ATTACHED);
            return self.stay(slot);
        };
        entry.loop_index.store(destination, Relaxed);
        entry.slot.store(u32::MAX, Relaxed);
        mail.push(Mail::Arrival(Box::new(self.pack(slot, stream))));
        drop((inbox, routes));
        self.port().load.fetch_sub(1, Relaxed);
        there.load.fetch_add(1, Relaxed);
        there.ring();
    }

    fn pack(&mut self, slot: u32, stream: Stream) -> Parcel {
        let (id, is_subscribed) = (self.connections[slot].id, self.has(slot, Flags::SUBSCRIBED));
        let mut undelivered = Vec::new();
        if let Some(inbox) = &mut *lock(&self.port().inbox) {
            for mail in mem::take(inbox) {
                match &mail {
                    Mail::Letter(to, _) if *to == id => undelivered.push(mail),
                    Mail::Published(publications) if is_subscribed => {
                        undelivered.push(Mail::Published(publications.clone()));
                        inbox.push(mail);
                    }
                    _ => inbox.push(mail),
                }
            }
        }
        self.withdraw_subscriptions(slot, true);
        self.withdraw_timers(slot);
        self.count_as(slot, 0);
        Parcel { connection: self.connections.remove(slot), stream, undelivered }
    }

    pub(crate) fn arrive(&mut self, Parcel { connection, stream, undelivered }: Parcel) {
        let (id, slot) = (connection.id, self.admit(connection));
        if let Some(entry) = self.group.directory.get(id) {
            entry.slot.store(slot, Relaxed);
        }
        self.driver.attach(slot, stream);
        self.clear(slot, Flags::MOVING | Flags::SCHEDULED);
        if self.has(slot, Flags::HELD_PUBLISH) {
            self.hold_publisher(slot);
        }
        self.set(slot, Flags::ATTACHED | Flags::OWES_MOVED);
        self.touch(slot);
        self.restore_subscriptions(slot);
        self.restore_timers(slot);
        for mail in undelivered {
            match mail {
                Mail::Letter(to, content) => self.deliver(to, content),
                Mail::Published(publications) => {
                    self.deliver_publications(&publications, Some(slot))
                }
                Mail::Arrival(_) => unreachable!("a parcel holds no parcel"),
            }
        }
    }
}
