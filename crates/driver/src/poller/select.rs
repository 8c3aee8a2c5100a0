use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use rustix::event::{
    FdSetElement, FdSetIter, Timespec, fd_set_insert, fd_set_num_elements, select,
};

use super::{Interest, Poller, Ready, Trigger, merge};

/// `select`, with sets that grow past `FD_SETSIZE`, so a descriptor may have any number.
///
/// It reports an error or a hang-up only as readiness to read or write.
#[derive(Default)]
pub struct Select {
    watched: BTreeMap<RawFd, (u64, Interest)>,
    /// Kept for their allocations.
    readable: Vec<FdSetElement>,
    writable: Vec<FdSetElement>,
}

impl Select {
    /// A poller with no descriptors.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Poller for Select {
    fn name(&self) -> &'static str {
        "select"
    }

    fn add(
        &mut self,
        fd: BorrowedFd<'_>,
        token: u64,
        interest: Interest,
        _: Trigger,
    ) -> io::Result<()> {
        let Entry::Vacant(place) = self.watched.entry(fd.as_raw_fd()) else {
            return Err(rustix::io::Errno::EXIST.into());
        };
        place.insert((token, interest));
        Ok(())
    }

    fn remove(&mut self, fd: BorrowedFd<'_>, _: u64) -> io::Result<()> {
        self.watched.remove(&fd.as_raw_fd());
        Ok(())
    }

    fn wait(
        &mut self,
        events: &mut Vec<(u64, Ready)>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let Self { watched, readable, writable } = self;
        let bound = watched.last_key_value().map_or(0, |(fd, _)| fd + 1);
        for (set, wanted) in [(&mut *readable, Interest::READ), (&mut *writable, Interest::WRITE)] {
            set.clear();
            set.resize(fd_set_num_elements(watched.len(), bound), FdSetElement::default());
            for (&fd, _) in watched.iter().filter(|(_, (_, interest))| interest.contains(wanted)) {
                fd_set_insert(set, fd);
            }
        }
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // SAFETY: a descriptor is open until it is removed. If a caller breaks that rule, the call
        // fails or reports on another file, which it neither reads nor changes.
        unsafe { select(bound, Some(readable), Some(writable), None, timeout.as_ref()) }?;
        for (set, ready) in [(writable, Ready::WRITE), (readable, Ready::READ)] {
            events.extend(FdSetIter::new(set).map(|fd| (watched[&fd].0, ready)));
        }
        merge(events);
        Ok(())
    }
}
