//! Echo as a bare io_uring loop: multishot accept and receive, and each provided buffer sent back
//! as it is.
//!
//! There is no output queue, so a send that would block ends the process. Messages must be small.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU16, Ordering};

use bench_common::listen;
use io_uring::types::{BufRingEntry, Fd};
use io_uring::{IoUring, cqueue, opcode, squeue};

/// The kernel cycles through every buffer, so a larger pool only leaves the cache sooner.
const BUFFERS: usize = 128;
const BUFFER_SIZE: usize = 32 * 1024;
/// The extra cache line keeps the buffers' first bytes out of one cache set.
const STRIDE: usize = BUFFER_SIZE + 64;

/// A receive's `user_data` is its descriptor; a send's is `SEND | length << 16 | buffer`.
const SEND: u64 = 1 << 63;
const ACCEPT: u64 = 1 << 62;

#[repr(C, align(4096))]
struct Entries([BufRingEntry; BUFFERS]);

/// Provided buffers. Their memory is never freed.
struct Pool {
    entries: *mut BufRingEntry,
    memory: *mut u8,
    tail: u16,
}

impl Pool {
    fn register(ring: &IoUring) -> io::Result<Self> {
        // SAFETY: an entry is plain integers, for which zero is valid.
        let entries: Box<Entries> = Box::new(unsafe { std::mem::zeroed() });
        let entries = Box::leak(entries).0.as_mut_ptr();
        let memory = vec![0; BUFFERS * STRIDE].leak().as_mut_ptr();
        // SAFETY: the entries are page-aligned and live as long as the process.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(entries as u64, BUFFERS as u16, 0, 0)?
        };
        let mut pool = Self { entries, memory, tail: 0 };
        (0..BUFFERS as u16).for_each(|id| pool.provide(id));
        Ok(pool)
    }

    fn buffer(&self, id: u16) -> *const u8 {
        self.memory.wrapping_add(usize::from(id) * STRIDE)
    }

    fn provide(&mut self, id: u16) {
        // SAFETY: the index is in range, and the kernel reads this entry only once the tail has moved.
        let entry = unsafe { &mut *self.entries.add(usize::from(self.tail) % BUFFERS) };
        entry.set_addr(self.buffer(id) as u64);
        entry.set_len(BUFFER_SIZE as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned `u16` in the first entry, which the kernel only reads.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}

fn main() -> io::Result<()> {
    let mut ring = IoUring::builder()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_cqsize(16_384)
        .build(4096)?;
    let mut pool = Pool::register(&ring)?;
    let listener = listen()?;
    let (submitter, mut submissions, mut completions) = ring.split();
    let mut requests = vec![accept(listener.as_raw_fd())];
    loop {
        for request in requests.drain(..) {
            // SAFETY: a request points only into the pool, and keeps its buffer until it completes.
            while unsafe { submissions.push(&request) }.is_err() {
                submissions.sync();
                submitter.submit()?;
                submissions.sync();
            }
        }
        submissions.sync();
        completions.sync();
        match submitter.submit_and_wait(1) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => completions.sync(),
        }
        for done in &mut completions {
            complete(&done, listener.as_raw_fd(), &mut pool, &mut requests);
        }
    }
}

fn complete(done: &cqueue::Entry, listener: RawFd, pool: &mut Pool, next: &mut Vec<squeue::Entry>) {
    let (tag, result) = (done.user_data(), done.result());
    let ended = !cqueue::more(done.flags());
    if tag & SEND != 0 {
        let peer_left = result == -libc::EPIPE || result == -libc::ECONNRESET;
        assert!(peer_left || result == (tag >> 16) as i32, "short send: {result}");
        pool.provide(tag as u16);
    } else if tag == ACCEPT {
        next.extend((result >= 0).then(|| receive(result)));
        next.extend(ended.then(|| accept(listener)));
    } else if result > 0 || result == -libc::ENOBUFS {
        let fd = tag as RawFd;
        let buffer = cqueue::buffer_select(done.flags());
        next.extend(buffer.map(|id| send(fd, pool, id, result as u32)));
        next.extend(ended.then(|| receive(fd)));
    } else {
        // SAFETY: the descriptor is ours, and its receive has ended.
        unsafe { libc::close(tag as RawFd) };
    }
}

fn accept(listener: RawFd) -> squeue::Entry {
    opcode::AcceptMulti::new(Fd(listener)).build().user_data(ACCEPT)
}

fn receive(fd: RawFd) -> squeue::Entry {
    opcode::RecvMulti::new(Fd(fd), 0).build().user_data(fd as u64)
}

fn send(fd: RawFd, pool: &Pool, id: u16, length: u32) -> squeue::Entry {
    opcode::Send::new(Fd(fd), pool.buffer(id), length)
        .flags(libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT)
        .build()
        .user_data(SEND | u64::from(length) << 16 | u64::from(id))
}
