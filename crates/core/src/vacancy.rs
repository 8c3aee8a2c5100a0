//! Telling senders that were refused when to try again.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem};

use crate::lock::lock;
use crate::panics;

/// The moment at which a sender that got [`SendError::Full`](crate::SendError::Full) should try again:
/// the receiver has room, or is gone.
///
/// | To wait | Call |
/// | --- | --- |
/// | In a callback, on any loop | [`Context::on_vacancy`](crate::Context::on_vacancy), [`LoopContext::on_vacancy`](crate::LoopContext::on_vacancy) |
/// | On a thread of your own | [`wait`](Self::wait) |
/// | In an async task, on any runtime | `.await` |
///
/// Ask for it after the refusal. If room has come in between, it is ready at once, so no wake-up is
/// lost. It reserves nothing: another sender may be faster, so try in a loop.
///
/// ```
/// use spheromak::{Bytes, ConnHandle, SendError};
///
/// async fn send(receiver: &ConnHandle, message: Bytes) -> Result<(), SendError> {
///     loop {
///         match receiver.send(message.clone()) {
///             Err(SendError::Full) => receiver.vacancy().await,
///             result => return result,
///         }
///     }
/// }
/// ```
#[must_use = "a vacancy does nothing unless it is waited for"]
pub struct Vacancy {
    /// `None` if there was nothing to wait for.
    signal: Option<Arc<Signal>>,
    /// The key of the waker that it has left with the signal.
    waker_key: Option<u64>,
}

/// The senders that wait for room in one queue. With it, a queue of your own can hand out a [`Vacancy`].
///
/// Keep it under the queue's lock. There, [`join`](Self::join) it if the queue is full, and
/// [take](mem::take) it when room is made. Then [`wake`](Self::wake) it outside the lock. Dropping it
/// wakes too, so nobody waits for a queue that is gone.
#[derive(Default)]
pub struct Waitlist(Option<Arc<Signal>>);

/// What a waitlist shares with all its vacancies. It fires once.
#[derive(Default)]
struct Signal {
    waiters: Mutex<Waiters>,
    fired: Condvar,
}

type Wake = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Waiters {
    has_fired: bool,
    /// Their keys rise, so the first to wait is the first to be woken.
    wakes: BTreeMap<u64, Wake>,
    last_key: u64,
}

impl Waiters {
    fn next_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }
}

impl Waitlist {
    /// A vacancy that is ready once this list is woken.
    pub fn join(&mut self) -> Vacancy {
        Vacancy { signal: Some(self.0.get_or_insert_default().clone()), waker_key: None }
    }

    /// Makes all its vacancies ready.
    #[inline]
    pub fn wake(self) {
        drop(self);
    }
}

impl Drop for Waitlist {
    #[inline]
    fn drop(&mut self) {
        if let Some(signal) = &self.0 {
            signal.fire();
        }
    }
}

impl Signal {
    fn fire(&self) {
        let mut waiters = lock(&self.waiters);
        waiters.has_fired = true;
        let wakes = mem::take(&mut waiters.wakes);
        drop(waiters);
        self.fired.notify_all();
        for wake in wakes.into_values() {
            panics::contain("a waker", wake);
        }
    }
}

impl Vacancy {
    /// One that is ready already, for a queue that has room or is gone.
    pub fn ready() -> Self {
        Self { signal: None, waker_key: None }
    }

    /// Whether the time to try again has come.
    pub fn is_ready(&self) -> bool {
        self.signal.as_ref().is_none_or(|signal| lock(&signal.waiters).has_fired)
    }

    /// Blocks until it is ready. Never call it on a loop, which may be the one that has to make room.
    pub fn wait(self) {
        if let Some(Signal { waiters, fired }) = self.signal.as_deref() {
            drop(fired.wait_while(lock(waiters), |waiters| !waiters.has_fired));
        }
    }

    /// Like [`wait`](Self::wait), for `timeout` at most. Returns whether it is ready.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.signal.as_deref().is_none_or(|Signal { waiters, fired }| {
            let waited = fired.wait_timeout_while(lock(waiters), timeout, |it| !it.has_fired);
            waited.unwrap_or_else(PoisonError::into_inner).0.has_fired
        })
    }

    /// Calls `wake` once it is ready: at once, or on the thread that makes room.
    pub(crate) fn then(self, wake: impl FnOnce() + Send + 'static) {
        if let Some(signal) = &self.signal {
            let mut waiters = lock(&signal.waiters);
            if !waiters.has_fired {
                let key = waiters.next_key();
                waiters.wakes.insert(key, Box::new(wake));
                return;
            }
        }
        wake();
    }
}

impl Future for Vacancy {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { signal: Some(signal), waker_key } = self.get_mut() else {
            return Poll::Ready(());
        };
        // A waker is the user's code, so it is cloned and dropped outside the lock.
        let waker = context.waker().clone();
        let mut waiters = lock(&signal.waiters);
        if waiters.has_fired {
            return Poll::Ready(());
        }
        let key = *waker_key.get_or_insert_with(|| waiters.next_key());
        let earlier = waiters.wakes.insert(key, Box::new(move || waker.wake()));
        drop(waiters);
        drop(earlier);
        Poll::Pending
    }
}

/// A task that gives up waiting leaves nothing behind.
impl Drop for Vacancy {
    fn drop(&mut self) {
        if let (Some(signal), Some(key)) = (&self.signal, self.waker_key) {
            let waker = lock(&signal.waiters).wakes.remove(&key);
            drop(waker);
        }
    }
}

impl fmt::Debug for Vacancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vacancy").field("is_ready", &self.is_ready()).finish()
    }
}

impl fmt::Debug for Waitlist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waitlist").finish_non_exhaustive()
    }
}
