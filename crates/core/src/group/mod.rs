//! What the loops of one server share with each other and with other threads.

mod directory;
mod doorbell;
mod mail;
mod task_queue;
mod worker_pool;

/// The doorbell's loom test puts its own types here.
mod sync {
    pub(super) use std::sync::atomic::{AtomicU8, Ordering};
}

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};
use std::task::Waker;
use std::time::Instant;

use bytes::Bytes;

pub use directory::ConnId;
pub(crate) use mail::{Content, Mail, Outbox};
pub(crate) use task_queue::{Task, Tasks};
pub(crate) use worker_pool::{BURST_JOBS, Job, Strand, Work};

use crate::host::Host;
use crate::observer::AudienceChanges;
use crate::stats::{Counters, Watchdog};
use crate::{Reactor, SendError, Settings};
use directory::Directory;
use doorbell::Doorbell;
use task_queue::TaskQueue;
use worker_pool::WorkerPool;

/// No user code runs under these locks, so a poisoned one guards nothing broken.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    Draining,
    Stopping,
}

pub(crate) struct Group {
    /// One for each serving loop, then one for the loop that only accepts, if there is one.
    pub(crate) ports: Box<[Port]>,
    pub(crate) serving: usize,
    pub(crate) directory: Directory,
    /// Shared by whoever puts mail in inboxes, and held alone by a move. So each letter and each
    /// publication falls before or after a move for both of its loops alike.
    pub(crate) routes: RwLock<()>,
    /// How many subscribers each topic has, over all loops.
    pub(crate) audience: Mutex<HashMap<Bytes, usize>>,
    /// Set once a loop observes the topics.
    pub(crate) audience_changes: OnceLock<AudienceChanges>,
    pub(crate) pool: WorkerPool,
    pub(crate) watchdog: Watchdog,
    pub(crate) settings: Settings,
    pub(crate) host: Host,
    /// Zero on every loop's clock.
    pub(crate) origin: Instant,
    /// Accepted connections that are still open.
    pub(crate) accepted: AtomicUsize,
    /// The phase, and when it was last advanced.
    phase: Mutex<(Phase, Instant)>,
    /// What a drain waits for: each connection, wherever it is, and each loop that still accepts.
    undrained: AtomicUsize,
    unfinished_loops: AtomicUsize,
}

/// One loop, as others see it.
#[repr(align(128))]
pub(crate) struct Port {
    pub(crate) doorbell: Doorbell,
    pub(crate) waker: OnceLock<Waker>,
    pub(crate) tasks: TaskQueue,
    /// `None` once the loop has stopped.
    pub(crate) inbox: Mutex<Option<Vec<Mail>>>,
    /// The weight of the publications in the inbox.
    pub(crate) unread_bytes: AtomicUsize,
    /// Connections on this loop or on their way to it.
    pub(crate) load: AtomicUsize,
    pub(crate) counters: Counters,
}

impl Port {
    fn new() -> Self {
        Self {
            doorbell: Doorbell::new(),
            waker: OnceLock::new(),
            tasks: TaskQueue::default(),
            inbox: Mutex::new(Some(Vec::new())),
            unread_bytes: AtomicUsize::new(0),
            load: AtomicUsize::new(0),
            counters: Counters::default(),
        }
    }

    #[inline]
    pub(crate) fn ring(&self) {
        if self.doorbell.ring()
            && let Some(waker) = self.waker.get()
        {
            waker.wake_by_ref();
        }
    }

    #[inline]
    pub(crate) fn post(&self, task: impl Task, limit: usize) -> Result<(), SendError> {
        self.tasks.push(task, limit).map(|()| self.ring()).map_err(|refused| refused.0)
    }
}

impl Group {
    pub(crate) fn new(settings: Settings, serving: usize, has_acceptor: bool) -> Arc<Self> {
        Self::on(None, settings, serving, has_acceptor)
    }

    pub(crate) fn on(
        host: Host,
        settings: Settings,
        serving: usize,
        has_acceptor: bool,
    ) -> Arc<Self> {
        static GROUPS: AtomicU32 = AtomicU32::new(0);
        let (origin, generation, threads) = match &host {
            Some(host) => (host.now(), host.first_generation(), 0),
            None => (
                Instant::now(),
                GROUPS.fetch_add(1, Relaxed).reverse_bits(),
                settings.workers.max(1),
            ),
        };
        let loops = serving + usize::from(has_acceptor);
        Arc::new(Self {
            ports: (0..loops).map(|_| Port::new()).collect(),
            serving,
            directory: Directory::new(generation),
            routes: RwLock::new(()),
            audience: Mutex::default(),
            audience_changes: OnceLock::new(),
            pool: WorkerPool::new(threads),
            host,
            watchdog: Watchdog::default(),
            settings,
            origin,
            accepted: AtomicUsize::new(0),
            phase: Mutex::new((Phase::Running, origin)),
            undrained: AtomicUsize::new(loops),
            unfinished_loops: AtomicUsize::new(loops),
        })
    }

    pub(crate) fn phase(&self) -> Phase {
        lock(&self.phase).0
    }

    /// Tells every loop to drain or to stop. Phases never go back.
    pub(crate) fn advance(&self, phase: Phase) {
        let mut current = lock(&self.phase);
        if phase > current.0 {
            *current = (phase, Instant::now());
        }
        drop(current);
        self.ports.iter().for_each(Port::ring);
    }

    /// Counts a new connection for the loop with that index.
    pub(crate) fn add_load(&self, index: usize) {
        self.ports[index].load.fetch_add(1, Relaxed);
        self.undrained.fetch_add(1, Relaxed);
    }

    pub(crate) fn remove_load(&self, index: usize) {
        self.ports[index].load.fetch_sub(1, Relaxed);
        self.count_drained();
    }

    /// A connection has ended, or a loop has begun to drain.
    pub(crate) fn count_drained(&self) {
        if self.undrained.fetch_sub(1, Relaxed) == 1 {
            // Through the queue's lock, so that a loop that is rung also sees the count.
            for port in &self.ports {
                _ = port.post(|_: &mut Reactor, _: &mut dyn Any| {}, usize::MAX);
            }
        }
    }

    /// Until then every loop stays: a connection may be on its way to it, or need its state.
    pub(crate) fn is_drained(&self) -> bool {
        self.undrained.load(Relaxed) == 0
    }

    pub(crate) fn loop_finished(&self) {
        if self.unfinished_loops.fetch_sub(1, Relaxed) == 1 {
            self.pool.close();
            self.watchdog.dismiss();
        }
    }

    /// After a drain, gives the jobs that are left the rest of its time.
    pub(crate) fn await_jobs(&self) {
        let (phase, since) = *lock(&self.phase);
        if phase == Phase::Draining {
            self.pool.join(self.settings.limits.drain_timeout.saturating_sub(since.elapsed()));
        }
    }
}
