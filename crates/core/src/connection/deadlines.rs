//! A connection's timers, which end and move with it.

use std::any::Any;
use std::time::Duration;

use super::{Connection, Flags};
use crate::session::{Callback, Scope};
use crate::slab::{Key, Slab};
use crate::timers::{Owner, Timer, nanos, next_beat};
use crate::{CloseReason, Reactor, TimerId};

/// How long a peer at the read-ahead limit may go without reading.
pub(super) const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(2);

type Repeated = Box<dyn FnMut(Scope<'_>) + Send>;

/// A repeated callback is out while it runs. Its period is in nanoseconds.
pub(crate) enum Action {
    Once(Box<dyn Callback>),
    Every(Option<Repeated>, u64),
    ReadIdle(Option<Repeated>, u64),
    WriteIdle(Option<Repeated>, u64),
    Deadline,
}

/// What the library waits for. It waits for one thing at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deadline {
    Connect,
    Handshake,
    Message(Duration),
    /// With the output that was left at the last look.
    Deadlock(usize),
    Linger,
}

struct Entry {
    action: Action,
    /// Its key in the loop's queue, or its deadline while the connection travels.
    queued: Result<Key, u64>,
}

#[derive(Default)]
pub(crate) struct ConnectionTimers {
    entries: Slab<Entry>,
    deadline: Option<(Deadline, Key)>,
    read_at: u64,
    written_at: u64,
}

impl ConnectionTimers {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.len() == 0
    }
}

impl Connection<'_> {
    pub(crate) fn set_timer(&mut self, delay: Duration, action: Action) -> TimerId {
        TimerId {
            owner: Owner::Connection(self.id()),
            key: self.reactor.add_connection_timer(self.slot, delay, action),
        }
    }

    /// Calls back each time nothing has arrived for `period`, say to ping the peer or to give up on
    /// it. It is not called while input is paused.
    pub fn on_read_idle(
        &mut self,
        period: Duration,
        callback: impl FnMut(&mut Connection<'_>) + Send + 'static,
    ) -> TimerId {
        self.set_idle_timer(period, Action::ReadIdle, callback)
    }

    /// Calls back each time nothing has been sent for `period`, say to send a heartbeat.
    pub fn on_write_idle(
        &mut self,
        period: Duration,
        callback: impl FnMut(&mut Connection<'_>) + Send + 'static,
    ) -> TimerId {
        self.set_idle_timer(period, Action::WriteIdle, callback)
    }

    fn set_idle_timer(
        &mut self,
        period: Duration,
        action: fn(Option<Repeated>, u64) -> Action,
        mut callback: impl FnMut(&mut Connection<'_>) + Send + 'static,
    ) -> TimerId {
        self.reactor.set(self.slot, Flags::STAMPED);
        let callback = Box::new(move |mut scope: Scope<'_>| callback(&mut scope.connection));
        self.set_timer(period, action(Some(callback), nanos(period)))
    }
}

impl Reactor {
    fn add_connection_timer(&mut self, slot: u32, delay: Duration, action: Action) -> Key {
        let (deadline, serial) = (self.deadline_in(delay), self.next_serial());
        self.extra(slot);
        let extra = self.connections[slot].extra.get_or_insert_default();
        extra.timers.entries.insert_with(serial, |key| Entry {
            action,
            queued: Ok(self.timers.insert(deadline, Timer::Connection(slot, key))),
        })
    }

    fn timer_entry(&mut self, slot: u32, key: Key) -> Option<&mut Entry> {
        self.connections[slot].extra.as_mut()?.timers.entries.get_mut(key)
    }

    pub(crate) fn queue_key(&mut self, slot: u32, key: Key) -> Option<Key> {
        self.timer_entry(slot, key)?.queued.ok()
    }

    pub(crate) fn cancel_connection_timer(&mut self, slot: u32, key: Key) -> Option<Action> {
        let timers = &mut self.connections[slot].extra.as_mut()?.timers;
        let entry = timers.entries.remove(key)?;
        if timers.is_empty() {
            self.clear(slot, Flags::STAMPED);
            self.touch(slot);
        }
        self.timers.remove(entry.queued.ok()?);
        Some(entry.action)
    }

    pub(crate) fn run_connection_timer(
        &mut self,
        state: &mut dyn Any,
        slot: u32,
        key: Key,
        due: u64,
        now: u64,
    ) {
        let is_held = self.has(slot, Flags::HELD);
        let ConnectionTimers { entries, read_at, written_at, .. } = &mut self.extra(slot).timers;
        let Some(&mut Entry { ref mut action, queued: Ok(queued) }) = entries.get_mut(key) else {
            return;
        };
        let when_idle = |callback: &mut Option<Repeated>, since: u64, period: u64| match since
            .saturating_add(period.max(1))
        {
            idle_at if idle_at > now => (None, idle_at),
            _ => (callback.take(), now.saturating_add(period.max(1))),
        };
        let (callback, next) = match action {
            Action::Every(callback, period) => (callback.take(), next_beat(due, *period, now)),
            Action::ReadIdle(callback, period) => {
                when_idle(callback, if is_held { now } else { *read_at }, *period)
            }
            Action::WriteIdle(callback, period) => when_idle(callback, *written_at, *period),
            Action::Once(_) | Action::Deadline => return self.run_once(state, slot, key),
        };
        self.timers.reset(queued, next);
        let Some(mut callback) = callback.filter(|_| !self.has(slot, Flags::DEAD)) else {
            return;
        };
        if self.call(state, slot, &mut callback).is_some()
            && let Some(Entry {
                action:
                    Action::Every(place, _) | Action::ReadIdle(place, _) | Action::WriteIdle(place, _),
                ..
            }) = self.timer_entry(slot, key)
        {
            *place = Some(callback);
        }
    }

    fn run_once(&mut self, state: &mut dyn Any, slot: u32, key: Key) {
        match self.cancel_connection_timer(slot, key).filter(|_| !self.has(slot, Flags::DEAD)) {
            Some(Action::Once(callback)) => {
                _ = self.call(state, slot, |scope| callback.finish(scope))
            }
            Some(Action::Deadline) => {
                self.clear(slot, Flags::PATIENT);
                if let Some((deadline, _)) = self.extra(slot).timers.deadline.take() {
                    self.deadline_passed(slot, deadline);
                }
            }
            _ => {}
        }
    }

    fn deadline_passed(&mut self, slot: u32, deadline: Deadline) {
        match deadline {
            Deadline::Connect => self.connect_timed_out(slot),
            Deadline::Handshake => self.kill(slot, CloseReason::TimedOut),
            Deadline::Message(patience) if self.has(slot, Flags::HELD) => {
                self.set_deadline(slot, deadline, patience)
            }
            Deadline::Message(_) => self.close(slot, CloseReason::TimedOut),
            Deadline::Deadlock(_) if !self.has(slot, Flags::HELD_OUTPUT) => {}
            Deadline::Deadlock(before) => {
                let left = self.connections[slot].queued() + self.driver.undelivered(slot);
                if left != before {
                    self.set_deadline(slot, Deadline::Deadlock(left), DEADLOCK_TIMEOUT);
                } else if self.has(slot, Flags::UNDECODED) && self.connections[slot].in_flight > 0 {
                    self.kill(slot, CloseReason::Overflow);
                }
            }
            Deadline::Linger => self.linger_expired(slot),
        }
    }

    /// Replaces the deadline, unless the connection is already on its last.
    pub(super) fn set_deadline(&mut self, slot: u32, deadline: Deadline, delay: Duration) {
        if deadline != Deadline::Linger && self.is_lingering(slot) {
            return;
        }
        self.clear_deadline(slot);
        let key = self.add_connection_timer(slot, delay, Action::Deadline);
        self.extra(slot).timers.deadline = Some((deadline, key));
        self.connections[slot].flags.set(Flags::PATIENT, matches!(deadline, Deadline::Message(_)));
    }

    pub(super) fn clear_deadline(&mut self, slot: u32) {
        self.clear(slot, Flags::PATIENT);
        if let Some((_, key)) =
            self.connections[slot].extra.as_mut().and_then(|extra| extra.timers.deadline.take())
        {
            self.cancel_connection_timer(slot, key);
        }
    }

    pub(super) fn is_lingering(&self, slot: u32) -> bool {
        self.connections[slot]
            .extra
            .as_ref()
            .is_some_and(|extra| matches!(extra.timers.deadline, Some((Deadline::Linger, _))))
    }

    pub(super) fn stamp_read(&mut self, slot: u32) {
        self.extra(slot).timers.read_at = self.clock();
    }

    pub(super) fn stamp_write(&mut self, slot: u32) {
        self.extra(slot).timers.written_at = self.clock();
    }

    /// Takes the connection's timers out of this loop's queue.
    pub(super) fn withdraw_timers(&mut self, slot: u32) {
        for (_, entry) in self.connections[slot]
            .extra
            .iter_mut()
            .flat_map(|extra| extra.timers.entries.iter_mut())
        {
            if let Some((deadline, _)) = entry.queued.ok().and_then(|key| self.timers.remove(key)) {
                entry.queued = Err(deadline);
            }
        }
    }

    pub(super) fn restore_timers(&mut self, slot: u32) {
        for (key, entry) in self.connections[slot]
            .extra
            .iter_mut()
            .flat_map(|extra| extra.timers.entries.iter_mut())
        {
            if let Err(deadline) = entry.queued {
                entry.queued = Ok(self.timers.insert(deadline, Timer::Connection(slot, key)));
            }
        }
    }
}
