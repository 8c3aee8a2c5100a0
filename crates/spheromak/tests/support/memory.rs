//! The global allocator of a test program, counting.
//!
//! Include it with `#[path = "support/memory.rs"] mod memory;`.
#![allow(dead_code, reason = "each test program uses a part")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });
thread_local!(static THREAD_LIVE_BYTES: Cell<isize> = const { Cell::new(0) });

/// What the whole process has allocated and not freed.
pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
}

/// What the calling thread has allocated, less what it has freed.
pub fn thread_live_bytes() -> isize {
    THREAD_LIVE_BYTES.get()
}

/// By how much [`live_bytes`] has risen since it was `before`.
pub fn growth_since(before: usize) -> usize {
    live_bytes().saturating_sub(before)
}

/// Starts to look for the highest [`live_bytes`], and returns the present figure.
pub fn reset_peak() -> usize {
    PEAK_BYTES.store(0, Relaxed);
    live_bytes()
}

/// The most by which [`live_bytes`] has been over `before`, since [`reset_peak`].
pub fn peak_growth_since(before: usize) -> usize {
    PEAK_BYTES.load(Relaxed).saturating_sub(before)
}

/// How often the calling thread has allocated or resized.
pub fn allocations() -> usize {
    ALLOCATIONS.get()
}

fn count(freed: usize, taken: usize) {
    let change = taken.wrapping_sub(freed);
    PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(change, Relaxed).wrapping_add(change), Relaxed);
    THREAD_LIVE_BYTES.set(THREAD_LIVE_BYTES.get() + change as isize);
    ALLOCATIONS.set(ALLOCATIONS.get() + usize::from(taken > 0));
}

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: the caller's promise.
        unsafe { System.realloc(memory, layout, size) }
    }
}
