//! The handler: it does what the program says, and tells the ledger.

use std::panic::resume_unwind;

use spheromak::codec::Lines;
use spheromak::{CloseReason, Context, Handler, Result};

use crate::ledger::{Ledger, Sender, Shared, check, trace};
use crate::program::{Effect, Late, Request, Via};
use crate::subscriptions;
use crate::wire::{Scrambler, line};

type Cx<'a> = Context<'a, Actor>;

pub struct Actor {
    ledger: Shared,
    /// Its account. A client's is known once it opens.
    who: usize,
    has_switched: bool,
}

/// Long enough for a request to be split.
pub fn request_line(number: usize) -> String {
    line(number, number * 37 % 120)
}

/// Unlike `panic!`, it prints nothing.
fn panic_as_planned() -> ! {
    resume_unwind(Box::new("as planned"))
}

impl Actor {
    pub fn new(ledger: Shared, who: Option<usize>) -> Self {
        Self { ledger, who: who.unwrap_or(usize::MAX), has_switched: false }
    }

    /// Every callback starts here.
    fn enter(&self, cx: &Cx, what: &dyn std::fmt::Debug) -> std::sync::MutexGuard<'_, Ledger> {
        let (who, mut ledger) = (self.who, self.ledger.lock());
        trace!("    handler {who} on loop {}: {what:?}", cx.loop_index());
        ledger.events += 1;
        let account = &ledger.accounts[who];
        let is_open = account.id == Some(cx.id()) && account.closed.is_none();
        check!(ledger, is_open, "{who} got {what:?} while it was not open");
        subscriptions::check_list(cx, &mut ledger, who);
        subscriptions::check_counts(cx, &mut ledger, cx.is_closing().then_some(who));
        ledger
    }

    pub fn run_duty(&mut self, cx: &mut Cx, duty: usize, effect: Effect) {
        self.ledger.lock().keep(duty);
        self.apply(cx, effect);
    }

    fn apply(&mut self, cx: &mut Cx, effect: Effect) {
        let (who, mut ledger) = (self.who, self.enter(cx, &effect));
        let senders = [Sender::Loop(cx.loop_index()), Sender::Handler(who)];
        match effect {
            Effect::Tell(to, burst) => {
                ledger.send(senders, to, burst, |id, text| cx.send_to(id, text))
            }
            Effect::Publish(topic, burst) => {
                ledger.publish(senders, topic, burst, |topic, text| {
                    cx.publish(topic, text);
                    Ok(())
                })
            }
            Effect::Subscribe(topic) => subscriptions::subscribe(cx, &mut ledger, who, topic),
            Effect::Unsubscribe(topic) => subscriptions::unsubscribe(cx, &mut ledger, who, topic),
            Effect::Move(index) => {
                let account = &mut ledger.accounts[who];
                (account.destination, account.arrived_at) = (Some(index), None);
                cx.move_to(index);
            }
            Effect::Switch => cx.switch(|old| Self { has_switched: true, ..old }),
            Effect::Panic => {
                ledger.accounts[who].will_close("panicked");
                drop(ledger);
                panic_as_planned()
            }
            Effect::Pause(_) | Effect::WhenSent | Effect::After(..) | Effect::Call(..) => {
                defer(cx, &mut ledger, who, effect)
            }
            _ => end(cx, &mut ledger, who, effect),
        }
    }

    fn reply(&mut self, cx: &mut Cx, bytes: usize) {
        let mut ledger = self.ledger.lock();
        if cx.is_closing() {
            return cx.send(ledger.forbidden_reply(bytes));
        }
        cx.send(ledger.reply(self.who, bytes));
        let is_over_mark = cx.queued_bytes() > ledger.limits.high_water_bytes;
        let account = &mut ledger.accounts[self.who];
        // What a filter has made and the socket has left over may count a message late.
        let is_exact = !account.is_outbound && cx.filter::<Scrambler>().is_none();
        account.is_over_mark |= is_over_mark && is_exact;
        account.awaits_drain |= cx.is_full();
    }

    fn reply_late(&mut self, cx: &mut Cx, late: Late) {
        let (who, shared, via) = (self.who, self.ledger.clone(), late.via);
        let mut ledger = self.ledger.lock();
        if matches!(via, Via::PanickingJob | Via::DroppedTicket) {
            ledger.accounts[who].replies.push_back(None);
        }
        match via {
            Via::PanickingJob => {
                ledger.accounts[who].will_close("panicked");
                cx.offload(|| panic_as_planned(), |_, _, ()| {});
            }
            Via::DroppedTicket => {
                let ticket = cx.ticket();
                ledger.accounts[who].will_close("unanswered");
                ledger.tickets.push(Box::new(|| drop(ticket)));
            }
            Via::TicketReply => {
                let (ticket, text) = (cx.ticket(), ledger.reply(who, late.bytes));
                ledger.tickets.push(Box::new(|| ticket.reply(text)));
            }
            Via::TicketCallback => {
                let (ticket, answer) = (cx.ticket(), answer(&mut ledger, who, late));
                ledger.tickets.push(Box::new(|| ticket.complete(answer)));
            }
            Via::ParallelJob => {
                let (duty, answer) =
                    (ledger.promise("a job", None), answer(&mut ledger, who, late));
                cx.offload_parallel(move || shared.lock().keep(duty), |me, cx, ()| answer(me, cx));
            }
            Via::Job => {
                let (duty, answer) =
                    (ledger.promise("a job", None), answer(&mut ledger, who, late));
                ledger.accounts[who].jobs.push_back(duty);
                let job = move || {
                    let mut ledger = shared.lock();
                    let is_next = ledger.accounts[who].jobs.pop_front() == Some(duty);
                    check!(ledger, is_next, "{who}'s jobs ran out of order");
                    ledger.keep(duty);
                };
                cx.offload(job, |me, cx, ()| answer(me, cx));
            }
        }
    }
}

/// Enters a late reply's lines in the ledger, and returns the callback that writes them.
fn answer(ledger: &mut Ledger, who: usize, late: Late) -> impl FnOnce(&mut Actor, &mut Cx) + use<> {
    let first = ledger.reply(who, late.bytes);
    if late.effect == Some(Effect::Panic) {
        ledger.accounts[who].replies.push_back(None);
    }
    let nested = late.is_nested.then(|| [(); 2].map(|()| ledger.reply(who, late.bytes)));
    ledger.accounts[who].late_replies += 1;
    move |me, cx| {
        me.enter(cx, &"a late reply").accounts[who].late_replies -= 1;
        cx.send(first);
        if let Some(effect) = late.effect {
            me.apply(cx, effect);
        }
        if let Some([second, third]) = nested {
            cx.offload_parallel(|| second, |_, cx, second| cx.send(second));
            cx.send(third);
        }
    }
}

/// The effects that leave a callback behind.
fn defer(cx: &mut Cx, ledger: &mut Ledger, who: usize, effect: Effect) {
    match effect {
        Effect::Pause(delay) => {
            ledger.accounts[who].is_paused = true;
            cx.pause();
            cx.after(delay, move |me, cx| {
                me.enter(cx, &"resume").accounts[who].is_paused = false;
                cx.resume();
            });
        }
        Effect::WhenSent => {
            let duty = ledger.promise("when_sent", Some(who));
            cx.when_sent(move |me, cx, result| {
                let mut ledger = me.enter(cx, &result);
                ledger.keep(duty);
                check!(ledger, result.is_ok() || cx.is_closing(), "{who} was told {result:?}");
            });
        }
        Effect::After(delay, effect) => {
            let (duty, due) = (ledger.promise("a timer", Some(who)), cx.now() + delay);
            cx.after(delay, move |me, cx| {
                check!(me.ledger.lock(), cx.now() >= due, "{who}'s timer is early");
                me.run_duty(cx, duty, *effect);
            });
        }
        Effect::Call(to, effect) => ledger.call(to, |id, duty| {
            cx.event_loop().call(id, move |me: &mut Actor, cx| me.run_duty(cx, duty, *effect))
        }),
        _ => unreachable!("{effect:?} leaves no callback"),
    }
}

/// The effects that end a connection, or half of one.
fn end(cx: &mut Cx, ledger: &mut Ledger, who: usize, effect: Effect) {
    match effect {
        Effect::Disconnect(other) => {
            if let Some(id) = ledger.accounts[other].id {
                ledger.accounts[other].will_close("closed");
                cx.disconnect(id);
            }
        }
        Effect::Close => {
            ledger.accounts[who].will_close("closed");
            cx.close();
        }
        Effect::HalfClose => {
            ledger.accounts[who].is_closing = true;
            cx.shutdown_write();
        }
        Effect::Abort => {
            ledger.accounts[who].disrupt("aborted");
            cx.abort();
        }
        _ => unreachable!("{effect:?} ends nothing"),
    }
}

impl Handler for Actor {
    type Codec = Lines;

    fn on_open(&mut self, cx: &mut Cx) {
        if !self.has_switched {
            let mut ledger = self.ledger.lock();
            let client = cx.peer_addr().and_then(|peer| ledger.by_address.get(&peer));
            self.who = client.copied().unwrap_or(self.who);
            let earlier = ledger.accounts[self.who].id.replace(cx.id());
            check!(ledger, earlier.is_none(), "{} opened twice", self.who);
        }
        drop(self.enter(cx, &"open"));
    }

    fn on_message(&mut self, cx: &mut Cx, text: &str) -> Result<()> {
        let (who, mut ledger) = (self.who, self.enter(cx, &text.split(' ').next()));
        let Ledger { accounts, limits, .. } = &mut *ledger;
        let account = &mut accounts[who];
        let expected = request_line(account.handled);
        let request = account.requests.get(account.handled).filter(|_| text == expected).cloned();
        let is_cut_short = account.is_disrupted && expected.starts_with(text);
        let is_held = account.is_paused
            || account.late_replies >= limits.replies
            || (account.is_over_mark && !cx.is_closing());
        account.handled += 1;
        check!(ledger, !is_held, "{who} got input that should have waited");
        check!(ledger, request.is_some() || is_cut_short, "{who} got {text:?}, not {expected:?}");
        drop(ledger);
        match request {
            Some(Request::Reply(bytes)) => self.reply(cx, bytes),
            Some(Request::Late(late)) if cx.is_closing() => self.reply(cx, late.bytes),
            Some(Request::Late(late)) => self.reply_late(cx, late),
            Some(Request::Do(effect)) => self.apply(cx, effect),
            Some(Request::Fail) => {
                self.ledger.lock().accounts[who].will_close("error");
                return Err("as planned".into());
            }
            None => {}
        }
        Ok(())
    }

    fn on_drain(&mut self, cx: &mut Cx) {
        let account = &mut self.enter(cx, &"drain").accounts[self.who];
        (account.is_over_mark, account.awaits_drain) = (false, false);
    }

    fn on_eof(&mut self, cx: &mut Cx) {
        let mut ledger = self.enter(cx, &"eof");
        let account = &mut ledger.accounts[self.who];
        let is_due = account.is_disrupted || account.handled == account.requests.len();
        account.will_close("peer_closed");
        account.will_close("truncated");
        check!(ledger, is_due, "{} got its EOF before all its input", self.who);
        cx.close();
    }

    fn on_moved(&mut self, cx: &mut Cx) {
        let mut ledger = self.enter(cx, &"moved");
        let destination = ledger.accounts[self.who].destination;
        check!(ledger, destination.is_some(), "{} moved unasked", self.who);
        ledger.accounts[self.who].arrived_at = Some(cx.loop_index());
    }

    fn on_close(&mut self, cx: &mut Cx, reason: &CloseReason) {
        let (who, mut ledger) = (self.who, self.enter(cx, reason));
        let account = &mut ledger.accounts[who];
        account.closed = Some(reason.label());
        // These replace an earlier cause only if that was an orderly one.
        let was_at_risk = account.causes.contains("overflow") || account.causes.contains("stalled");
        account.is_disrupted |= was_at_risk && !reason.is_orderly();
        let has_cause = account.causes.contains(reason.label());
        check!(ledger, has_cause, "{who} closed for no cause: {reason:?}");
        let is_owed = ledger.duties.values().any(|duty| *duty == ("when_sent", Some(who)));
        check!(ledger, !is_owed, "{who} closed before its when_sent ran");
        ledger.duties.retain(|_, duty| duty.1 != Some(who));
        subscriptions::leave_at_close(cx, &mut ledger, who);
    }
}
