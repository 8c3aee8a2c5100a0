//! Steering glibc's allocator. With any other, these functions do nothing.

/// Has the allocator give free pages back to the system. glibc keeps those below one still in use.
///
/// This returns at once, and a short-lived thread does the work. glibc has a heap for each thread,
/// and locks one at a time. So a caller that then allocates can still wait while its own heap is
/// worked on, but not for the heaps of the others.
pub fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::trim_in_background();
}

/// Has glibc's allocator merge each small block with its free neighbours when it is freed.
///
/// By default it leaves that to the next large allocation of the thread that made the blocks. After
/// millions have been freed, on whichever thread, that one allocation takes most of a second. So
/// call this at the start of a program that frees large collections while its loops run.
pub fn merge_freed_memory_at_once() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and only changes which list later frees put their blocks on.
    unsafe {
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::thread;

    /// The requests that no finished trim has answered. A thread runs while there are any.
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);

    pub(super) fn trim_in_background() {
        if REQUESTS.fetch_add(1, SeqCst) > 0 {
            return;
        }
        let builder = thread::Builder::new().name("spheromak-trim".into());
        if builder.spawn(trim_while_asked).is_err() {
            // The memory stays for now, and the next request tries again.
            REQUESTS.store(0, SeqCst);
        }
    }

    fn trim_while_asked() {
        crate::process::unpin_thread();
        loop {
            let answered = REQUESTS.load(SeqCst);
            // SAFETY: it takes no pointer, and locks the heaps that it works on.
            unsafe { libc::malloc_trim(0) };
            if REQUESTS.fetch_sub(answered, SeqCst) == answered {
                return;
            }
        }
    }
}
