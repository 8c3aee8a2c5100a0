//! Between a node's topics and its connection to the server.
//!
//! Every loop gets each publication, so the bridge's loop passes on what it gets, unless that came
//! from another node. The node is subscribed to the channels of the topics that have a subscriber.

use std::any::Any;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::{io, mem};

use bytes::Bytes;

use super::Backplane;
use crate::group::{Group, lock};
use crate::resp::{Protocol, Writer};
use crate::topics::Publications;
use crate::{CloseReason, ConnId, Connection, Reactor, SendError};

/// A node's messages start with this and its id, since the server sends them back to it too.
const MARK: &[u8] = b"\0sphero\x01";
const STAMP_BYTES: usize = MARK.len() + 8;

pub(crate) struct Bridge {
    stamp: Vec<u8>,
    prefix: Vec<u8>,
    backlog_bytes: usize,
    /// Once the server has accepted the login.
    connection: Option<ConnId>,
    /// The topics that it has subscribed to on that connection.
    subscribed: BTreeSet<Bytes>,
}

/// How any loop tells the bridge's that a topic has its first subscriber, or has lost its last.
pub(crate) struct Changes {
    loop_index: usize,
    topics: Mutex<Vec<Bytes>>,
}

impl Group {
    pub(crate) fn note_audience(&self, topic: &[u8]) {
        let Some(changes) = self.audience_changes.get() else {
            return;
        };
        let mut topics = lock(&changes.topics);
        topics.push(Bytes::copy_from_slice(topic));
        if topics.len() == 1 {
            let look = |reactor: &mut Reactor, _: &mut dyn Any| {
                reactor.export(&Publications::default());
            };
            // A loop that has stopped has no connection to keep up to date.
            _ = self.ports[changes.loop_index].post(look, usize::MAX);
        }
    }
}

impl Bridge {
    fn follow(&mut self, changed: Vec<Bytes>, group: &Group, out: &mut Vec<u8>) {
        for topic in changed {
            let command: &[u8] = match lock(&group.audience).contains_key(&topic) {
                true if self.subscribed.insert(topic.clone()) => b"SUBSCRIBE",
                false if self.subscribed.remove(&topic) => b"UNSUBSCRIBE",
                _ => continue,
            };
            let channel = [&self.prefix[..], &topic].concat();
            Writer::new(out, Protocol::Resp3).command(&[command, &channel]);
        }
    }

    fn publish(&self, publications: &Publications, out: &mut Vec<u8>) {
        let (mut channel, mut body) = (self.prefix.clone(), self.stamp.clone());
        for message in publications.outbound_messages() {
            channel.splice(self.prefix.len().., message.topic.unwrap_or_default().iter().copied());
            body.truncate(STAMP_BYTES);
            body.extend_from_slice(message.payload);
            Writer::new(out, Protocol::Resp3).command(&[&b"PUBLISH"[..], &channel, &body]);
        }
    }
}

impl Reactor {
    /// Like [`publish`](Self::publish), but not to other nodes: say to tell this node's clients of an outage.
    pub fn publish_locally(
        &mut self,
        topic: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), SendError> {
        self.publish_or_keep(true, topic.as_ref(), payload.as_ref())
    }

    pub(super) fn add_bridge(&mut self, backplane: &Backplane) -> io::Result<()> {
        let changes = Changes { loop_index: self.loop_index(), topics: Mutex::default() };
        let taken = |_| io::Error::other("a server has one backplane at most");
        self.group.audience_changes.set(changes).map_err(taken)?;
        // The hasher's keys come from the system, so no two nodes draw the same.
        let node = RandomState::new().hash_one(()).to_be_bytes();
        self.topics.bridge = Some(Box::new(Bridge {
            stamp: [MARK, &node].concat(),
            prefix: backplane.prefix.clone(),
            backlog_bytes: backplane.backlog_bytes,
            connection: None,
            subscribed: BTreeSet::new(),
        }));
        Ok(())
    }

    /// Sends the server the changes in subscriptions, and then `publications`.
    #[inline]
    pub(crate) fn export(&mut self, publications: &Publications) {
        if let Some(mut bridge) = self.topics.bridge.take() {
            self.export_by(&mut bridge, publications);
            self.topics.bridge = Some(bridge);
        }
    }

    fn export_by(&mut self, bridge: &mut Bridge, publications: &Publications) {
        let group = self.group.clone();
        let changes = group.audience_changes.get();
        let changed = changes.map(|changes| mem::take(&mut *lock(&changes.topics)));
        let Some(slot) = bridge.connection.and_then(|id| self.find(id)) else {
            return;
        };
        if self.connections[slot].queued() > bridge.backlog_bytes {
            return self.kill(slot, CloseReason::Overflow);
        }
        self.take_foreign(slot, |output| {
            bridge.follow(changed.unwrap_or_default(), &group, output.buffer());
            bridge.publish(publications, output.buffer());
        });
    }
}

impl Connection<'_> {
    /// Makes this the bridge's connection, and subscribes it to every topic in use.
    pub(super) fn carry_topics(&mut self) {
        let Some(mut bridge) = self.topics.bridge.take() else {
            return;
        };
        (bridge.connection, bridge.subscribed) = (Some(self.id()), BTreeSet::new());
        let group = self.group.clone();
        let mut topics: Vec<_> = lock(&group.audience).keys().cloned().collect();
        topics.sort();
        self.write_with(|out| bridge.follow(topics, &group, out));
        self.topics.bridge = Some(bridge);
    }

    /// Publishes on this node what another has, or any other client of the server.
    pub(super) fn import(&mut self, channel: &[u8], body: &[u8]) {
        let Some(bridge) = &self.topics.bridge else {
            return;
        };
        let payload = match body.split_at_checked(STAMP_BYTES) {
            Some((stamp, _)) if stamp == bridge.stamp => return,
            Some((stamp, payload)) if stamp.starts_with(MARK) => payload,
            _ => body,
        };
        if let Some(topic) = channel.strip_prefix(&bridge.prefix[..]) {
            self.publish_or_keep(true, topic, payload);
        }
    }
}
