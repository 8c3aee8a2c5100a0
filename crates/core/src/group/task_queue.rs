//! Carries closures from other threads to a loop.

use std::mem;
use std::sync::Mutex;

use crate::callback::{Task, Tasks};
use crate::error::SendError;
use crate::lock::lock;
use crate::vacancy::{Vacancy, Waitlist};

#[derive(Default)]
pub(super) struct TaskQueue(Mutex<Queued>);

#[derive(Default)]
struct Queued {
    tasks: Tasks,
    count: usize,
    is_closed: bool,
    waitlist: Waitlist,
}

impl TaskQueue {
    /// Refuses the task if the queue is closed, or holds `limit` tasks. The task is then given back,
    /// so that its destructor does not run under the lock.
    #[inline]
    pub(super) fn push<T: Task>(&self, task: T, limit: usize) -> Result<(), (SendError, T)> {
        let mut queued = lock(&self.0);
        if queued.is_closed || queued.count >= limit {
            return Err((if queued.is_closed { SendError::Gone } else { SendError::Full }, task));
        }
        queued.count += 1;
        queued.tasks.push(task);
        Ok(())
    }

    /// Moves all tasks into `empty`, and returns their number.
    pub(super) fn take(&self, empty: &mut Tasks) -> usize {
        let mut queued = lock(&self.0);
        mem::swap(&mut queued.tasks, empty);
        let (count, waitlist) = (mem::take(&mut queued.count), mem::take(&mut queued.waitlist));
        drop(queued);
        waitlist.wake();
        count
    }

    /// When it holds fewer than `limit` tasks, or is closed.
    pub(super) fn vacancy(&self, limit: usize) -> Vacancy {
        let mut queued = lock(&self.0);
        if queued.is_closed || queued.count < limit {
            return Vacancy::ready();
        }
        queued.waitlist.join()
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.0).count
    }

    pub(super) fn close(&self) {
        let mut queued = lock(&self.0);
        queued.is_closed = true;
        let waitlist = mem::take(&mut queued.waitlist);
        drop(queued);
        waitlist.wake();
    }
}
