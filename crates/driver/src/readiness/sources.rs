//! Listeners and watched descriptors.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::{Readiness, SOURCE, register};
use crate::{Event, Interest, Ready, Stream, Trigger, Watch, socket};

const ACCEPTS_PER_TURN: u32 = 64;

pub(super) struct Source {
    kind: Kind,
    registered: Interest,
}

enum Kind {
    Listener { socket: OwnedFd, is_unix: bool, accepted: u32 },
    Watch(Watch),
}

impl Readiness {
    pub(super) fn add_listener(&mut self, id: u64, listener: Stream) -> io::Result<()> {
        let (socket, is_unix) = listener.into_parts();
        let kind = Kind::Listener { socket, is_unix, accepted: 0 };
        self.set_source(id, kind, Interest::READ)
    }

    /// A listener's socket, and whether that is a Unix socket.
    pub(super) fn listener(&self, id: u64) -> Option<(&OwnedFd, bool)> {
        match self.sources.get(&id)? {
            Source { kind: Kind::Listener { socket, is_unix, .. }, .. } => Some((socket, *is_unix)),
            _ => None,
        }
    }

    pub(super) fn set_watch(&mut self, id: u64, watch: Watch) -> io::Result<()> {
        let interest = watch.interest;
        self.set_source(id, Kind::Watch(watch), interest)
    }

    fn set_source(&mut self, id: u64, kind: Kind, interest: Interest) -> io::Result<()> {
        let registered = self.sources.get(&id).map_or(Interest::empty(), |old| old.registered);
        self.sources.insert(id, Source { kind, registered });
        self.register_source(id, interest).inspect_err(|_| {
            if registered.is_empty() {
                self.sources.remove(&id);
            }
        })
    }

    pub(super) fn register_source(&mut self, id: u64, wanted: Interest) -> io::Result<()> {
        let Some(Source { kind, registered }) = self.sources.get_mut(&id) else {
            return Ok(());
        };
        let (fd, trigger) = match &*kind {
            Kind::Listener { socket, .. } => (socket.as_fd(), Trigger::Level),
            Kind::Watch(Watch { source, trigger: Trigger::Edge, .. }) => {
                (source.as_fd(), Trigger::Edge)
            }
            Kind::Watch(Watch { source, .. }) => (source.as_fd(), Trigger::Level),
        };
        register(&mut *self.poller, fd, SOURCE + id, registered, wanted, trigger)
    }

    pub(super) fn source_ready(&mut self, id: u64, ready: Ready) -> Option<Event> {
        let source = self.sources.get_mut(&id)?;
        let ready = Some(ready.within(source.registered)).filter(|ready| !ready.is_empty())?;
        let (socket, is_unix, accepted) = match &mut source.kind {
            Kind::Listener { socket, is_unix, accepted } => (socket, *is_unix, accepted),
            Kind::Watch(watch) => {
                if watch.trigger == Trigger::OneShot {
                    _ = self.register_source(id, Interest::empty());
                }
                return Some(Event::Ready(id, ready));
            }
        };
        let client = match socket::accept(socket) {
            Ok(client) => Some(Stream::from_parts(client, is_unix)),
            Err(error) if socket::concerns_one_client(&error) => None,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            Err(error) => {
                _ = self.register_source(id, Interest::empty());
                return Some(Event::Accepted(id, Err(error)));
            }
        };
        *accepted = (*accepted + 1) % ACCEPTS_PER_TURN;
        if *accepted != 0 {
            self.repeat(ready);
        }
        client.map(|client| Event::Accepted(id, Ok(client)))
    }
}
