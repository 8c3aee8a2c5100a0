//! The two queues of an io_uring, and a count of the requests that the kernel holds.

use std::collections::VecDeque;
use std::io;

use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue, types};

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    Receive,
    Send,
    /// Waits for a connect, or for room to send.
    Writable,
    /// Waits for the peer's FIN or for an error.
    HangUp,
    Accept,
    Poll,
    Bell,
    Alarm,
    Cancel,
}

impl Op {
    const ALL: [Self; 9] = [
        Self::Receive,
        Self::Send,
        Self::Writable,
        Self::HangUp,
        Self::Accept,
        Self::Poll,
        Self::Bell,
        Self::Alarm,
        Self::Cancel,
    ];

    fn tag(self, key: u64) -> u64 {
        key << 4 | self as u64
    }
}

pub(super) struct Completion {
    pub(super) op: Op,
    pub(super) key: u64,
    pub(super) result: i32,
    pub(super) flags: u32,
}

impl Completion {
    /// Without `F_MORE` a request has ended, even with a positive result.
    pub(super) fn is_last(&self) -> bool {
        !cqueue::more(self.flags)
    }

    pub(super) fn error(&self) -> io::Error {
        io::Error::from_raw_os_error(-self.result)
    }
}

pub(super) struct Ring {
    ring: IoUring,
    /// Requests that found the submission queue full. None is ever dropped, and order is kept.
    overflow: VecDeque<squeue::Entry>,
    outstanding: usize,
}

impl Ring {
    pub(super) fn new(entries: u32) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(entries * 4)
            .build(entries)?;
        Ok(Self { ring, overflow: VecDeque::new(), outstanding: 0 })
    }

    pub(super) fn submitter(&self) -> io_uring::Submitter<'_> {
        self.ring.submitter()
    }

    /// Queues a request for the next [`enter`](Self::enter).
    ///
    /// # Safety
    /// Its descriptor must stay open, and its memory valid, until its last completion.
    #[inline]
    pub(super) unsafe fn push(&mut self, op: Op, key: u64, entry: squeue::Entry) {
        let entry = entry.user_data(op.tag(key));
        self.outstanding += 1;
        // SAFETY: the caller's promise.
        if !self.overflow.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.overflow.push_back(entry);
        }
    }

    /// Asks for a request to end. Its own last completion still comes.
    pub(super) fn cancel(&mut self, op: Op, key: u64) {
        // SAFETY: a cancel names no descriptor and no memory.
        unsafe { self.push(Op::Cancel, 0, opcode::AsyncCancel::new(op.tag(key)).build()) }
    }

    pub(super) fn cancel_all(&mut self) {
        let cancel = opcode::AsyncCancel2::new(types::CancelBuilder::any());
        // SAFETY: a cancel names no descriptor and no memory.
        unsafe { self.push(Op::Cancel, 0, cancel.build()) }
    }

    /// The size of the submission queue, which is a quarter of the completion queue's.
    pub(super) fn entries(&self) -> u32 {
        self.ring.params().sq_entries()
    }

    pub(super) fn outstanding(&self) -> usize {
        self.outstanding
    }

    /// How many wait to be popped.
    pub(super) fn completions(&mut self) -> usize {
        self.ring.completion().len()
    }

    /// Submits what is queued and collects completions, sleeping for one if `sleep`.
    pub(super) fn enter(&mut self, sleep: bool) -> io::Result<()> {
        while !self.overflow.is_empty() {
            let submitted = self.syscall(0, EnterFlags::empty())?;
            let mut queue = self.ring.submission();
            while let Some(entry) = self.overflow.front()
                // SAFETY: promised by the caller of `push`.
                && unsafe { queue.push(entry) }.is_ok()
            {
                self.overflow.pop_front();
            }
            if submitted == 0 {
                break;
            }
        }
        self.overflow.shrink_to(1024);
        // Under DEFER_TASKRUN nothing completes without GETEVENTS.
        self.syscall(u32::from(sleep && self.overflow.is_empty()), EnterFlags::GETEVENTS).map(drop)
    }

    /// Collects completions that found the queue full, and returns whether there were any. It submits
    /// nothing, and a multishot request ends when it overflows, so repeating this comes to an end.
    pub(super) fn fetch_overflow(&mut self) -> bool {
        if !self.ring.submission().cq_overflow() {
            return false;
        }
        let flags = EnterFlags::GETEVENTS.bits();
        // SAFETY: no argument is passed, and no request is submitted.
        _ = unsafe { self.submitter().enter::<libc::sigset_t>(0, 0, flags, None) };
        self.completions() > 0
    }

    fn syscall(&mut self, wanted: u32, flags: EnterFlags) -> io::Result<usize> {
        let queued = self.ring.submission().len() as u32;
        // SAFETY: no argument is passed, and each queued request was vouched for in `push`.
        match unsafe {
            self.submitter().enter::<libc::sigset_t>(queued, wanted, flags.bits(), None)
        } {
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EINTR | libc::EBUSY | libc::EAGAIN)
                ) =>
            {
                Ok(0)
            }
            result => result,
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Completion> {
        let entry = self.ring.completion().next()?;
        let tag = entry.user_data();
        let op = Op::ALL[(tag & 15) as usize];
        let completion =
            Completion { op, key: tag >> 4, result: entry.result(), flags: entry.flags() };
        self.outstanding -= usize::from(completion.is_last());
        Some(completion)
    }
}
