//! Descriptors that a loop watches rather than reads for a connection: channels, signals and UDP.

mod channel;
mod signals;
mod udp;
mod udp_socket;

use std::any::Any;
use std::collections::BTreeMap;
use std::io;

use spheromak_driver::{Interest, Ready, Trigger, Watch};

pub use channel::{Channel, ChannelId};
pub use signals::signal;
pub use udp::{Datagram, DatagramHandler, UdpId};
pub(crate) use udp_socket::Opened;
pub use udp_socket::Udp;

use crate::Reactor;

/// Whoever is told that a descriptor is ready.
trait Watcher {
    /// It gives itself back, unless it has ended.
    fn ready(
        self: Box<Self>,
        reactor: &mut Reactor,
        state: &mut dyn Any,
        id: u64,
        ready: Ready,
    ) -> Option<Box<dyn Watcher>>;
}

#[derive(Default)]
pub(crate) struct Watches {
    entries: BTreeMap<u64, Entry>,
}

struct Entry {
    watch: Watch,
    /// Out while it runs.
    watcher: Option<Box<dyn Watcher>>,
    /// What a UDP socket has to send.
    sender: Option<udp::Sender>,
}

impl Reactor {
    fn add_watch(
        &mut self,
        watch: Watch,
        watcher: Box<dyn Watcher>,
        sender: Option<udp::Sender>,
    ) -> io::Result<u64> {
        if !self.driver.supports(watch.trigger) {
            let mode = match watch.trigger {
                Trigger::Level => "level",
                Trigger::Edge => "edge",
                Trigger::OneShot => "one-shot",
            };
            let text = format!("the {} back end has no {mode} triggering", self.backend());
            return Err(io::Error::new(io::ErrorKind::Unsupported, text));
        }
        self.last_source += 1;
        let id = self.last_source;
        self.driver.watch(id, watch.clone())?;
        self.watches.entries.insert(id, Entry { watch, watcher: Some(watcher), sender });
        Ok(id)
    }

    /// Empty once the watch has ended.
    fn interest(&self, id: u64) -> Interest {
        self.watches.entries.get(&id).map_or(Interest::empty(), |entry| entry.watch.interest)
    }

    /// Returns whether there is such a watch.
    fn change_watch(&mut self, id: u64, interest: Interest) -> io::Result<bool> {
        let Some(Entry { watch, .. }) = self.watches.entries.get_mut(&id) else {
            return Ok(false);
        };
        if watch.interest != interest || watch.trigger != Trigger::Level {
            self.driver.watch(id, Watch { interest, ..watch.clone() })?;
            watch.interest = interest;
        }
        Ok(true)
    }

    /// Returns whether there was such a watch.
    fn remove_watch(&mut self, id: u64) -> bool {
        let Some(entry) = self.watches.entries.remove(&id) else {
            return false;
        };
        self.driver.remove(id);
        self.guard("dropping a channel", move |_| drop(entry));
        true
    }

    pub(crate) fn ready(&mut self, state: &mut dyn Any, id: u64, ready: Ready) {
        let Some(watcher) =
            self.watches.entries.get_mut(&id).and_then(|entry| entry.watcher.take())
        else {
            return;
        };
        let run = |reactor: &mut Self| {
            let watcher = watcher.ready(reactor, state, id, ready)?;
            reactor.watches.entries.get_mut(&id)?.watcher = Some(watcher);
            Some(())
        };
        if self.guard("a channel's callback", run).flatten().is_none() {
            self.remove_watch(id);
        }
    }

    pub(crate) fn close_watches(&mut self) {
        while let Some((&id, _)) = self.watches.entries.first_key_value() {
            self.remove_watch(id);
        }
    }
}
