//! A connection's jobs, on their way to the worker pool.

use std::collections::VecDeque;
use std::mem;
use std::sync::Mutex;

use crate::callback::Callback;
use crate::directory::ConnId;
use crate::lock::lock;

/// Work whose result takes the place numbered `serial` among the replies of connection `to`.
pub(crate) struct Job {
    pub(crate) to: ConnId,
    pub(crate) serial: u32,
    pub(crate) callback: Box<dyn Callback>,
}

/// One connection's jobs, which run one after another. The connection pushes, and a worker pops.
#[derive(Default)]
pub(crate) struct Strand(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// The pool has the strand, and will pop until it finds it empty.
    is_submitted: bool,
}

impl Strand {
    /// Returns whether the strand must now be submitted to the pool.
    pub(crate) fn push(&self, job: Job) -> bool {
        let mut queue = lock(&self.0);
        queue.jobs.push_back(job);
        !mem::replace(&mut queue.is_submitted, true)
    }

    pub(crate) fn pop(&self) -> Option<Job> {
        let mut queue = lock(&self.0);
        queue.is_submitted = !queue.jobs.is_empty();
        queue.jobs.pop_front()
    }
}
