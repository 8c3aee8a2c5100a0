//! A connection's repeating timers: `every`, `on_interval`, `on_read_idle` and `on_write_idle`.

use std::time::{Duration, Instant};

use spheromak::{Connection, TimerId};

use crate::actor::{Actor, Cx};
use crate::dialect::Dialect;
use crate::ledger::{Ledger, Shared, check, trace};

/// A timer cancels itself at this call, so that a program comes to rest.
const BEATS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repeat {
    Every,
    Interval,
    ReadIdle,
    WriteIdle,
}

struct Timer {
    id: TimerId,
    kind: Repeat,
    period: Duration,
    set_at: Instant,
    /// Its next call comes no sooner.
    due: Instant,
    beats: usize,
    /// The duty to get to its last call. A timer that is cancelled has none.
    duty: Option<usize>,
}

/// One connection's timers, and the traffic that must put off the idle ones.
#[derive(Default)]
pub struct Timers {
    all: Vec<Timer>,
    /// Input is known to have reached the server at this time or later.
    pub read_at: Option<Instant>,
    /// Output is known to have left it at this time or later.
    pub written_at: Option<Instant>,
}

impl<D: Dialect> Actor<D> {
    pub fn repeat(&self, cx: &mut Cx<D>, ledger: &mut Ledger, kind: Repeat, period: Duration) {
        let (who, shared) = (self.who, self.ledger.clone());
        let index = ledger.accounts[who].timers.all.len();
        let on_beat = move |cx: &mut Connection| beat(cx, &shared, who, index);
        let id = match kind {
            Repeat::Every => cx.every(period, move |_, cx| on_beat(cx)),
            Repeat::Interval => cx.on_interval(period, on_beat),
            Repeat::ReadIdle => cx.on_read_idle(period, on_beat),
            Repeat::WriteIdle => cx.on_write_idle(period, on_beat),
        };
        let what = if kind == Repeat::Every { "a timer" } else { "a timer that needs no handler" };
        let (set_at, duty) = (cx.now(), Some(ledger.promise(what, Some(who))));
        let timer = Timer { id, kind, period, set_at, due: set_at + period, beats: 0, duty };
        ledger.accounts[who].timers.all.push(timer);
    }
}

fn beat(cx: &mut Connection, shared: &Shared, who: usize, index: usize) {
    let (ledger, now) = (&mut *shared.lock(), cx.now());
    ledger.events += 1;
    let account = &mut ledger.accounts[who];
    let timer = &mut account.timers.all[index];
    trace!("    handler {who} on loop {}: timer {index}, {:?}", cx.loop_index(), timer.kind);
    let is_set = timer.duty.is_some() && account.closed.is_none() && account.id == Some(cx.id());
    check!(ledger, is_set, "{who}'s timer {index} ran after its end");
    check!(ledger, now >= timer.due, "{who}'s timer {index} is early");

    let traffic_at = match timer.kind {
        Repeat::Every | Repeat::Interval => None,
        Repeat::ReadIdle => account.timers.read_at,
        Repeat::WriteIdle => account.timers.written_at,
    };
    let is_busy = traffic_at.is_some_and(|time| time > timer.set_at && now < time + timer.period);
    let is_paused = timer.kind == Repeat::ReadIdle && account.is_paused;
    check!(ledger, !is_busy && !is_paused, "{who} is not idle, but timer {index} says so");

    timer.due += timer.period;
    timer.beats += 1;
    if timer.beats == BEATS {
        cancel(cx, ledger, who, index);
    }
}

/// Cancels one of the connection's timers, if it has ever had one. `any` picks it.
pub fn cancel(cx: &mut Connection, ledger: &mut Ledger, who: usize, any: usize) {
    let Some(timer) = pick(&mut ledger.accounts[who].timers, any) else {
        return;
    };
    let (was_set, duty) = (cx.cancel(timer.id), timer.duty.take());
    check!(ledger, was_set == duty.is_some(), "cancelling a timer of {who} gave {was_set}");
    if let Some(duty) = duty {
        ledger.keep(duty);
    }
}

/// Moves the next call of one of the connection's timers, if it has ever had one. `any` picks it.
pub fn reset(cx: &mut Connection, ledger: &mut Ledger, who: usize, any: usize, delay: Duration) {
    let Some(timer) = pick(&mut ledger.accounts[who].timers, any) else {
        return;
    };
    let was_set = cx.reset(timer.id, delay);
    timer.due = cx.now() + delay;
    check!(ledger, was_set == timer.duty.is_some(), "resetting a timer of {who} gave {was_set}");
}

/// The handler's type has changed. The library must have dropped the `every` timers of the old one.
pub fn forget_typed(cx: &mut Connection, ledger: &mut Ledger, who: usize) {
    for timer in &mut ledger.accounts[who].timers.all {
        if timer.kind == Repeat::Every {
            check!(ledger, !cx.cancel(timer.id), "{who} has kept a timer of its old handler");
            timer.duty = None;
        }
    }
}

fn pick(timers: &mut Timers, any: usize) -> Option<&mut Timer> {
    let index = any.checked_rem(timers.all.len())?;
    timers.all.get_mut(index)
}
