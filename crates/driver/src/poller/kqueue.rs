use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::kqueue::{Event, EventFilter, EventFlags, kevent, kqueue};
use rustix::io::Errno;

use super::{EVENTS_PER_WAIT, Interest, Poller, Ready, Trigger, merge};

/// kqueue, on macOS. It reports the end of input only as readiness to read.
pub struct Kqueue {
    queue: OwnedFd,
    events: Vec<Event>,
}

impl Kqueue {
    /// A poller with no descriptors.
    pub fn new() -> io::Result<Self> {
        Ok(Self { queue: kqueue()?, events: Vec::with_capacity(EVENTS_PER_WAIT) })
    }
}

impl Poller for Kqueue {
    fn name(&self) -> &'static str {
        "kqueue"
    }

    fn supports_edge(&self) -> bool {
        true
    }

    fn add(
        &mut self,
        fd: BorrowedFd<'_>,
        token: u64,
        interest: Interest,
        trigger: Trigger,
    ) -> io::Result<()> {
        let (fd, token) = (fd.as_raw_fd(), std::ptr::without_provenance_mut(token as usize));
        let add = if trigger == Trigger::Edge {
            EventFlags::ADD | EventFlags::CLEAR
        } else {
            EventFlags::ADD
        };
        for (filter, wanted) in
            [(EventFilter::Read(fd), Interest::READ), (EventFilter::Write(fd), Interest::WRITE)]
        {
            let flags = if interest.contains(wanted) { add } else { EventFlags::DELETE };
            let no_events: &mut [Event] = &mut [];
            // SAFETY: the descriptor is open, and the kernel drops its filters when it closes.
            match unsafe {
                kevent(&self.queue, &[Event::new(filter, flags, token)], no_events, None)
            } {
                // A filter that was not there; a pipe whose other end is gone, which is still reported.
                Ok(_) | Err(Errno::NOENT | Errno::PIPE) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn remove(&mut self, fd: BorrowedFd<'_>, token: u64) -> io::Result<()> {
        self.add(fd, token, Interest::empty(), Trigger::Level)
    }

    fn wait(
        &mut self,
        events: &mut Vec<(u64, Ready)>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        // SAFETY: no change is submitted, and the events' descriptors are not used.
        unsafe { kevent(&self.queue, &[], spare_capacity(&mut self.events), timeout) }?;
        events.extend(self.events.drain(..).map(|event| {
            // EOF on the read filter may be a half-close; on the write filter the other end is gone.
            let ready = match event.filter() {
                EventFilter::Read(_) => Ready::READ,
                _ if event.flags().contains(EventFlags::EOF) => Ready::WRITE | Ready::HANG_UP,
                _ => Ready::WRITE,
            };
            (event.udata().addr() as u64, ready)
        }));
        merge(events);
        Ok(())
    }
}
