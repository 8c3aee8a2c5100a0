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

/// From now on, has the allocator give each block of `least_bytes` or more back to the system as soon
/// as it is freed. `usize::MAX` undoes that.
///
/// By default glibc learns to keep blocks of up to 32 MiB in its heaps. That is faster, but buffers
/// that grow and are freed then leave holes as large as all that is in use.
pub fn unmap_blocks_from(least_bytes: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let least_bytes = least_bytes.min(32 << 20) as libc::c_int;
        // SAFETY: the calls take no pointer, and only set numbers that later allocations read. The first
        // stops glibc from adjusting the second, which it would keep at twice the first.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, least_bytes);
            libc::mallopt(libc::M_TRIM_THRESHOLD, (2 * least_bytes).max(8 << 20));
        }
    }
    _ = least_bytes;
}

/// Keeps glibc's heaps from using up a limited address space. Without a limit it does nothing, and
/// neither if `MALLOC_ARENA_MAX` or `GLIBC_TUNABLES` sets the number of heaps.
///
/// glibc reserves 64 MiB for the heap of each thread, even of one that sleeps. After this call, new
/// threads share heaps once those reservations come to an eighth of the limit. It never allows more
/// heaps than glibc does by default.
pub fn fit_heaps_to_address_space() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if let Some(limit_bytes) = rustix::process::getrlimit(rustix::process::Resource::As).current
        && std::env::var_os("MALLOC_ARENA_MAX").is_none()
        && !glibc::sets_heap_count(&std::env::var("GLIBC_TUNABLES").unwrap_or_default())
    {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let heaps = glibc::heap_count(limit_bytes, cores as u64);
        // SAFETY: it takes no pointer, and only sets a number that is read when a thread needs a heap.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, heaps as libc::c_int) };
    }
}

/// Has glibc's allocator merge each small block with its free neighbours when it is freed.
///
/// By default it leaves that to the next large allocation of the thread that made the blocks. After
/// millions have been freed, on whichever thread, that one allocation takes most of a second. So
/// call this in a program that frees large collections while its loops run.
///
/// Call it before starting any thread. glibc merges the waiting blocks of the main heap only, so
/// those in the heaps of other threads could be lost to the program.
pub fn merge_freed_memory_at_once() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer. It locks the main heap, merges the small blocks that wait there, and
    // turns off the lists of such blocks for all heaps. What is on another heap's list at worst leaks.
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

    /// Whether a value of `GLIBC_TUNABLES` limits the number of heaps.
    pub(super) fn sets_heap_count(tunables: &str) -> bool {
        tunables.split(':').any(|tunable| tunable.starts_with("glibc.malloc.arena_max="))
    }

    /// How many heaps fit in an eighth of the address space, up to glibc's default of eight a core.
    pub(super) fn heap_count(address_space_bytes: u64, cores: u64) -> u64 {
        (address_space_bytes / 8 / (64 << 20)).clamp(1, 8 * cores)
    }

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

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::glibc::{heap_count, sets_heap_count};

    #[test]
    fn heaps_fit_the_address_space_and_never_outnumber_the_default() {
        assert_eq!(heap_count(100 << 20, 2), 1);
        assert_eq!(heap_count(1 << 30, 2), 2);
        assert_eq!(heap_count(1 << 40, 2), 16);
    }

    #[test]
    fn a_heap_count_is_found_among_other_tunables() {
        assert!(sets_heap_count("glibc.malloc.mxfast=0:glibc.malloc.arena_max=4"));
        assert!(!sets_heap_count("glibc.malloc.arena_test=4"));
        assert!(!sets_heap_count(""));
    }
}
