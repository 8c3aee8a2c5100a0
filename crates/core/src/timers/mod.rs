//! Setting, cancelling and running timers.

mod timer_queue;

use std::any::Any;
use std::time::{Duration, Instant};

pub(crate) use timer_queue::TimerQueue;

use crate::slab::Key;
use crate::{ConnId, Reactor};

const TIMERS_PER_TURN: usize = 1024;

/// Names a timer, for [`Reactor::cancel`] and [`Reactor::reset`] on the loop that has it.
/// A connection's timers keep their ids when it moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerId {
    pub(crate) owner: Owner,
    pub(crate) key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Loop(u16),
    Connection(ConnId),
}

type Once = Box<dyn FnOnce(&mut Reactor, &mut dyn Any)>;
type Repeated = Box<dyn FnMut(&mut Reactor, &mut dyn Any)>;

pub(crate) enum Timer {
    Once(Once),
    /// The callback is out while it runs.
    Every(Option<Repeated>, u64),
    /// A slot, and a key among that connection's timers.
    Connection(u32, Key),
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The first beat after `now` of a timer that was due at `due`. Missed beats are skipped.
pub(crate) fn next_beat(due: u64, period: u64, now: u64) -> u64 {
    let period = period.max(1);
    now.saturating_add(period - (now - due) % period)
}

impl Reactor {
    /// Cancels a timer, also one that is due in this turn. Returns whether it was still set.
    #[inline]
    pub fn cancel(&mut self, timer: TimerId) -> bool {
        match timer.owner {
            Owner::Loop(index) => index == self.index && self.timers.remove(timer.key).is_some(),
            Owner::Connection(id) => self
                .find(id)
                .is_some_and(|slot| self.cancel_connection_timer(slot, timer.key).is_some()),
        }
    }

    /// Moves a timer's next call to `delay` from now. Returns whether it was still set.
    #[inline]
    pub fn reset(&mut self, timer: TimerId, delay: Duration) -> bool {
        self.reset_to(timer, self.deadline_in(delay))
    }

    /// Moves a timer's next call to `time`. Returns whether it was still set.
    #[inline]
    pub fn reset_at(&mut self, timer: TimerId, time: Instant) -> bool {
        self.reset_to(timer, self.clock_at(time))
    }

    #[inline]
    fn reset_to(&mut self, timer: TimerId, deadline: u64) -> bool {
        let key = match timer.owner {
            Owner::Loop(index) => Some(timer.key).filter(|_| index == self.index),
            Owner::Connection(id) => self.find(id).and_then(|slot| self.queue_key(slot, timer.key)),
        };
        key.is_some_and(|key| self.timers.reset(key, deadline))
    }

    #[inline]
    pub(crate) fn deadline_in(&self, delay: Duration) -> u64 {
        self.clock().saturating_add(nanos(delay))
    }

    #[inline]
    pub(crate) fn add_timer(&mut self, deadline: u64, timer: Timer) -> TimerId {
        let key = self.timers.insert(deadline, timer);
        TimerId { owner: Owner::Loop(self.index), key }
    }

    /// Sets a timer of the library's own.
    pub(crate) fn later(
        &mut self,
        delay: Duration,
        run: impl FnOnce(&mut Self) + 'static,
    ) -> TimerId {
        self.add_timer(
            self.deadline_in(delay),
            Timer::Once(Box::new(move |reactor, _| run(reactor))),
        )
    }

    /// Returns whether any was due.
    pub(crate) fn run_timers(&mut self, state: &mut dyn Any, now: u64) -> bool {
        if self.timers.next_deadline().is_none_or(|deadline| deadline > now) {
            return false;
        }
        for _ in 0..TIMERS_PER_TURN {
            let Some((key, due)) = self.timers.pop_due(now) else {
                break;
            };
            self.run_timer(state, key, due, now);
        }
        true
    }

    fn run_timer(&mut self, state: &mut dyn Any, key: Key, due: u64, now: u64) {
        match self.timers.get_mut(key) {
            Some(&mut Timer::Connection(slot, own_key)) => {
                self.run_connection_timer(state, slot, own_key, due, now)
            }
            Some(Timer::Every(callback, period)) => {
                let (Some(mut callback), period) = (callback.take(), *period) else {
                    return;
                };
                self.timers.reset(key, next_beat(due, period, now));
                if self.guard("a timer", |reactor| callback(reactor, state)).is_none() {
                    self.timers.remove(key);
                } else if let Some(Timer::Every(place, _)) = self.timers.get_mut(key) {
                    *place = Some(callback);
                }
            }
            _ => {
                if let Some((_, Timer::Once(callback))) = self.timers.remove(key) {
                    self.guard("a timer", move |reactor| callback(reactor, state));
                }
            }
        }
    }
}
