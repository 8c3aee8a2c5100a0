//! The limits on who is accepted, and how fast.

use std::net::IpAddr;
use std::time::Duration;

use super::headroom::Room;
use super::{AcceptHold, Acceptors, RETRY};
use crate::group::Seat;
use crate::lock::lock;
use crate::timers::Routine;
use crate::toolbox::Toolbox;

/// A client's address has as many connections as it may.
pub(super) struct AddressFull;

/// Making clients wait.
impl Acceptors {
    /// Counts a client that the driver has brought, and pauses if the next one has to wait.
    pub(super) fn note_client(&mut self, toolbox: &mut Toolbox) {
        self.headroom.note_client();
        self.check_descriptors(toolbox);
        if self.group.accept_bucket().is_some() {
            self.charge_rate(toolbox);
        }
    }

    /// Pauses or resumes, according to whether there are descriptors for another client.
    pub(crate) fn check_descriptors(&mut self, toolbox: &mut Toolbox) {
        if self.by_id.is_empty() {
            return self.release(toolbox, AcceptHold::Descriptors);
        }
        let room = self.headroom.room(&self.group, toolbox);
        let is_careful = !self.headroom.is_plenty() || self.group.accept_bucket().is_some();
        toolbox.driver.accept_carefully(is_careful);
        if room == Room::Enough {
            return self.release(toolbox, AcceptHold::Descriptors);
        }
        if room == Room::Short && self.headroom.begin_shortage() {
            let line = "cannot accept, so clients wait: the process is near its descriptor limit";
            toolbox.log(log::Level::Warn, format_args!("{line}"));
        }
        self.await_descriptors(toolbox);
    }

    pub(super) fn await_descriptors(&mut self, toolbox: &mut Toolbox) {
        self.headroom.note_exhausted();
        self.hold(toolbox, AcceptHold::Descriptors);
        toolbox.plan_routine(Routine::RecheckDescriptors, RETRY);
    }

    /// Charges the server's rate with a client, and pauses until it allows another.
    ///
    /// A loop resumes at that time even if another has come first. So each gets its turn, and the
    /// debt that it makes lengthens the next pause.
    fn charge_rate(&mut self, toolbox: &mut Toolbox) {
        let now = toolbox.clock();
        let dry_until = self.group.accept_bucket().and_then(|bucket| {
            let mut bucket = lock(bucket);
            bucket.take(1, now);
            bucket.dry_until()
        });
        if let Some(until) = dry_until {
            self.hold(toolbox, AcceptHold::Rate);
            toolbox.plan_routine(Routine::ResumeAcceptRate, Duration::from_nanos(until - now));
        }
    }
}

/// Counting the connections of each address.
impl Acceptors {
    /// Counts a client for its address. There is no seat if there is no limit, or no address.
    pub(super) fn take_seat(
        &self,
        toolbox: &mut Toolbox,
        address: impl FnOnce() -> Option<IpAddr>,
    ) -> Result<Option<Seat>, AddressFull> {
        let Some(counts) = self.group.addresses() else {
            return Ok(None);
        };
        let Some(address) = address() else {
            return Ok(None);
        };
        if let Some(seat) = counts.take_seat(address) {
            return Ok(Some(seat));
        }
        toolbox.counters().refused_by_address.add(1);
        toolbox.log(
            log::Level::Warn,
            format_args!("refused a client: {address} has reached its limit of connections"),
        );
        Err(AddressFull)
    }

    /// Counts a connection for the address that its PROXY header has named. Returns false if that
    /// address has as many as it may.
    pub(crate) fn seat_behind_gateway(
        &mut self,
        toolbox: &mut Toolbox,
        slot: u32,
        address: Option<IpAddr>,
    ) -> bool {
        self.take_seat(toolbox, || address).map(|seat| self.attach(slot, seat)).is_ok()
    }

    /// Keeps the seat of a connection that is new, or has moved here.
    pub(crate) fn attach(&mut self, slot: u32, seat: Option<Seat>) {
        if let Some(seat) = seat {
            self.seats.insert(slot, seat);
        }
    }

    /// Takes out the seat of a connection that closes or moves.
    pub(crate) fn detach(&mut self, slot: u32) -> Option<Seat> {
        self.seats.remove(slot)
    }

    pub(crate) fn shrink(&mut self) {
        self.seats.shrink();
    }
}
