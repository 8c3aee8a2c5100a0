use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use super::{EVENTS_PER_WAIT, Interest, Poller, Ready, Trigger};

/// epoll, on Linux.
pub struct Epoll {
    epoll: OwnedFd,
    events: Vec<epoll::Event>,
    /// epoll refuses regular files and /dev/null, which standard input often is. They never block.
    always_ready: Vec<(u64, Interest, Trigger)>,
}

impl Epoll {
    /// A poller with no descriptors.
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        Ok(Self { epoll, events: Vec::with_capacity(EVENTS_PER_WAIT), always_ready: Vec::new() })
    }

    fn or_always_ready(
        &mut self,
        result: rustix::io::Result<()>,
        token: u64,
        wanted: Option<(Interest, Trigger)>,
    ) -> io::Result<()> {
        if result != Err(Errno::PERM) {
            return Ok(result?);
        }
        self.always_ready.retain(|entry| entry.0 != token);
        self.always_ready.extend(wanted.map(|(interest, trigger)| (token, interest, trigger)));
        Ok(())
    }
}

fn flags(interest: Interest, trigger: Trigger) -> EventFlags {
    let mut flags = EventFlags::from_bits_retain(interest.to_poll() as u32);
    flags.set(EventFlags::ET, trigger == Trigger::Edge);
    flags
}

impl Poller for Epoll {
    fn name(&self) -> &'static str {
        "epoll"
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
        let result =
            epoll::add(&self.epoll, fd, EventData::new_u64(token), flags(interest, trigger));
        self.or_always_ready(result, token, Some((interest, trigger)))
    }

    fn modify(
        &mut self,
        fd: BorrowedFd<'_>,
        token: u64,
        interest: Interest,
        trigger: Trigger,
    ) -> io::Result<()> {
        let result =
            epoll::modify(&self.epoll, fd, EventData::new_u64(token), flags(interest, trigger));
        self.or_always_ready(result, token, Some((interest, trigger)))
    }

    fn remove(&mut self, fd: BorrowedFd<'_>, token: u64) -> io::Result<()> {
        self.or_always_ready(epoll::delete(&self.epoll, fd), token, None)
    }

    fn wait(
        &mut self,
        events: &mut Vec<(u64, Ready)>,
        mut timeout: Option<Duration>,
    ) -> io::Result<()> {
        self.always_ready.retain(|&(token, interest, trigger)| {
            events.push((token, Ready::from_poll(interest.to_poll())));
            timeout = Some(Duration::ZERO);
            trigger == Trigger::Level
        });
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        epoll::wait(&self.epoll, spare_capacity(&mut self.events), timeout.as_ref())?;
        events.extend(self.events.drain(..).map(|epoll::Event { flags, data, .. }| {
            (data.u64(), Ready::from_poll(flags.bits() as i16))
        }));
        Ok(())
    }
}
