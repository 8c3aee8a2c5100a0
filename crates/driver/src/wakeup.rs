//! What ends a wait besides I/O: another thread, and a deadline.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Wake;
use std::time::{Duration, Instant};

use crate::Wait;

/// A descriptor that any thread can make readable.
pub(crate) struct Bell {
    reader: OwnedFd,
    /// An eventfd is its own writer.
    writer: Option<OwnedFd>,
}

impl Bell {
    #[cfg(target_os = "linux")]
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        use rustix::event::{EventfdFlags, eventfd};
        let reader = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Self { reader, writer: None }))
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        let (reader, writer) = std::os::unix::net::UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Arc::new(Self { reader: reader.into(), writer: Some(writer.into()) }))
    }

    pub(crate) fn silence(&self) {
        // It can fail only by being silent already.
        _ = rustix::io::read(&self.reader, &mut [0; 64]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // It can fail only by being full, and then it is ringing.
        _ = rustix::io::write(self.writer.as_ref().unwrap_or(&self.reader), &1u64.to_ne_bytes());
    }
}

/// Turns a deadline into a timeout for the wait.
///
/// On Linux it sets a timerfd instead. That has no timer slack, and saves the kernel from starting
/// and cancelling a timer in every wait.
pub(crate) struct Alarm {
    timer: Option<OwnedFd>,
    set_for: Option<Instant>,
}

impl Alarm {
    pub(crate) fn new() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let timer = {
            use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
            let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
            Some(timerfd_create(TimerfdClockId::Monotonic, flags)?)
        };
        #[cfg(not(target_os = "linux"))]
        let timer = None;
        Ok(Self { timer, set_for: None })
    }

    /// The descriptor that the wait must include.
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.timer.as_ref().map(AsFd::as_fd)
    }

    #[inline]
    pub(crate) fn timeout(&mut self, wait: Wait) -> io::Result<Option<Duration>> {
        match wait {
            Wait::Now => Ok(Some(Duration::ZERO)),
            Wait::Forever => Ok(None),
            // An early ring costs one turn; setting the timer again would cost every turn.
            Wait::Until(deadline) if self.set_for.is_some_and(|set| set <= deadline) => Ok(None),
            Wait::Until(deadline) => self.set(deadline),
        }
    }

    fn set(&mut self, deadline: Instant) -> io::Result<Option<Duration>> {
        const DAY: Duration = Duration::from_secs(24 * 3600);
        let now = Instant::now();
        let left = deadline.saturating_duration_since(now).min(DAY);
        #[cfg(target_os = "linux")]
        if let Some(timer) = self.timer.as_ref().filter(|_| !left.is_zero()) {
            use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};
            let it_value = Timespec::try_from(left).map_err(io::Error::other)?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(timer, TimerfdTimerFlags::empty(), &once)?;
            self.set_for = Some(now + left);
            return Ok(None);
        }
        Ok(Some(left))
    }

    /// Call when the descriptor is readable.
    pub(crate) fn silence(&mut self) {
        self.set_for = None;
        if let Some(timer) = &self.timer {
            _ = rustix::io::read(timer, &mut [0; 8]);
        }
    }
}
