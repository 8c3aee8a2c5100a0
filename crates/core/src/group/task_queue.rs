//! Carries closures from other threads to a loop.

use std::any::Any;
use std::collections::VecDeque;
use std::mem;
use std::sync::Mutex;

use super::lock;
use crate::{Reactor, SendError};

pub(crate) trait Task: FnOnce(&mut Reactor, &mut dyn Any) + Send + 'static {}

impl<F: FnOnce(&mut Reactor, &mut dyn Any) + Send + 'static> Task for F {}

/// Tasks of one type in a row. They share one allocation, where a box each would cost more than
/// all the rest of a post.
struct Run<T> {
    first: Option<T>,
    rest: VecDeque<T>,
}

pub(crate) trait AnyRun: Any + Send {
    /// Runs tasks until `budget` is spent. Returns whether some are left.
    fn run(&mut self, reactor: &mut Reactor, state: &mut dyn Any, budget: &mut usize) -> bool;
}

impl<T: Task> AnyRun for Run<T> {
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

pub(crate) type Tasks = VecDeque<Box<dyn AnyRun>>;

#[derive(Default)]
pub(crate) struct TaskQueue(Mutex<Queued>);

#[derive(Default)]
struct Queued {
    runs: Tasks,
    count: usize,
    is_closed: bool,
}

impl TaskQueue {
    /// Gives the task back if the queue is closed, or holds `limit` tasks.
    #[inline]
    pub(crate) fn push<T: Task>(&self, task: T, limit: usize) -> Result<(), (SendError, T)> {
        let mut queued = lock(&self.0);
        if queued.is_closed || queued.count >= limit {
            return Err((if queued.is_closed { SendError::Gone } else { SendError::Full }, task));
        }
        queued.count += 1;
        match queued
            .runs
            .back_mut()
            .and_then(|run| (&mut **run as &mut dyn Any).downcast_mut::<Run<T>>())
        {
            Some(run) => run.rest.push_back(task),
            None => {
                queued.runs.push_back(Box::new(Run { first: Some(task), rest: VecDeque::new() }))
            }
        }
        Ok(())
    }

    /// Moves all tasks into `empty`, and returns their number.
    pub(crate) fn take(&self, empty: &mut Tasks) -> usize {
        let mut queued = lock(&self.0);
        mem::swap(&mut queued.runs, empty);
        mem::take(&mut queued.count)
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.0).count
    }

    pub(crate) fn close(&self) {
        lock(&self.0).is_closed = true;
    }
}
