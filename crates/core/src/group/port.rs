//! One loop, as other threads see it.

use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use super::doorbell::Doorbell;
use super::task_queue::TaskQueue;
use crate::callback::{Task, Tasks, do_nothing};
use crate::counters::Counters;
use crate::error::SendError;
use crate::lock::lock;
use crate::vacancy::{Vacancy, Waitlist};

#[repr(align(128))]
pub(crate) struct Port {
    doorbell: Doorbell,
    /// Set once the loop exists.
    waker: OnceLock<Waker>,
    tasks: TaskQueue,
    /// The weight of the publications that the loop has been sent and has not caught up with.
    unread_bytes: AtomicUsize,
    /// The publishers that wait for it to catch up.
    publishers: Mutex<Waitlist>,
    /// The connections on this loop or on their way to it.
    pub(super) load: AtomicUsize,
    counters: Arc<Counters>,
}

/// What any thread can do.
impl Port {
    pub(super) fn new() -> Self {
        Self {
            doorbell: Doorbell::new(),
            waker: OnceLock::new(),
            tasks: TaskQueue::default(),
            unread_bytes: AtomicUsize::new(0),
            publishers: Mutex::default(),
            load: AtomicUsize::new(0),
            counters: Arc::default(),
        }
    }

    /// Has the loop look at its queues, and wakes it if it sleeps.
    #[inline]
    pub(crate) fn ring(&self) {
        if self.doorbell.ring()
            && let Some(waker) = self.waker.get()
        {
            waker.wake_by_ref();
        }
    }

    /// Has `task` run on the loop, unless that has stopped or has `limit` tasks waiting.
    #[inline]
    pub(crate) fn post(&self, task: impl Task, limit: usize) -> Result<(), SendError> {
        self.tasks.push(task, limit).map(|()| self.ring()).map_err(|refused| refused.0)
    }

    /// Has the loop take a turn, unless it has stopped. This goes through the queue's lock, so the
    /// loop then sees all that the caller has done before.
    pub(crate) fn nudge(&self) {
        _ = self.post(do_nothing, usize::MAX);
    }

    /// When the loop has fewer than `limit` tasks waiting, or has stopped.
    pub(crate) fn task_vacancy(&self, limit: usize) -> Vacancy {
        self.tasks.vacancy(limit)
    }

    /// When the loop has caught up, if it is more than `limit_bytes` behind with publications.
    pub(crate) fn publish_vacancy(&self, limit_bytes: usize) -> Vacancy {
        // The loop takes this lock after it has caught up, so it either shows here or finds the waiter.
        let mut publishers = lock(&self.publishers);
        if self.unread_bytes() > limit_bytes { publishers.join() } else { Vacancy::ready() }
    }

    pub(crate) fn queued_tasks(&self) -> usize {
        self.tasks.len()
    }

    pub(crate) fn load(&self) -> usize {
        self.load.load(Relaxed)
    }

    #[inline]
    pub(crate) fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    #[inline]
    pub(crate) fn unread_bytes(&self) -> usize {
        self.unread_bytes.load(Relaxed)
    }

    pub(crate) fn add_unread(&self, bytes: usize) {
        self.unread_bytes.fetch_add(bytes, Relaxed);
    }
}

/// What only the loop itself does.
impl Port {
    pub(crate) fn set_waker(&self, waker: Waker) {
        self.waker.get_or_init(|| waker);
    }

    /// Returns whether the loop may sleep.
    #[inline]
    pub(crate) fn doze(&self) -> bool {
        self.doorbell.doze()
    }

    /// Marks the loop awake. Returns whether it was rung, and so must look at its queues.
    #[inline]
    pub(crate) fn answer(&self) -> bool {
        self.doorbell.answer()
    }

    /// Moves all tasks into `empty`, and returns their number.
    pub(crate) fn take_tasks(&self, empty: &mut Tasks) -> usize {
        self.tasks.take(empty)
    }

    pub(crate) fn refuse_tasks(&self) {
        self.tasks.close();
    }

    pub(crate) fn remove_unread(&self, bytes: usize) {
        self.unread_bytes.fetch_sub(bytes, Relaxed);
        let publishers = mem::take(&mut *lock(&self.publishers));
        publishers.wake();
    }
}
