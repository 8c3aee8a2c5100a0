//! Settings of the process and of its threads.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fs, io};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, getrlimit, setrlimit};

pub use crate::allocator::{
    fit_heaps_to_address_space, merge_freed_memory_at_once, return_free_memory, unmap_blocks_from,
};

/// Raises the soft limit on open descriptors to the hard one.
pub fn raise_descriptor_limit() -> io::Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, and refuses more than OPEN_MAX.
    let wanted = limit.maximum.unwrap_or(10_240);
    limit.current = limit.current.map(|current| current.max(wanted));
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// Takes the sockets that systemd's socket activation passed to this process, in their order and
/// each with its `FileDescriptorName`. Without activation, and on later calls, there are none.
///
/// Call it before any other code takes those descriptors.
pub fn systemd_sockets() -> io::Result<Vec<(String, OwnedFd)>> {
    const FIRST: RawFd = 3;
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    // A child inherits the variables, and not the sockets.
    if number("LISTEN_PID") != Some(std::process::id()) || IS_TAKEN.swap(true, Relaxed) {
        return Ok(Vec::new());
    }
    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut names = names.split(':');
    let take = |fd| {
        // SAFETY: the call only reads the flags of a descriptor, or fails. What this process opened
        // for itself has FD_CLOEXEC, and nothing that it inherited has.
        if unsafe { libc::fcntl(fd, libc::F_GETFD) } != 0 {
            return Err(io::Error::other(format!(
                "LISTEN_FDS counts descriptor {fd}, which was not passed"
            )));
        }
        // SAFETY: it is open, the protocol gives it to this process, and IS_TAKEN lets it be taken once.
        let socket = unsafe { OwnedFd::from_raw_fd(fd) };
        fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
        Ok((names.next().unwrap_or_default().to_owned(), socket))
    };
    (FIRST..).take(number("LISTEN_FDS").unwrap_or(0) as usize).map(take).collect()
}

/// The cores that the first thread to be pinned could use before.
#[cfg(target_os = "linux")]
static UNPINNED: std::sync::OnceLock<rustix::thread::CpuSet> = std::sync::OnceLock::new();

/// Keeps the calling thread on one of the cores that it may use: the one with that index, counting round.
#[cfg(target_os = "linux")]
pub fn pin_thread(index: usize) -> io::Result<()> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let allowed = sched_getaffinity(None)?;
    UNPINNED.get_or_init(|| allowed);
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    let mut one = CpuSet::new();
    one.set(cores[index % cores.len()]);
    Ok(sched_setaffinity(None, &one)?)
}

/// Fails: this system cannot keep a thread on a core.
#[cfg(not(target_os = "linux"))]
pub fn pin_thread(_: usize) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this system cannot pin a thread to a core"))
}

/// Frees the calling thread of the pin that it has inherited, if a pinned thread started it.
pub fn unpin_thread() {
    #[cfg(target_os = "linux")]
    if let Some(allowed) = UNPINNED.get() {
        // If those cores have been taken away, the thread stays where it is.
        _ = rustix::thread::sched_setaffinity(None, allowed);
    }
}

/// Whether a call has failed because the process, or the whole system, has no descriptor left.
/// That passes, and says nothing about the peer or the file that was asked for.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// The error of a process that has no descriptor left, for a simulation to give.
pub fn out_of_descriptors() -> io::Error {
    io::Error::from_raw_os_error(libc::EMFILE)
}

/// How many descriptors a process has open, and how many it may.
#[derive(Clone, Copy, Debug)]
pub struct DescriptorUse {
    /// It is zero where the system does not tell.
    pub open: usize,
    /// The soft limit.
    pub limit: usize,
}

/// Counts this process's descriptors. On Linux that is quick under a low limit, and from 6.2 on.
/// Otherwise they are listed, which takes time for each.
pub fn descriptor_use() -> DescriptorUse {
    /// Up to this limit, asking about every number is quick. It needs no `/proc`, and it leaves out
    /// descriptors above the limit, which take no room.
    const MOST_PROBED: usize = 1024;
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    let limit = limit.unwrap_or(usize::MAX);
    // On macOS, `poll` reports an open device as a number that is not in use.
    let can_probe = cfg!(target_os = "linux") && limit <= MOST_PROBED;
    let open = if can_probe { probe_descriptors(limit) } else { list_descriptors() };
    match open {
        Ok(open) => DescriptorUse { open, limit },
        Err(error) if is_out_of_descriptors(&error) => DescriptorUse { open: limit, limit },
        Err(_) => DescriptorUse { open: 0, limit },
    }
}

/// How many of the numbers below `limit` are in use.
fn probe_descriptors(limit: usize) -> io::Result<usize> {
    let probe = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut probes: Vec<_> = (0..limit as RawFd).map(probe).collect();
    // SAFETY: the pointer and the length are those of `probes`. Polling changes no descriptor.
    if unsafe { libc::poll(probes.as_mut_ptr(), probes.len() as libc::nfds_t, 0) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(probes.iter().filter(|probe| probe.revents & libc::POLLNVAL == 0).count())
}

fn list_descriptors() -> io::Result<usize> {
    let is_linux = cfg!(target_os = "linux");
    let folder = if is_linux { "/proc/self/fd" } else { "/dev/fd" };
    match fs::metadata(folder)?.len() {
        // Newer kernels give the count as the folder's size.
        count @ 1.. if is_linux => Ok(count as usize),
        // The listing holds the descriptor by which it is read.
        _ => Ok(fs::read_dir(folder)?.count().saturating_sub(1)),
    }
}
