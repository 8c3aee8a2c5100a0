//! The wake-up protocol under the interleavings and memory orderings that loom produces.
//!
//! The doorbell is the real one. The queue and the sleep around it follow the event loop's turn.

#[path = "../../core/src/group/doorbell.rs"]
mod doorbell;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicU8, Ordering};
}

use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

use doorbell::Doorbell;

struct Port {
    doorbell: Doorbell,
    queue: Mutex<usize>,
    /// An eventfd: the wake-ups that the next wait consumes.
    wake_ups: Mutex<usize>,
    is_woken: Condvar,
}

impl Port {
    fn new() -> Arc<Self> {
        let (queue, wake_ups) = (Mutex::new(0), Mutex::new(0));
        Arc::new(Self { doorbell: Doorbell::new(), queue, wake_ups, is_woken: Condvar::new() })
    }

    /// Returns whether it made the system call.
    fn post(&self) -> bool {
        *self.queue.lock().unwrap() += 1;
        let must_wake = self.doorbell.ring();
        if must_wake {
            *self.wake_ups.lock().unwrap() += 1;
            self.is_woken.notify_one();
        }
        must_wake
    }

    /// Returns how many tasks it ran. With `has_io` its wait ends without a wake-up.
    fn turn(&self, has_io: bool) -> usize {
        if self.doorbell.doze() {
            let mut wake_ups = self.wake_ups.lock().unwrap();
            while *wake_ups == 0 && !has_io {
                wake_ups = self.is_woken.wait(wake_ups).unwrap();
            }
            *wake_ups = 0;
        }
        if self.doorbell.answer() { std::mem::take(&mut *self.queue.lock().unwrap()) } else { 0 }
    }
}

/// A lost wake-up leaves the loop asleep, which loom reports as a deadlock.
fn check(posts_by_thread: &'static [usize], turns_with_io: usize) {
    let mut model = loom::model::Builder::new();
    // Without a bound this takes many minutes. `LOOM_MAX_PREEMPTIONS` raises it.
    model.preemption_bound.get_or_insert(2);
    model.check(move || {
        let port = Port::new();
        let spawn = |&posts: &usize| {
            let port = port.clone();
            thread::spawn(move || (0..posts).for_each(|_| _ = port.post()))
        };
        let posters: Vec<_> = posts_by_thread.iter().map(spawn).collect();
        let mut ran: usize = (0..turns_with_io).map(|_| port.turn(true)).sum();
        while ran < posts_by_thread.iter().sum() {
            ran += port.turn(false);
        }
        posters.into_iter().for_each(|poster| poster.join().unwrap());
    });
}

#[test]
fn no_post_of_a_burst_is_left_behind_by_a_loop_that_goes_to_sleep() {
    check(&[3], 0);
}

#[test]
fn no_post_of_two_racing_threads_is_left_behind() {
    check(&[1, 1], 0);
}

#[test]
fn no_post_is_left_behind_by_a_loop_that_io_wakes() {
    check(&[2], 1);
}

#[test]
fn a_sleeping_loop_is_woken_once_for_racing_posts_and_a_busy_one_not_at_all() {
    for is_asleep in [false, true] {
        loom::model(move || {
            let port = Port::new();
            assert!(!is_asleep || port.doorbell.doze());
            let other = port.clone();
            let other = thread::spawn(move || other.post());
            let calls = usize::from(port.post()) + usize::from(other.join().unwrap());
            assert_eq!(calls, usize::from(is_asleep));
        });
    }
}
