//! Steering glibc's allocator. With any other, these functions do nothing.

/// Has the allocator give free pages back to the system. glibc keeps those below one still in use.
///
/// This returns at once, and a short-lived thread does the work. glibc has a heap for each thread,
/// and locks one at a time. So a caller that then allocates can still wait while its own heap is
/// worked on, but not for the heaps of the others. However often this is called, the thread works
/// for at most a quarter of the time.
pub fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::trim_in_background();
}

/// Keeps glibc's heaps from using up a limited address space. Without a limit it does nothing, and
/// neither if `MALLOC_ARENA_MAX` is set.
///
/// glibc reserves 64 MiB for the heap of each thread, even of one that sleeps. After this call, new
/// threads share heaps once those reservations come to an eighth of the limit.
pub fn fit_heaps_to_address_space() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if let Some(limit_bytes) = rustix::process::getrlimit(rustix::process::Resource::As).current
        && std::env::var_os("MALLOC_ARENA_MAX").is_none()
    {
        let heaps = (limit_bytes / 8 / (64 << 20)).clamp(1, 1024);
        // SAFETY: it takes no pointer, and only sets a number that is read when a thread needs a heap.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, heaps as libc::c_int) };
    }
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
    use std::time::{Duration, Instant};

    /// Between two trims, the thread rests for so many times as long as the first took, and for this at least.
    const REST_FACTOR: u32 = 3;
    const LEAST_REST: Duration = Duration::from_millis(20);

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
            let (answered, started) = (REQUESTS.load(SeqCst), Instant::now());
            // SAFETY: it takes no pointer, and locks the heaps that it works on.
            unsafe { libc::malloc_trim(0) };
            thread::sleep(LEAST_REST.max(started.elapsed() * REST_FACTOR));
            if REQUESTS.fetch_sub(answered, SeqCst) == answered {
                return;
            }
        }
    }
}
