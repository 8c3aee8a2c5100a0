//! Closures that are posted to a loop.

use std::any::Any;
use std::collections::VecDeque;

use crate::reactor::Reactor;

/// The second argument is the loop's state.
pub(crate) trait Task: FnOnce(&mut Reactor, &mut dyn Any) + Send + 'static {}

impl<F: FnOnce(&mut Reactor, &mut dyn Any) + Send + 'static> Task for F {}

/// The task to post only so that a loop takes a turn.
pub(crate) fn do_nothing(_: &mut Reactor, _: &mut dyn Any) {}

/// Tasks in the order in which they were posted.
#[derive(Default)]
pub(crate) struct Tasks {
    series: VecDeque<Box<dyn AnySeries>>,
}

impl Tasks {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    #[inline]
    pub(crate) fn push<T: Task>(&mut self, task: T) {
        let last = self.series.back_mut().map(|last| &mut **last as &mut dyn Any);
        match last.and_then(|last| last.downcast_mut::<Series<T>>()) {
            Some(series) => series.rest.push_back(task),
            None => {
                self.series.push_back(Box::new(Series { first: Some(task), rest: VecDeque::new() }))
            }
        }
    }

    /// Runs at most `budget` of them.
    pub(crate) fn run(&mut self, reactor: &mut Reactor, state: &mut dyn Any, mut budget: usize) {
        while let Some(series) = self.series.front_mut() {
            if series.run(reactor, state, &mut budget) {
                return;
            }
            self.series.pop_front();
        }
        self.series.shrink_to(1024);
    }
}

/// Tasks of one type in a row. They share one allocation, because a box for each would cost more
/// than all the rest of a post.
struct Series<T> {
    first: Option<T>,
    rest: VecDeque<T>,
}

trait AnySeries: Any + Send {
    /// Runs tasks until `budget` is spent. Returns whether some are left.
    fn run(&mut self, reactor: &mut Reactor, state: &mut dyn Any, budget: &mut usize) -> bool;
}

impl<T: Task> AnySeries for Series<T> {
    fn run(&mut self, reactor: &mut Reactor, state: &mut dyn Any, budget: &mut usize) -> bool {
        while *budget > 0 {
            let Some(task) = self.first.take().or_else(|| self.rest.pop_front()) else {
                return false;
            };
            *budget -= 1;
            reactor.guard("a task", |reactor| task(reactor, state));
        }
        self.first.is_some() || !self.rest.is_empty()
    }
}
