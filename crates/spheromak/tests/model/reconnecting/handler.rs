//! The handler of each attempt, and the record of all attempts.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use spheromak::codec::Lines;
use spheromak::{CloseReason, ConnId, Context, Handler, LoopContext, Reconnecting, Result};

use crate::actor::panic_as_planned;
use crate::ledger::{check, trace};

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<History>>);

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock().expect("the model itself has panicked")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Connecting,
    Open(ConnId),
    Over,
}

#[derive(Default)]
pub struct History {
    pub client: Option<Reconnecting>,
    pub attempts: Vec<Stage>,
    /// When the pause before the latest attempt began, until the test has checked its length.
    pub pause_began_at: Option<Instant>,
    /// When the latest attempt ended.
    pub ended_at: Option<Instant>,
    /// The client was stopped, or every loop knows that the server is ending.
    pub is_retired: bool,
    /// So many of the next attempts fail before they dial: in the factory, or in making a filter.
    pub panicking_factories: usize,
    pub failing_filters: usize,
    pub violations: Vec<String>,
}

impl History {
    /// The latest attempt's connection, if that is open.
    pub fn open_id(&self) -> Option<ConnId> {
        match self.attempts.last() {
            Some(&Stage::Open(id)) => Some(id),
            _ => None,
        }
    }

    pub fn stop(&mut self) {
        if let Some(client) = &self.client {
            client.stop();
            self.is_retired = true;
        }
    }
}

pub struct Attempt {
    history: Shared,
    number: usize,
    has_switched: bool,
}

impl Attempt {
    /// The client's factory.
    pub fn begin(shared: &Shared) -> Self {
        let mut history = shared.lock();
        history.pause_began_at = history.ended_at.take();
        let number = history.attempts.len();
        trace!("    attempt {number} begins");
        let is_alone = history.attempts.iter().all(|&stage| stage == Stage::Over);
        check!(history, is_alone, "attempt {number} begins before the last one has ended");
        check!(history, !history.is_retired, "attempt {number} begins after the stop");
        if history.panicking_factories > 0 {
            history.panicking_factories -= 1;
            history.attempts.push(Stage::Over);
            drop(history);
            panic_as_planned();
        }
        history.attempts.push(Stage::Connecting);
        Self { history: shared.clone(), number, has_switched: false }
    }

    fn advance(&self, from: Stage, to: Stage) -> MutexGuard<'_, History> {
        let (number, mut history) = (self.number, self.history.lock());
        let stage = std::mem::replace(&mut history.attempts[number], to);
        trace!("    attempt {number} is {to:?}");
        check!(history, stage == from, "attempt {number} went from {stage:?} to {to:?}");
        history
    }
}

impl Handler for Attempt {
    type Codec = Lines;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        let before = if self.has_switched { Stage::Open(cx.id()) } else { Stage::Connecting };
        drop(self.advance(before, Stage::Open(cx.id())));
    }

    /// Each line is a command.
    fn on_message(&mut self, cx: &mut Context<Self>, line: &str) -> Result<()> {
        drop(self.advance(Stage::Open(cx.id()), Stage::Open(cx.id())));
        match line {
            "move" => cx.move_to((cx.loop_index() + 1) % cx.loop_count()),
            "switch" => cx.switch(|old| Self { has_switched: true, ..old }),
            "close" => cx.close(),
            "abort" => cx.abort(),
            "fail" => return Err("as planned".into()),
            "panic" => panic_as_planned(),
            "stop" => self.history.lock().stop(),
            _ => cx.send(line),
        }
        Ok(())
    }

    fn on_close(&mut self, cx: &mut Context<Self>, _: &CloseReason) {
        self.advance(Stage::Open(cx.id()), Stage::Over).ended_at = Some(cx.now());
    }

    fn on_connect_failed(&mut self, cx: &mut LoopContext, _: &CloseReason) {
        self.advance(Stage::Connecting, Stage::Over).ended_at = Some(cx.now());
    }
}
