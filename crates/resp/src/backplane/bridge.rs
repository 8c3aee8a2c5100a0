//! Between a node's topics and its connection to the server.
//!
//! The bridge observes the node's topics. It passes on what the node publishes, and keeps the node
//! subscribed to the channels of the topics that have a subscriber.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use spheromak_core::codec::Message;
use spheromak_core::{Bytes, CloseReason, ConnId, Connection, Reactor, TopicObserver};

use super::stamp::Stamper;
use super::{Backplane, lock};
use crate::resp::{Protocol, Writer};

/// One clone is the topic observer, and the handlers of the connections to the server use another.
#[derive(Clone)]
pub(super) struct Bridge {
    stamper: Stamper,
    prefix: Vec<u8>,
    backlog_bytes: usize,
    /// All clones run on one loop. The lock is there because handlers must be `Send`.
    uplink: Arc<Mutex<Uplink>>,
}

/// The latest connection on which the server accepted the login. It may have closed since.
#[derive(Default)]
struct Uplink {
    connection: Option<ConnId>,
    /// The topics whose channels that connection has subscribed to.
    subscribed: BTreeSet<Bytes>,
}

impl Bridge {
    pub(super) fn new(backplane: &Backplane) -> Self {
        Self {
            stamper: Stamper::new(),
            prefix: backplane.prefix.clone(),
            backlog_bytes: backplane.backlog_bytes,
            uplink: Arc::default(),
        }
    }

    /// Makes this the bridge's connection, and subscribes it to every topic in use.
    pub(super) fn use_connection(&self, connection: &mut Connection<'_>) {
        *lock(&self.uplink) =
            Uplink { connection: Some(connection.id()), subscribed: BTreeSet::new() };
        let topics = connection.topics();
        self.update_subscriptions(connection, &topics);
    }

    /// Publishes on this node what another node has published, or any other client of the server.
    pub(super) fn import(&self, connection: &mut Connection<'_>, channel: &[u8], body: &[u8]) {
        if let Some((kind, payload)) = self.stamper.read(body)
            && let Some(topic) = channel.strip_prefix(&self.prefix[..])
        {
            connection.publish_imported_as(topic, kind, payload);
        }
    }

    /// The connection to write to, unless there is an outage. A connection whose backlog is over
    /// the limit is aborted here, which begins one.
    fn writable_connection<'a>(&self, reactor: &'a mut Reactor) -> Option<Connection<'a>> {
        let id = lock(&self.uplink).connection?;
        let mut connection = reactor.connection(id)?;
        if connection.queued_bytes() > self.backlog_bytes {
            connection.abort_with(CloseReason::Overflow);
            return None;
        }
        Some(connection)
    }

    /// Subscribes to the channel of each of these topics that has a subscriber now, and
    /// unsubscribes from the others, unless that is done already.
    fn update_subscriptions(&self, connection: &mut Connection<'_>, topics: &[Bytes]) {
        let subscribed = &mut lock(&self.uplink).subscribed;
        for topic in topics {
            let is_wanted = connection.subscribers(topic) > 0;
            let command: &[u8] = if is_wanted && subscribed.insert(topic.clone()) {
                b"SUBSCRIBE"
            } else if !is_wanted && subscribed.remove(topic) {
                b"UNSUBSCRIBE"
            } else {
                continue;
            };
            let channel = [&self.prefix[..], topic].concat();
            connection.write_with(|out| {
                Writer::new(out, Protocol::Resp3).command(&[command, &channel]);
            });
        }
    }
}

impl TopicObserver for Bridge {
    fn on_audience(&mut self, reactor: &mut Reactor, topics: &[Bytes]) {
        if let Some(mut connection) = self.writable_connection(reactor) {
            self.update_subscriptions(&mut connection, topics);
        }
    }

    fn on_published(
        &mut self,
        reactor: &mut Reactor,
        messages: &mut dyn Iterator<Item = Message<'_>>,
    ) {
        let Some(mut connection) = self.writable_connection(reactor) else {
            return;
        };
        let (mut channel, mut body) = (self.prefix.clone(), Vec::new());
        connection.write_with(|out| {
            for message in messages {
                channel.truncate(self.prefix.len());
                channel.extend_from_slice(message.topic.unwrap_or_default());
                body.clear();
                self.stamper.write(message.kind, &mut body);
                body.extend_from_slice(message.payload);
                Writer::new(out, Protocol::Resp3).command(&[&b"PUBLISH"[..], &channel, &body]);
            }
        });
    }
}
