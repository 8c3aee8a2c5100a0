//! Freeing what is large on a thread of its own, so that no loop waits for it.

use std::sync::LazyLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

/// The most values that wait to be freed. It bounds the memory that the store no longer counts.
const MOST_WAITING: usize = 16;

static DISPOSER: LazyLock<SyncSender<Box<dyn Send>>> = LazyLock::new(|| {
    let (sender, receiver) = sync_channel(MOST_WAITING);
    let builder = thread::Builder::new().name("redis-free".into());
    if let Err(error) = builder.spawn(move || receiver.into_iter().for_each(drop)) {
        log::warn!("cannot start the thread that frees memory: {error}");
    }
    sender
});

/// Drops `garbage` on the freeing thread, or here if that thread is too far behind or is missing.
pub fn dispose(garbage: impl Send + 'static) {
    drop(DISPOSER.try_send(Box::new(garbage)));
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};
    use std::thread::{self, ThreadId};

    struct Witness(Sender<ThreadId>);

    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap();
        }
    }

    #[test]
    fn garbage_is_dropped_on_another_thread() {
        let (sender, receiver) = channel();
        super::dispose(Witness(sender));
        assert_ne!(receiver.recv().unwrap(), thread::current().id());
    }
}
