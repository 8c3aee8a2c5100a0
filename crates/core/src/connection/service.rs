//! Opening a connection, and doing for it whatever has come due.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use spheromak_driver::Stream;

use super::{Connection, Flags, Slot};
use crate::group::Phase;
use crate::session::{Notice, Scope, Session};
use crate::{CloseReason, ConnId, Filter, Reactor};

/// Twice, so that what one connection's service sends to another leaves in the same turn.
const PASSES: usize = 2;

impl Reactor {
    /// The last phase of a turn: sends mail and jobs, and services the connections that need it.
    pub(crate) fn settle(&mut self, state: &mut dyn Any) {
        self.plan_tidying();
        for _ in 0..PASSES {
            self.hand_over();
            if self.connections.scheduled.is_empty() {
                return;
            }
            let mut slots = mem::take(&mut self.connections.servicing);
            mem::swap(&mut slots, &mut self.connections.scheduled);
            for slot in slots.drain(..) {
                if self.has(slot, Flags::SCHEDULED) {
                    self.service(state, slot);
                }
            }
            self.connections.servicing = slots;
        }
        self.hand_over();
    }

    #[inline]
    fn hand_over(&mut self) {
        if !self.work.is_empty() {
            self.group.pool.submit(&self.group, &mut self.work);
        }
        if !self.outbox.is_empty() {
            self.exchange_mail();
        }
        self.run_observer();
        self.release_publishers();
    }

    pub(crate) fn is_unsettled(&self) -> bool {
        !self.connections.scheduled.is_empty()
            || !self.outbox.is_empty()
            || !self.work.is_empty()
            || self.topics.observation.is_due
    }

    #[inline]
    pub(super) fn service(&mut self, state: &mut dyn Any, slot: u32) {
        let needs_attention = self.has(slot, Flags::ATTEND);
        self.clear(slot, Flags::SCHEDULED | Flags::ATTEND);
        if needs_attention { self.service_fully(state, slot) } else { self.flush(slot) }
    }

    /// Whatever a step changes for an earlier one schedules another service.
    fn service_fully(&mut self, state: &mut dyn Any, slot: u32) {
        if self.has(slot, Flags::ENDED) {
            return;
        }
        self.open_if_ready(state, slot);
        if !self.has(slot, Flags::OPENING | Flags::DEAD) {
            self.run_owed_callbacks(state, slot);
            self.run_answers(state, slot);
            self.flush(slot);
            self.report_sent(state, slot);
            self.report_drain(state, slot);
            self.decode_buffered(state, slot);
            self.report_eof(state, slot);
        }
        self.advance_link(slot);
        self.flush(slot);
        self.advance_close(state, slot);
        if self.has(slot, Flags::DEAD) {
            return self.end(state, slot);
        }
        self.advance_move(slot);
        self.sync_reading(slot);
        self.recycle_extra(slot);
    }

    fn run_owed_callbacks(&mut self, state: &mut dyn Any, slot: u32) {
        if self.clear(slot, Flags::OWES_MOVED) {
            self.notify(state, slot, Notice::Moved);
        }
        while !self.has(slot, Flags::DEAD)
            && let Some(call) =
                self.connections[slot].extra.as_mut().and_then(|extra| extra.calls.pop_front())
        {
            self.call(state, slot, |scope| call.finish(scope));
        }
        if self.has(slot, Flags::OWES_CLOSE) {
            self.close(slot, CloseReason::Closed);
        }
        if self.clear(slot, Flags::OWES_SHUTDOWN)
            && !self.has(slot, Flags::CLOSING | Flags::SHUTDOWN_TOLD)
        {
            self.set(slot, Flags::SHUTDOWN_TOLD);
            self.notify(state, slot, Notice::Shutdown);
        }
    }

    /// Takes a connection into the table. The caller counts it in the port's load.
    pub(super) fn admit(&mut self, connection: Slot) -> u32 {
        let slot = self.connections.insert(connection);
        if self.phase > Phase::Running {
            self.set(slot, Flags::OWES_SHUTDOWN);
        }
        self.start_idle_sweep();
        slot
    }

    pub(super) fn add_connection(&mut self, session: Box<dyn Session>, flags: Flags) -> u32 {
        let slot = self.admit(Slot { flags: flags | Flags::OPENING, ..Slot::vacant() });
        self.connections[slot].id = self.group.directory.open(self.index, slot);
        self.install_session(slot, session);
        slot
    }

    pub(super) fn install_session(&mut self, slot: u32, session: Box<dyn Session>) {
        let connection = &mut self.connections[slot];
        // A client that paused its input as soon as a server does could deadlock with that server.
        let reads_ahead = session.reads_ahead() || !connection.flags.contains(Flags::ACCEPTED);
        connection.flags.set(Flags::READS_AHEAD, reads_ahead);
        connection.encoder = session.encoder();
        connection.session = Some(session);
    }

    /// Serves a client that an acceptor has counted.
    pub(crate) fn adopt(
        &mut self,
        state: &mut dyn Any,
        stream: Stream,
        session: Box<dyn Session>,
        filter: Option<Box<dyn Filter>>,
        awaits_header: bool,
    ) {
        let slot = self.add_connection(session, Flags::ACCEPTED | Flags::ATTACHED);
        self.driver.attach(slot, stream);
        if let Some(filter) = filter {
            self.install_filter(slot, filter);
        }
        self.connections[slot].flags.set(Flags::AWAITS_HEADER, awaits_header);
        if self.has(slot, Flags::FILTERED | Flags::AWAITS_HEADER) {
            self.start_handshake(slot);
        }
        self.service_fully(state, slot);
    }

    /// Takes a client off the counts that its acceptor made.
    pub(crate) fn uncount_client(&self, index: usize) {
        self.group.accepted.fetch_sub(1, Relaxed);
        self.group.remove_load(index);
    }

    pub(super) fn open_if_ready(&mut self, state: &mut dyn Any, slot: u32) {
        if !self.has(slot, Flags::OPENING)
            || self.has(slot, Flags::CONNECTING | Flags::SEALED)
            || !self.finish_handshake(slot)
        {
            return;
        }
        self.clear(slot, Flags::OPENING);
        self.counters().opened.add(1);
        self.notify(state, slot, Notice::Open);
        let id = self.connections[slot].id;
        self.report_dial(state, slot, Ok(id));
    }

    pub(super) fn notify(&mut self, state: &mut dyn Any, slot: u32, notice: Notice<'_>) {
        self.call(state, slot, |scope| scope.session.notify(scope.connection, scope.state, notice));
    }

    /// The one place where a connection's callbacks run. A panic closes it and returns `None`.
    #[inline]
    pub(super) fn call<T>(
        &mut self,
        state: &mut dyn Any,
        slot: u32,
        run: impl FnOnce(Scope<'_>) -> T,
    ) -> Option<T> {
        let mut session = self.connections[slot].session.take()?;
        self.note_running(self.connections[slot].id, session.handler_name());
        let scope =
            Scope { session: &mut *session, connection: Connection { reactor: self, slot }, state };
        let result = catch_unwind(AssertUnwindSafe(|| run(scope)));
        let result = result.map_err(|panic| self.panicked(slot, session.handler_name(), &*panic));
        self.connections[slot].session = Some(session);
        self.counters().running.set(ConnId::NOBODY.to_bits());
        result.ok()
    }

    #[cold]
    fn panicked(&mut self, slot: u32, handler: &str, panic: &(dyn Any + Send)) {
        let id = self.connections[slot].id;
        self.log_panic(&format_args!("the handler {handler} of connection {id}"), panic);
        self.close(slot, CloseReason::Panicked);
    }
}
