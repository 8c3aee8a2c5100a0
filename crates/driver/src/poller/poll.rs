use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use super::{Interest, Poller, Ready, Trigger};

/// `poll`, which every Unix has. A wait costs time for each descriptor, ready or not.
#[derive(Default)]
pub struct Poll {
    entries: Vec<libc::pollfd>,
    /// The token of each entry, and the way back.
    tokens: Vec<u64>,
    places: HashMap<u64, usize>,
}

impl Poll {
    /// A poller with no descriptors.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Poller for Poll {
    fn name(&self) -> &'static str {
        "poll"
    }

    fn add(
        &mut self,
        fd: BorrowedFd<'_>,
        token: u64,
        interest: Interest,
        _: Trigger,
    ) -> io::Result<()> {
        self.places.insert(token, self.entries.len());
        self.entries.push(libc::pollfd {
            fd: fd.as_raw_fd(),
            events: interest.to_poll(),
            revents: 0,
        });
        self.tokens.push(token);
        Ok(())
    }

    fn modify(
        &mut self,
        _: BorrowedFd<'_>,
        token: u64,
        interest: Interest,
        _: Trigger,
    ) -> io::Result<()> {
        let place = *self.places.get(&token).ok_or(io::ErrorKind::NotFound)?;
        self.entries[place].events = interest.to_poll();
        Ok(())
    }

    fn remove(&mut self, _: BorrowedFd<'_>, token: u64) -> io::Result<()> {
        let place = self.places.remove(&token).ok_or(io::ErrorKind::NotFound)?;
        self.entries.swap_remove(place);
        self.tokens.swap_remove(place);
        if let Some(&moved) = self.tokens.get(place) {
            self.places.insert(moved, place);
        }
        Ok(())
    }

    fn wait(
        &mut self,
        events: &mut Vec<(u64, Ready)>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        // Rounding down would spin through the last millisecond.
        let timeout_ms = timeout.map_or(-1, |timeout| {
            timeout.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(libc::c_int::MAX)
        });
        // SAFETY: the pointer and the length are those of one vector.
        let count =
            unsafe { libc::poll(self.entries.as_mut_ptr(), self.entries.len() as _, timeout_ms) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        let ready = self.entries.iter().zip(&self.tokens).filter(|(entry, _)| entry.revents != 0);
        events.extend(
            ready.take(count).map(|(entry, &token)| (token, Ready::from_poll(entry.revents))),
        );
        Ok(())
    }
}
