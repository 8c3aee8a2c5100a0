//! Passing a connection's bytes through its [`Filter`].

use std::any::Any;

use spheromak_driver::Outgoing;

use super::deadlines::Deadline;
use super::{Connection, Extra, Flags};
use crate::filter::{find, is_input_over};
use crate::{CloseReason, Error, Filter, Reactor, Result};

/// The most plain bytes that one flush transforms. The rest waits, shared or in its file.
const BATCH_BYTES: usize = 256 * 1024;

pub(crate) struct Filtering {
    filter: Box<dyn Filter>,
    /// Transformed output that the kernel has yet to take.
    wire: Option<Box<Outgoing>>,
    /// It has had no input since it last said what it had to.
    is_flushed: bool,
    is_finished: bool,
    has_failed: bool,
}

impl Filtering {
    fn transform(
        &mut self,
        plain: Option<&mut Box<Outgoing>>,
        is_sealed: bool,
        wire: &mut Outgoing,
    ) -> Result<()> {
        self.is_flushed = true;
        if self.is_finished {
            return Ok(());
        }
        self.filter.flush(wire.buffer());
        if self.has_failed || !self.filter.is_ready() {
            return Ok(());
        }
        if let Some(plain) = plain {
            while !plain.is_empty() && wire.len() < BATCH_BYTES {
                plain
                    .consume(BATCH_BYTES / 4, |bytes| self.filter.send(bytes, wire.buffer()))??;
            }
            plain.passed().drain(..).for_each(|mark| wire.push_mark(mark));
            if !plain.is_empty() {
                return Ok(());
            }
        }
        if is_sealed {
            self.is_finished = true;
            self.filter.finish(wire.buffer());
        }
        Ok(())
    }
}

impl Extra {
    #[inline]
    pub(super) fn unsent_wire(&self) -> usize {
        self.filtering
            .as_ref()
            .and_then(|filtering| filtering.wire.as_ref())
            .map_or(0, |wire| wire.len())
    }
}

impl Connection<'_> {
    /// The connection's filter of type `F`: the way to what its handshake has agreed on. Of several
    /// of that type, it is the one nearest the wire.
    pub fn filter<F: Filter>(&self) -> Option<&F> {
        find(&*self.reactor.filtering(self.slot)?.filter)
    }
}

impl Reactor {
    fn filtering(&self, slot: u32) -> Option<&Filtering> {
        self.connections[slot].extra.as_ref()?.filtering.as_ref()
    }

    /// Runs the filter's code. If that fails, the connection closes.
    fn with_filter<T>(
        &mut self,
        slot: u32,
        run: impl FnOnce(&mut Filtering) -> Result<T>,
    ) -> Option<T> {
        match self.guard("a filter", |reactor| reactor.extra(slot).filtering.as_mut().map(run)) {
            Some(result) => result?.map_err(|error| self.filter_failed(slot, error)).ok(),
            None => {
                self.kill(slot, CloseReason::Panicked);
                None
            }
        }
    }

    fn filter_failed(&mut self, slot: u32, error: Error) {
        self.extra(slot).filtering.iter_mut().for_each(|filtering| filtering.has_failed = true);
        self.connections[slot].output = None;
        self.blame(slot, CloseReason::Error(error));
        self.close(slot, CloseReason::Closed);
        self.set(slot, Flags::SEALED);
    }

    pub(super) fn install_filter(&mut self, slot: u32, filter: Box<dyn Filter>) {
        self.set(slot, Flags::FILTERED);
        self.extra(slot).filtering = Some(Filtering {
            filter,
            wire: None,
            is_flushed: false,
            is_finished: false,
            has_failed: false,
        });
    }

    pub(super) fn start_handshake(&mut self, slot: u32) {
        self.set_deadline(slot, Deadline::Handshake, self.limits.handshake_timeout);
    }

    /// Returns whether no handshake is under way.
    pub(super) fn finish_handshake(&mut self, slot: u32) -> bool {
        let is_ready = !self.has(slot, Flags::AWAITS_HEADER)
            && self.filtering(slot).is_none_or(|filtering| filtering.filter.is_ready());
        if is_ready {
            self.clear_deadline(slot);
        }
        is_ready
    }

    pub(super) fn is_truncated(&self, slot: u32) -> bool {
        !self.has(slot, Flags::CODEC_DONE)
            && self.filtering(slot).is_some_and(|filtering| !filtering.filter.has_ended())
    }

    pub(super) fn receive_filtered(&mut self, state: &mut dyn Any, slot: u32, wire: &mut [u8]) {
        let is_shaking_hands = self.has(slot, Flags::OPENING) && !self.has(slot, Flags::SEALED);
        if self.has(slot, Flags::CLOSING) && !is_shaking_hands {
            return;
        }
        let mut plain = self.connections.inputs.take();
        let receive = |Filtering { filter, is_flushed, .. }: &mut Filtering| {
            *is_flushed = false;
            filter.receive(wire, &mut plain).map(|()| is_input_over(&**filter))
        };
        if let Some(is_over) = self.with_filter(slot, receive) {
            if is_shaking_hands {
                self.touch(slot);
                self.open_if_ready(state, slot);
            }
            if !plain.is_empty() {
                self.take_input(state, slot, &mut plain);
            }
            if is_over {
                self.set(slot, Flags::INPUT_DONE);
                self.touch(slot);
            }
        }
        self.connections.inputs.give_back(plain);
    }

    /// The next batch for the driver.
    pub(super) fn filter_output(&mut self, slot: u32) -> Option<Box<Outgoing>> {
        if let Some(wire) = self.extra(slot).filtering.as_mut()?.wire.take() {
            return Some(wire);
        }
        let (mut plain, mut wire) =
            (self.connections[slot].output.take(), self.connections.outputs.take());
        let is_sealed = self.has(slot, Flags::SEALED);
        let result = self.with_filter(slot, |filtering| {
            filtering.transform(plain.as_mut(), is_sealed, &mut wire)
        });
        if result.is_none() {
            self.kill(slot, CloseReason::Aborted);
            return None;
        }
        if let Some(mut plain) = plain {
            if plain.is_empty() && plain.passed().is_empty() {
                self.connections.outputs.give_back(plain);
            } else {
                self.connections[slot].output = Some(plain);
            }
        }
        Some(wire)
    }

    pub(super) fn keep_wire(&mut self, slot: u32, wire: Box<Outgoing>) {
        if let Some(filtering) = &mut self.extra(slot).filtering {
            filtering.wire = Some(wire);
        }
    }

    /// Whether a flush may find something to send though no output is queued.
    #[inline]
    pub(super) fn filter_is_behind(&self, slot: u32) -> bool {
        self.has(slot, Flags::FILTERED)
            && self.filtering(slot).is_some_and(|it| it.wire.is_some() || !it.is_flushed)
    }

    /// Whether its end-of-stream marker is still to be made.
    pub(super) fn filter_has_more(&self, slot: u32) -> bool {
        self.filtering(slot)
            .is_some_and(|filtering| !filtering.is_finished && !filtering.has_failed)
    }
}
