//! The timers that belong to a connection, and so move and end with it.

use std::collections::btree_map::Entry;
use std::time::Duration;

use super::silences::SilenceWatch;
use super::{ConnectionTimer, Rhythm, Timer, Timers};
use crate::callback::TimerCallback;
use crate::clock::nanos;
use crate::slab::Key;

/// A connection's timers while they are on no loop.
pub(crate) struct DetachedTimers {
    /// Each with its generation and its deadline.
    timers: Vec<(u32, u64, ConnectionTimer)>,
    read_at: Option<u64>,
    written_at: Option<u64>,
    silence: Option<SilenceWatch>,
}

impl Timers {
    pub(crate) fn add_for_connection(
        &mut self,
        slot: u32,
        now: u64,
        (rhythm, period): (Rhythm, Duration),
        callback: Box<dyn TimerCallback>,
    ) -> Key {
        match rhythm {
            Rhythm::ReadIdle => self.reads.start(slot, now),
            Rhythm::WriteIdle => self.writes.start(slot, now),
            Rhythm::Once | Rhythm::Every => {}
        }
        let period_ns = nanos(period);
        let timer = ConnectionTimer { slot, rhythm, period_ns, callback: Some(callback) };
        self.add_connection_timer(now.saturating_add(period_ns), timer)
    }

    /// Sets a timer that comes up as [`Due::Deadline`].
    pub(crate) fn add_deadline(&mut self, slot: u32, deadline: u64) -> Key {
        let timer = ConnectionTimer { slot, rhythm: Rhythm::Once, period_ns: 0, callback: None };
        self.add_connection_timer(deadline, timer)
    }

    fn add_connection_timer(&mut self, deadline: u64, timer: ConnectionTimer) -> Key {
        loop {
            // A timer that has come from another loop may have this generation already.
            let generation = self.next_generation();
            if let Entry::Vacant(entry) = self.of_connections.entry((timer.slot, generation)) {
                let key = self.queue.insert(generation, deadline, Timer::Connection(timer));
                entry.insert(key.index);
                return key;
            }
        }
    }

    /// Returns whether the timer was still set. `key` may be from a loop that the connection has left.
    pub(crate) fn cancel_for_connection(&mut self, slot: u32, key: Key) -> bool {
        let index = self.of_connections.remove(&(slot, key.generation));
        index.is_some_and(|index| self.cancel(Key { index, ..key }))
    }

    /// Returns whether the timer was still set. `key` may be from a loop that the connection has left.
    #[inline]
    pub(crate) fn reset_for_connection(&mut self, slot: u32, key: Key, deadline: u64) -> bool {
        if matches!(self.queue.get_mut(key), Some(Timer::Connection(timer)) if timer.slot == slot) {
            return self.reset(key, deadline);
        }
        let index = self.of_connections.get(&(slot, key.generation)).copied();
        index.is_some_and(|index| self.reset(Key { index, ..key }, deadline))
    }

    /// Gives a repeating timer its callback back, unless the callback has cancelled it.
    pub(crate) fn put_back_for_connection(&mut self, key: Key, callback: Box<dyn TimerCallback>) {
        if let Some(Timer::Connection(timer)) = self.queue.get_mut(key) {
            timer.callback = Some(callback);
        }
    }

    /// Cancels the timers whose callbacks were written for the type of the connection's handler.
    pub(crate) fn cancel_handlers_timers(&mut self, slot: u32) {
        for key in self.keys_of(slot) {
            if let Some(Timer::Connection(timer)) = self.queue.get_mut(key)
                && matches!(timer.rhythm, Rhythm::Once | Rhythm::Every)
                && timer.callback.is_some()
            {
                self.cancel_for_connection(slot, key);
            }
        }
    }

    /// Has [`Due::Silence`] come up each time that the connection has had no input for `period`.
    pub(crate) fn watch_silence(&mut self, slot: u32, now: u64, period: Duration) {
        self.reads.start(slot, now);
        self.silences.insert(slot, SilenceWatch::new(now, period));
    }

    pub(crate) fn unwatch_silence(&mut self, slot: u32) {
        self.silences.remove(slot);
    }

    /// Whether a timer needs to know when the connection last had input.
    #[inline]
    pub(crate) fn stamps_reads(&self, slot: u32) -> bool {
        self.reads.get(slot).is_some()
    }

    /// Whether a timer needs to know when the connection last sent something.
    #[inline]
    pub(crate) fn stamps_writes(&self, slot: u32) -> bool {
        self.writes.get(slot).is_some()
    }

    pub(crate) fn stamp_read(&mut self, slot: u32, now: u64) {
        self.reads.set(slot, now);
    }

    pub(crate) fn stamp_write(&mut self, slot: u32, now: u64) {
        self.writes.set(slot, now);
    }

    /// Takes out all that is kept for a connection that closes or moves.
    pub(crate) fn detach(&mut self, slot: u32) -> DetachedTimers {
        let mut timers = Vec::new();
        for key in self.keys_of(slot) {
            self.of_connections.remove(&(slot, key.generation));
            if let Some((deadline, Timer::Connection(timer))) = self.queue.remove(key) {
                timers.push((key.generation, deadline, timer));
            }
        }
        DetachedTimers {
            timers,
            read_at: self.reads.remove(slot),
            written_at: self.writes.remove(slot),
            silence: self.silences.remove(slot),
        }
    }

    /// Takes in the timers of a connection that has moved here.
    pub(crate) fn attach(&mut self, slot: u32, detached: DetachedTimers) {
        let DetachedTimers { timers, read_at, written_at, silence } = detached;
        for (generation, deadline, timer) in timers {
            let timer = Timer::Connection(ConnectionTimer { slot, ..timer });
            let key = self.queue.insert(generation, deadline, timer);
            self.of_connections.insert((slot, generation), key.index);
        }
        if let Some(time) = read_at {
            self.reads.set(slot, time);
        }
        if let Some(time) = written_at {
            self.writes.set(slot, time);
        }
        if let Some(silence) = silence {
            self.silences.insert(slot, silence);
        }
    }

    fn keys_of(&self, slot: u32) -> Vec<Key> {
        let timers = self.of_connections.range((slot, 0)..=(slot, u32::MAX));
        timers.map(|(&(_, generation), &index)| Key { index, generation }).collect()
    }
}
