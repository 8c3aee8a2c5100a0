//! The proxy's handler, for both sides of a pair. It follows the pair's plan.

use std::sync::MutexGuard;

use spheromak::codec::Fixed;
use spheromak::{CloseReason, Context, Handler, LinkError, LoopContext, Reactor, Result};

use super::pair::{GREETING, Pairs, Shared, stream};
use super::program::{BACK, FRONT, Moment, Place, Upstream};
use crate::ledger::{check, trace};

type Cx<'a> = Context<'a, Relay>;

pub struct Relay {
    pairs: Shared,
    /// A front's pair is known once it opens.
    place: Place,
}

impl Relay {
    pub fn front(pairs: Shared) -> Self {
        Self { pairs, place: Place { pair: usize::MAX, side: FRONT } }
    }

    /// Every callback of an open connection starts here.
    fn enter(&self, what: &dyn std::fmt::Debug) -> MutexGuard<'_, Pairs> {
        let (Place { pair, side }, mut pairs) = (self.place, self.pairs.lock());
        trace!("    handler {pair}.{side}: {what:?}");
        pairs.events += 1;
        let own = &pairs.all[pair].sides[side];
        let is_open = own.is_open && !own.is_over;
        check!(pairs, is_open, "{pair}.{side} got {what:?} while it was not open");
        pairs
    }

    fn greet(&self, cx: &mut Cx, pairs: &mut Pairs) {
        let pair = &mut pairs.all[self.place.pair];
        // A back that is linked already may have been given its partner's input.
        if !pair.is_linked && !cx.is_closing() {
            let bytes = pair.plan.greeting_bytes[self.place.side];
            pair.sides[self.place.side].greeted = bytes;
            cx.write(vec![GREETING; bytes]);
        }
    }

    /// The front has taken all its frames. The rest of its input waits for the link.
    fn prepare(&self, cx: &mut Cx, pairs: &mut Pairs) {
        cx.pause();
        match pairs.all[self.place.pair].plan.move_to {
            Some(index) => cx.move_to(index),
            None => self.dial(cx, pairs),
        }
    }

    fn dial(&self, cx: &mut Cx, pairs: &mut Pairs) {
        let pair = &mut pairs.all[self.place.pair];
        let back = Self { pairs: self.pairs.clone(), place: Place { side: BACK, ..self.place } };
        pair.sides[BACK].id = Some(cx.connect(pair.target.clone(), back));
        if matches!(pair.plan.upstream, Upstream::Refusing | Upstream::Silent) {
            pair.put_at_risk();
        }
        if pair.plan.moment == Moment::WhileConnecting {
            self.link(cx, pairs);
        }
    }

    fn link(&self, cx: &mut Cx, pairs: &mut Pairs) {
        let Place { pair: number, side } = self.place;
        let pair = &mut pairs.all[number];
        let other = pair.sides[1 - side].id.expect("the front has dialled");
        let (with_itself, result) = (cx.id(), cx.link(other));
        trace!("    handler {number}.{side} links: {result:?}");
        pair.is_linked = result.is_ok();
        if pair.is_linked {
            check!(pairs, !pair.sides[1 - side].is_over, "{number} linked to a closed connection");
            let again = [cx.link(other), cx.link(with_itself)];
            check!(pairs, again == [Err(LinkError::Taken); 2], "{number} linked again: {again:?}");
        } else {
            let has_cause = result == Err(LinkError::Gone) && !pair.is_undisturbed();
            check!(pairs, has_cause, "{number} could not link: {result:?}");
            cx.abort();
        }
    }

    /// Without a link, it is the handlers that end one connection when the other has gone.
    fn end(&self, reactor: &mut Reactor, pairs: &mut Pairs) {
        let Place { pair, side } = self.place;
        let pair = &mut pairs.all[pair];
        pair.sides[side].is_over = true;
        if !pair.is_linked {
            pair.doom();
            if let Some(mut other) = pair.sides[1 - side].id.and_then(|id| reactor.connection(id)) {
                other.abort();
            }
        }
    }
}

impl Handler for Relay {
    type Codec = Fixed<1>;

    fn on_open(&mut self, cx: &mut Cx) {
        let mut pairs = self.pairs.lock();
        if self.place.side == FRONT {
            self.place.pair = pairs.by_address[&cx.peer_addr().expect("it came over TCP")];
        }
        let own = &mut pairs.all[self.place.pair].sides[self.place.side];
        let was_open = std::mem::replace(&mut own.is_open, true);
        own.id = Some(cx.id());
        check!(pairs, !was_open, "{:?} opened twice", self.place);
        drop(pairs);

        let pairs = &mut *self.enter(&"open");
        self.greet(cx, pairs);
        let plan = pairs.all[self.place.pair].plan;
        match (self.place.side, plan.moment) {
            (FRONT, _) if plan.consumed_bytes == 0 => self.prepare(cx, pairs),
            (FRONT, _) | (_, Moment::WhileConnecting) => {}
            (_, Moment::InOnOpen) => self.link(cx, pairs),
            (_, Moment::AfterOpen(delay)) => {
                cx.pause();
                cx.after(delay, |me, cx| me.link(cx, &mut me.enter(&"its timer")));
            }
        }
    }

    fn on_message(&mut self, cx: &mut Cx, byte: &[u8; 1]) -> Result<()> {
        let pairs = &mut *self.enter(&"a frame");
        let pair = &mut pairs.all[self.place.pair];
        let own = &mut pair.sides[self.place.side];
        let is_expected = self.place.side == FRONT
            && own.consumed < pair.plan.consumed_bytes
            && byte == stream(self.place, own.consumed, 1);
        check!(pairs, is_expected, "{:?} got a frame that it should not have", self.place);
        own.consumed += 1;
        if own.consumed == pair.plan.consumed_bytes {
            self.prepare(cx, pairs);
        }
        Ok(())
    }

    fn on_moved(&mut self, cx: &mut Cx) {
        self.dial(cx, &mut self.enter(&"moved"));
    }

    fn on_eof(&mut self, cx: &mut Cx) {
        let pairs = &mut *self.enter(&"eof");
        let pair = &mut pairs.all[self.place.pair];
        check!(pairs, !pair.is_linked, "{:?} got on_eof though it is linked", self.place);
        pair.doom();
        cx.close();
    }

    /// A linked connection does what the default does, which must not end it.
    fn on_shutdown(&mut self, cx: &mut Cx) {
        let pairs = &mut *self.enter(&"shutdown");
        let pair = &mut pairs.all[self.place.pair];
        if pair.is_linked {
            cx.close_when_idle();
        } else {
            pair.doom();
            cx.abort();
        }
    }

    fn on_close(&mut self, cx: &mut Cx, reason: &CloseReason) {
        let pairs = &mut *self.enter(reason);
        let pair = &pairs.all[self.place.pair];
        let is_done = pair.sides.iter().all(|side| side.has_finished)
            && (reason.is_orderly() || matches!(reason, CloseReason::Truncated));
        let has_cause =
            (is_done || !pair.is_undisturbed()) && !matches!(reason, CloseReason::Panicked);
        check!(pairs, has_cause, "{:?} closed for no cause: {reason:?}", self.place);
        self.end(cx, pairs);
    }

    fn on_connect_failed(&mut self, cx: &mut LoopContext, reason: &CloseReason) {
        let pairs = &mut *self.pairs.lock();
        trace!("    handler {}.{BACK} fails to connect: {reason:?}", self.place.pair);
        pairs.events += 1;
        let pair = &mut pairs.all[self.place.pair];
        let is_first = !pair.sides[BACK].is_open && !pair.sides[BACK].is_over;
        let has_cause = !pair.is_undisturbed();
        check!(pairs, is_first && has_cause, "{:?} failed to connect: {reason:?}", self.place);
        pair.doom();
        self.end(cx, pairs);
    }
}
