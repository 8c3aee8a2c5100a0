//! The record of each connection on a loop.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use spheromak_driver::Outgoing;

use super::deadlines::ConnectionTimers;
use super::dial::Dial;
use super::filtering::Filtering;
use super::input::Unconsumed;
use super::link::Links;
use super::output::Marks;
use super::preamble::Preamble;
use super::redial::Redial;
use super::replies::Replies;
use super::tidying::Tidying;
use crate::buffer_pool::BufferPool;
use crate::codec::{Codec, Encoder, Raw};
use crate::session::{Callback, Session};
use crate::topics::Subscriptions;
use crate::{CloseReason, ConnId, Reactor};

const SPARE_EXTRAS: usize = 256;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Flags: u64 {
        /// It will be serviced in this turn or the next.
        const SCHEDULED = 1;
        /// That service has more to do than to flush.
        const ATTEND = 1 << 1;

        // Reasons why no frame is decoded.
        const PAUSED = 1 << 2;
        const HELD_OUTPUT = 1 << 3;
        const HELD_REPLIES = 1 << 4;
        const HELD_PUBLISH = 1 << 5;
        const SWITCHING = 1 << 6;
        const MOVING = 1 << 7;
        /// The handler has not had `on_open`.
        const OPENING = 1 << 8;

        // Input.
        /// The driver has been told to read.
        const READING = 1 << 9;
        const BUFFERED = 1 << 10;
        /// The codec has not seen all that is buffered.
        const UNDECODED = 1 << 11;
        /// A begun message has a deadline.
        const PATIENT = 1 << 12;
        /// The socket, the filter or the codec has reported the end.
        const INPUT_DONE = 1 << 13;
        /// The socket has.
        const PEER_DONE = 1 << 14;
        const EOF_TOLD = 1 << 15;

        // Output.
        /// It went over the high-water mark, and is owed `on_drain`.
        const FULL = 1 << 16;
        /// Replies are owed, and writes queue behind them.
        const ORDERED = 1 << 17;
        /// Only owed replies may still be written.
        const FINISHING = 1 << 18;
        /// Nothing may.
        const SEALED = 1 << 19;
        /// FIN has been sent.
        const SHUT = 1 << 20;
        /// The socket has failed. What input it still has is delivered.
        const BROKEN = 1 << 21;

        // The end.
        const CLOSE_WHEN_IDLE = 1 << 22;
        /// Input is discarded, and it ends when the peer has all output.
        const CLOSING = 1 << 23;
        /// It ends at its next service.
        const DEAD = 1 << 24;
        /// The peer is to see a reset.
        const RESET = 1 << 25;
        /// The handler has had `on_close`.
        const ENDED = 1 << 26;

        // The driver's side.
        /// The driver has a socket for it.
        const ATTACHED = 1 << 27;
        const CONNECTING = 1 << 28;
        /// The driver has been asked to give the socket back.
        const RELEASING = 1 << 29;

        // What kind of connection it is.
        const ACCEPTED = 1 << 30;
        const READS_AHEAD = 1 << 31;
        const FILTERED = 1 << 32;
        const SUBSCRIBED = 1 << 33;
        /// The times of its last read and write are kept.
        const STAMPED = 1 << 34;

        // Callbacks that are owed.
        const OWES_MOVED = 1 << 35;
        const OWES_SHUTDOWN = 1 << 36;
        const SHUTDOWN_TOLD = 1 << 37;
        /// The codec has seen its protocol's own end.
        const CODEC_DONE = 1 << 38;
        /// A close came from elsewhere in the middle of one of its callbacks.
        const OWES_CLOSE = 1 << 44;

        /// Its input goes to another connection, not to its codec.
        const LINKED = 1 << 48;
        /// That one takes no more for now.
        const HELD_LINK = 1 << 49;
        /// The PROXY protocol's header has yet to come.
        const AWAITS_HEADER = 1 << 50;

        const HELD = Self::PAUSED.bits() | Self::HELD_OUTPUT.bits() | Self::HELD_REPLIES.bits()
            | Self::HELD_PUBLISH.bits() | Self::SWITCHING.bits() | Self::MOVING.bits()
            | Self::HELD_LINK.bits();
        const NO_FRAMES = Self::HELD.bits() | Self::OPENING.bits() | Self::CLOSING.bits()
            | Self::OWES_MOVED.bits()
            | Self::LINKED.bits();
        const NO_IO = Self::CONNECTING.bits() | Self::RELEASING.bits();
    }
}

/// All that an idle connection costs here. Keep it small: what few need goes in [`Extra`].
pub(crate) struct Slot {
    pub(crate) id: ConnId,
    pub(crate) flags: Flags,
    /// Out while one of its callbacks runs.
    pub(crate) session: Option<Box<dyn Session>>,
    pub(crate) encoder: Encoder,
    /// Output that the driver does not have.
    pub(crate) output: Option<Box<Outgoing>>,
    pub(crate) extra: Option<Box<Extra>>,
    /// The size of the batch that the driver has, or zero.
    pub(crate) in_flight: u32,
    /// Its share of the loop's count of queued bytes.
    pub(crate) counted: u32,
    /// Sweeps since anything moved, and since output last did while some waited.
    pub(crate) idle_sweeps: u8,
    pub(crate) stalled_sweeps: u8,
}

impl Slot {
    pub(crate) fn vacant() -> Self {
        Self {
            id: ConnId::NOBODY,
            flags: Flags::ENDED,
            session: None,
            encoder: Raw::encode,
            output: None,
            extra: None,
            in_flight: 0,
            counted: 0,
            idle_sweeps: 0,
            stalled_sweeps: 0,
        }
    }

    /// Output that can leave as soon as the kernel takes it.
    #[inline]
    pub(crate) fn unsent(&self) -> usize {
        self.output.as_ref().map_or(0, |output| output.len()) + self.in_flight as usize
    }

    /// All its output.
    #[inline]
    pub(crate) fn queued(&self) -> usize {
        self.unsent()
            + self
                .extra
                .as_ref()
                .map_or(0, |extra| extra.replies.waiting_bytes + extra.unsent_wire())
    }
}

/// What a connection has only at times. It goes back to a pool when none of it is in use.
#[derive(Default)]
pub(crate) struct Extra {
    pub(crate) input: Unconsumed,
    pub(crate) replies: Replies,
    pub(crate) marks: Marks,
    pub(crate) calls: VecDeque<Box<dyn Callback>>,
    pub(crate) timers: ConnectionTimers,
    pub(crate) subscriptions: Subscriptions,
    pub(crate) filtering: Option<Filtering>,
    pub(crate) preamble: Option<Box<Preamble>>,
    pub(crate) dial: Option<Box<Dial>>,
    pub(crate) redial: Option<Box<Redial>>,
    pub(crate) destination: u16,
    pub(crate) reason: Option<CloseReason>,
    /// What the kernel held for the peer at the last sweep.
    pub(crate) undelivered: usize,
    /// What the handler has asked for in place of the high-water mark.
    pub(crate) read_ahead_bytes: usize,
}

impl Extra {
    fn is_unused(&self) -> bool {
        self.input.is_empty()
            && self.replies.is_empty()
            && self.marks.is_empty()
            && self.calls.is_empty()
            && self.timers.is_empty()
            && self.subscriptions.is_empty()
            && self.filtering.is_none()
            && self.preamble.is_none()
            && self.dial.is_none()
            && self.redial.is_none()
            && self.reason.is_none()
            && self.undelivered == 0
            && self.read_ahead_bytes == 0
    }
}

#[derive(Default)]
pub(crate) struct Connections {
    slots: Vec<Slot>,
    free: Vec<u32>,
    pub(super) scheduled: Vec<u32>,
    /// The list being serviced, kept for its allocation.
    pub(super) servicing: Vec<u32>,
    pub(super) outputs: BufferPool<Box<Outgoing>>,
    pub(super) inputs: BufferPool<Vec<u8>>,
    pub(super) links: Links,
    #[allow(clippy::vec_box)]
    pub(super) spare_extras: Vec<Box<Extra>>,
    pub(super) tidying: Tidying,
    /// Takes the writes that a connection no longer does.
    pub(super) void: Outgoing,
    /// The length of the queue being written to, before the write.
    pub(super) length_before: usize,
    /// The size of the frame being handled.
    pub(super) request_bytes: usize,
    /// No input follows that frame.
    pub(super) is_last_request: bool,
    /// A reply to it has bypassed the queue.
    pub(super) has_sent_directly: bool,
    /// Numbers reply places, marks and timers.
    pub(super) serial: u32,
    pub(super) is_idle_sweep_set: bool,
    pub(super) is_stall_sweep_set: bool,
    /// A stop has reported its closes. It would never end if handlers could go on connecting.
    pub(crate) is_closed: bool,
}

impl Connections {
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub(super) fn all(&self) -> std::ops::Range<u32> {
        0..self.slots.len() as u32
    }

    pub(super) fn insert(&mut self, connection: Slot) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::vacant());
            self.all().end - 1
        });
        self[slot] = connection;
        self.tidying.peak = self.tidying.peak.max(self.len());
        slot
    }

    pub(super) fn remove(&mut self, slot: u32) -> Slot {
        self.free.push(slot);
        std::mem::replace(&mut self[slot], Slot::vacant())
    }
}

impl Index<u32> for Connections {
    type Output = Slot;

    #[inline]
    fn index(&self, slot: u32) -> &Slot {
        &self.slots[slot as usize]
    }
}

impl IndexMut<u32> for Connections {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Slot {
        &mut self.slots[slot as usize]
    }
}

impl Reactor {
    /// The slot of a connection that is open and on this loop.
    #[inline]
    pub(crate) fn find(&self, id: ConnId) -> Option<u32> {
        let slot = self.group.directory.get(id)?.slot.load(std::sync::atomic::Ordering::Relaxed);
        self.connections
            .slots
            .get(slot as usize)
            .is_some_and(|found| found.id == id)
            .then_some(slot)
    }

    /// Whether it has any of `flags`.
    #[inline]
    pub(crate) fn has(&self, slot: u32, flags: Flags) -> bool {
        self.connections[slot].flags.intersects(flags)
    }

    #[inline]
    pub(crate) fn set(&mut self, slot: u32, flags: Flags) {
        self.connections[slot].flags.insert(flags);
    }

    /// Returns whether it had any of `flags`.
    #[inline]
    pub(crate) fn clear(&mut self, slot: u32, flags: Flags) -> bool {
        let had = self.has(slot, flags);
        self.connections[slot].flags.remove(flags);
        had
    }

    /// Has it flushed in this turn.
    #[inline]
    pub(crate) fn schedule(&mut self, slot: u32) {
        if !self.has(slot, Flags::SCHEDULED) {
            self.set(slot, Flags::SCHEDULED);
            self.connections.scheduled.push(slot);
        }
    }

    /// Has it fully serviced in this turn.
    #[inline]
    pub(crate) fn touch(&mut self, slot: u32) {
        self.set(slot, Flags::ATTEND);
        self.schedule(slot);
    }

    #[inline]
    pub(crate) fn extra(&mut self, slot: u32) -> &mut Extra {
        let Connections { slots, spare_extras, .. } = &mut self.connections;
        slots[slot as usize].extra.get_or_insert_with(|| spare_extras.pop().unwrap_or_default())
    }

    /// For a change that the next service must see.
    pub(crate) fn attend(&mut self, slot: u32) -> &mut Extra {
        self.touch(slot);
        self.extra(slot)
    }

    pub(super) fn recycle_extra(&mut self, slot: u32) {
        if !self.has(slot, Flags::MOVING)
            && let Some(mut extra) = self.connections[slot].extra.take_if(|extra| extra.is_unused())
            && self.connections.spare_extras.len() < SPARE_EXTRAS
        {
            extra.replies.trim();
            extra.timers = ConnectionTimers::default();
            (extra.marks, extra.calls) = Default::default();
            self.connections.spare_extras.push(extra);
        }
    }

    /// Each loop counts from another start, since what is numbered can move between them.
    pub(super) fn next_serial(&mut self) -> u32 {
        self.connections.serial = self.connections.serial.wrapping_add(1);
        self.connections.serial.wrapping_add(u32::from(self.index).reverse_bits())
    }
}
