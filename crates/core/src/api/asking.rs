//! Asking every loop a question, and getting all the answers in one callback.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use super::{Context, LoopContext, LoopHandle};
use crate::error::SendError;
use crate::group::Group;
use crate::handler::Handler;
use crate::lock::lock;
use crate::panics::Guarded;
use crate::phase::Phase;
use crate::reactor::Reactor;

/// What [`LoopContext::ask_loops`] gathers: for each loop, by index, its answer or why it gave none.
pub type Answers<T> = Vec<Result<T, AskError>>;

/// Why a loop gave no answer; see [`LoopContext::ask_loops`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AskError {
    /// The loop has stopped, or the loop that asked has stopped before the answer came.
    Stopped,
    /// The loop was not asked, because it has as many [tasks](crate::Limits::tasks) waiting as it may.
    Full,
    /// The question panicked on that loop. The panic is logged, and the loop goes on.
    Panicked,
}

impl fmt::Display for AskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stopped => "a loop stopped before it answered",
            Self::Full => "a loop was too far behind to be asked",
            Self::Panicked => "the question panicked on a loop",
        })
    }
}

impl std::error::Error for AskError {}

impl<S: 'static> LoopContext<'_, S> {
    /// Runs `question` on every loop that serves connections, this one included, and then `done` on
    /// this loop, with the answers in the order of the loops.
    ///
    /// Each loop answers between two callbacks, after the tasks that were posted to it before. They
    /// do so at different moments, so a connection that moves may be seen twice or not at all.
    ///
    /// Unless this loop is already stopping, which is [`SendError::Gone`], `done` is called exactly
    /// once, and never within this call. If this loop stops first, `done` gets the answers so far.
    ///
    /// ```
    /// use spheromak::{AskError, LoopContext};
    ///
    /// fn report(cx: &mut LoopContext<Vec<String>>) -> Result<(), spheromak::SendError> {
    ///     cx.ask_loops(
    ///         |cx| cx.state().len(),
    ///         |_, counts| match counts.into_iter().sum::<Result<usize, AskError>>() {
    ///             Ok(total) => println!("{total} names"),
    ///             Err(error) => println!("no total: {error}"),
    ///         },
    ///     )
    /// }
    /// ```
    pub fn ask_loops<T: Send + 'static>(
        &mut self,
        question: impl Fn(&mut LoopContext<S>) -> T + Send + Sync + 'static,
        done: impl FnOnce(&mut LoopContext<S>, Answers<T>) + 'static,
    ) -> Result<(), SendError> {
        if self.toolbox().phase() == Phase::Stopping {
            return Err(SendError::Gone);
        }
        let (group, loop_index) = (self.shared().group().clone(), self.toolbox().loop_index());
        let sheet = Sheet::new(&group);
        let filled = sheet.clone();
        let number = self.last_calls_mut().add_awaiting(Box::new(move |reactor, state| {
            done(&mut LoopContext::new(reactor, state), filled.take())
        }));
        let call_done = move |reactor: &mut Reactor, state: &mut dyn Any| {
            if let Some(done) = reactor.last_calls_mut().take_awaiting(number) {
                done(reactor, state);
            }
        };
        // A loop that refuses the task calls `done` as it ends.
        let post_done = move || _ = group.port(loop_index).post(call_done, usize::MAX);
        ask(self.shared().group(), question, sheet, post_done);
        Ok(())
    }
}

impl<H: Handler<S>, S: 'static> Context<'_, H, S> {
    /// Like [`LoopContext::ask_loops`], but `done` runs with this handler, wherever it has moved.
    ///
    /// It holds a place among the replies, as a [`ticket`](Self::ticket) does: what is written after
    /// this call waits, and what `done` writes goes first. If the connection closes first, `done` is
    /// not called.
    pub fn ask_loops<T: Send + 'static>(
        &mut self,
        question: impl Fn(&mut LoopContext<S>) -> T + Send + Sync + 'static,
        done: impl FnOnce(&mut H, &mut Context<H, S>, Answers<T>) + Send + 'static,
    ) {
        let ticket = self.ticket();
        let complete = |answers| ticket.complete(|handler, cx| done(handler, cx, answers));
        self.event_loop().handle().ask_loops(question, complete);
    }
}

impl<S: 'static> LoopHandle<S> {
    /// Like [`LoopContext::ask_loops`], from any thread.
    ///
    /// `done` is called exactly once, even if the server has stopped. It runs on the loop that answers
    /// last, or within this call if none is left to wait for, so it must not block.
    ///
    /// ```
    /// let server = spheromak::Server::with_state(|index| index * 10).loops(2).start()?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// server.handle().ask_loops(|cx| *cx.state(), move |answers| _ = sender.send(answers));
    /// assert_eq!(receiver.recv()?, [Ok(0), Ok(10)]);
    /// # Ok::<(), spheromak::Error>(())
    /// ```
    pub fn ask_loops<T: Send + 'static>(
        &self,
        question: impl Fn(&mut LoopContext<S>) -> T + Send + Sync + 'static,
        done: impl FnOnce(Answers<T>) + Send + 'static,
    ) {
        let group = self.shared().group();
        let sheet = Sheet::new(group);
        ask(group, question, sheet.clone(), move || done(sheet.take()));
    }
}

/// Has each loop fill in its place on the sheet, and calls `finished` when none is left that could.
fn ask<S: 'static, T: Send + 'static>(
    group: &Group,
    question: impl Fn(&mut LoopContext<S>) -> T + Send + Sync + 'static,
    sheet: Sheet<T>,
    finished: impl FnOnce() + Send + 'static,
) {
    // Each task holds a share, and gives it up whether it runs, panics or is only dropped.
    let finish = Arc::new(CallOnDrop(Mutex::new(Some(Box::new(finished)))));
    let question = Arc::new(Guarded::new(question));
    for (index, port) in group.serving_ports().iter().enumerate() {
        let (question, place, finish) = (question.clone(), sheet.clone(), finish.clone());
        let answer = move |reactor: &mut Reactor, state: &mut dyn Any| {
            let answer = LoopContext::new(reactor, state).guard("a question", |cx| question(cx));
            place.fill(index, answer.ok_or(AskError::Panicked));
            drop(finish);
        };
        if port.post(answer, group.settings().limits.tasks) == Err(SendError::Full) {
            sheet.fill(index, Err(AskError::Full));
        }
    }
}

/// The answers so far. A loop that never fills in its place has stopped.
struct Sheet<T>(Arc<Mutex<Answers<T>>>);

impl<T> Sheet<T> {
    fn new(group: &Group) -> Self {
        let blank = group.serving_ports().iter().map(|_| Err(AskError::Stopped));
        Self(Arc::new(Mutex::new(blank.collect())))
    }

    /// An answer that comes after the others were taken is dropped.
    fn fill(&self, index: usize, answer: Result<T, AskError>) {
        if let Some(place) = lock(&self.0).get_mut(index) {
            *place = answer;
        }
    }

    fn take(&self) -> Answers<T> {
        mem::take(&mut lock(&self.0))
    }
}

impl<T> Clone for Sheet<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The mutex only lets threads share a callback that is not `Sync`.
struct CallOnDrop(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Drop for CallOnDrop {
    fn drop(&mut self) {
        let callback = lock(&self.0).take();
        if let Some(callback) = callback {
            callback();
        }
    }
}
