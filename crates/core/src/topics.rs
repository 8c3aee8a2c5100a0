//! Publishing to subscribers on all loops.
//!
//! A turn's publications travel as one batch, which each loop gets once. There a run of messages
//! on one topic is framed once for each encoder, and queued for each subscriber as one piece.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;

use crate::codec::{Encoder, Message};
use crate::connection::Flags;
use crate::group::{Group, Mail, Phase, lock};
use crate::observer::Observation;
use crate::{CloseReason, ConnId, Connection, Reactor, SendError};

/// Publishers pause while a loop has this much unread. It is well below the default backlog limit,
/// so that one delivery does not overflow a subscriber that keeps up.
const UNREAD_BYTES: usize = 512 * 1024;
/// A loop's own callbacks cannot be paused, so they are refused, but only at this much.
const UNREAD_LIMIT_BYTES: usize = 8 * UNREAD_BYTES;
const MESSAGE_BYTES: usize = 32;
/// A run is cut here, so that dropping the oldest drops little more than it must.
const RUN_BYTES: usize = 64 * 1024;
/// Paused publishers look again after this, and then ever less often.
const FIRST_RECHECK: Duration = Duration::from_micros(200);
const LONGEST_RECHECK: Duration = Duration::from_millis(50);

/// What happens to a subscriber that falls too far behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lag {
    /// At the [backlog limit](crate::Limits::backlog_bytes) it is closed with
    /// [`CloseReason::Overflow`], so it never misses a message in silence.
    #[default]
    Disconnect,
    /// While it is full, only the newest messages are kept for it. For state that each update replaces.
    DropOldest {
        /// How much to keep. The newest burst is kept whatever its size.
        keep_bytes: usize,
    },
}

/// Messages in the order of their publication.
#[derive(Default)]
pub(crate) struct Publications {
    /// Each run's topic, then its payloads.
    data: Vec<u8>,
    /// Where each payload ends in `data`.
    ends: Vec<usize>,
    runs: Vec<Run>,
}

struct Run {
    topic: Range<usize>,
    /// Into `ends`.
    messages: Range<usize>,
    /// The observer does not see it: it has come from another node, or is for this node alone.
    stays_here: bool,
}

impl Publications {
    pub(crate) fn weight(&self) -> usize {
        self.data.len() + self.ends.len() * MESSAGE_BYTES
    }

    fn push(&mut self, stays_here: bool, topic: &[u8], payload: &[u8]) {
        let (start, count) = (self.data.len(), self.ends.len());
        match self.runs.last_mut() {
            Some(run)
                if self.data[run.topic.clone()] == *topic
                    && run.stays_here == stays_here
                    && start - run.topic.end < RUN_BYTES =>
            {
                run.messages.end += 1
            }
            _ => {
                self.data.extend_from_slice(topic);
                self.runs.push(Run {
                    topic: start..self.data.len(),
                    messages: count..count + 1,
                    stays_here,
                });
            }
        }
        self.data.extend_from_slice(payload);
        self.ends.push(self.data.len());
    }

    /// Those that other nodes are to get.
    pub(crate) fn outbound_messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.runs.iter().filter(|run| !run.stays_here).flat_map(|run| self.messages(run))
    }

    fn messages(&self, run: &Run) -> impl Iterator<Item = Message<'_>> {
        let (topic, mut start) = (Some(&self.data[run.topic.clone()]), run.topic.end);
        let ends = self.ends[run.messages.clone()].iter();
        ends.map(move |&end| Message {
            topic,
            kind: 0,
            payload: &self.data[mem::replace(&mut start, end)..end],
        })
    }
}

/// A loop's subscribers.
#[derive(Default)]
pub(crate) struct Topics {
    subscribers: HashMap<Bytes, BTreeMap<u32, Lag>>,
    /// Publishers whose input is paused.
    held: Vec<ConnId>,
    is_recheck_set: bool,
    pub(crate) observation: Observation,
    recheck: Duration,
}

/// A connection's side of its topics.
#[derive(Default)]
pub(crate) struct Subscriptions {
    topics: BTreeMap<Bytes, Lag>,
    /// Runs that wait for room and may be dropped, and their size.
    parked: VecDeque<Bytes>,
    parked_bytes: usize,
}

impl Subscriptions {
    pub(crate) fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.parked.is_empty()
    }
}

impl Group {
    fn unread_bytes(&self) -> usize {
        self.ports.iter().map(|port| port.unread_bytes.load(Relaxed)).max().unwrap_or(0)
    }

    pub(crate) fn publish(&self, topic: &[u8], payload: &[u8]) -> Result<(), SendError> {
        if self.ports[..self.serving].iter().all(|port| lock(&port.inbox).is_none()) {
            return Err(SendError::Gone);
        }
        if self.unread_bytes() > UNREAD_BYTES {
            return Err(SendError::Full);
        }
        let mut publications = Publications::default();
        publications.push(false, topic, payload);
        self.dispatch([Mail::Published(Arc::new(publications))], None);
        Ok(())
    }
}

impl Connection<'_> {
    /// Subscribes to a topic, with [`Lag::Disconnect`]. Returns whether it is new to this connection.
    pub fn subscribe(&mut self, topic: impl AsRef<[u8]>) -> bool {
        self.subscribe_with(topic, Lag::Disconnect)
    }

    /// Subscribes to a topic, or changes what happens when it lags. Returns whether it is new.
    pub fn subscribe_with(&mut self, topic: impl AsRef<[u8]>, lag: Lag) -> bool {
        let (reactor, slot) = (&mut *self.reactor, self.slot);
        reactor.exchange_mail();
        if reactor.has(slot, Flags::FINISHING) {
            return false;
        }
        let topic = Bytes::copy_from_slice(topic.as_ref());
        reactor.topics.subscribers.entry(topic.clone()).or_default().insert(slot, lag);
        reactor.set(slot, Flags::SUBSCRIBED);
        let is_new = reactor.extra(slot).subscriptions.topics.insert(topic.clone(), lag).is_none();
        if is_new {
            reactor.count_subscriber(&topic);
        }
        is_new
    }

    /// Leaves a topic. What was published before still arrives. Returns whether it was subscribed.
    ///
    /// A connection that closes leaves its topics by itself. Leaving them in `on_close` does no harm.
    pub fn unsubscribe(&mut self, topic: impl AsRef<[u8]>) -> bool {
        let (reactor, slot, topic) = (&mut *self.reactor, self.slot, topic.as_ref());
        reactor.exchange_mail();
        let topics = &mut reactor.attend(slot).subscriptions.topics;
        let (was_subscribed, was_last) = (topics.remove(topic).is_some(), topics.is_empty());
        // A connection that has ended was taken off the lists and the counts before its `on_close`.
        if was_subscribed && !reactor.has(slot, Flags::ENDED) {
            reactor.remove_subscriber(slot, topic);
            reactor.uncount_subscriber(topic);
        }
        if was_last {
            reactor.clear(slot, Flags::SUBSCRIBED);
        }
        was_subscribed
    }

    /// This connection's topics, in byte order. In `on_close` they are still listed, so that the
    /// handler can say goodbye to each, though [`Reactor::subscribers`] no longer counts it.
    pub fn subscriptions(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let extra = self.reactor.connections[self.slot].extra.as_ref();
        extra
            .map(|extra| extra.subscriptions.topics.keys())
            .unwrap_or_default()
            .map(|topic| &**topic)
    }

    /// Publishes to the subscribers on all loops, this connection too if it is one. Each one's own
    /// encoder frames the message. If the loops fall behind, this connection's input pauses.
    pub fn publish(&mut self, topic: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) {
        self.publish_or_keep(false, topic.as_ref(), payload.as_ref());
    }

    /// Publishes a message that this connection has brought from another node. It reaches the
    /// subscribers of this node only, and the [`TopicObserver`](crate::TopicObserver) does not see
    /// it. If the loops fall behind, this connection's input pauses.
    pub fn publish_imported(&mut self, topic: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) {
        self.publish_or_keep(true, topic.as_ref(), payload.as_ref());
    }

    #[inline]
    fn publish_or_keep(&mut self, stays_here: bool, topic: &[u8], payload: &[u8]) {
        let reactor = &mut *self.reactor;
        if reactor.add_publication(stays_here, topic, payload) > UNREAD_BYTES
            && !reactor.has(self.slot, Flags::HELD_PUBLISH)
        {
            reactor.hold_publisher(self.slot);
        }
    }
}

impl Reactor {
    /// Publishes to the subscribers on all loops. It is refused while a loop is far behind.
    pub fn publish(
        &mut self,
        topic: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), SendError> {
        self.publish_or_keep(false, topic.as_ref(), payload.as_ref())
    }

    /// Like [`publish`](Self::publish), but not to other nodes: say to tell this node's clients of
    /// an outage. The [`TopicObserver`](crate::TopicObserver) does not see the message.
    pub fn publish_locally(
        &mut self,
        topic: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), SendError> {
        self.publish_or_keep(true, topic.as_ref(), payload.as_ref())
    }

    fn publish_or_keep(
        &mut self,
        stays_here: bool,
        topic: &[u8],
        payload: &[u8],
    ) -> Result<(), SendError> {
        if self.outbox.published_bytes + self.group.unread_bytes() > UNREAD_LIMIT_BYTES {
            return Err(SendError::Full);
        }
        self.add_publication(stays_here, topic, payload);
        Ok(())
    }

    /// How many connections, on all loops, subscribe to a topic.
    pub fn subscribers(&self, topic: impl AsRef<[u8]>) -> usize {
        lock(&self.group.audience).get(topic.as_ref()).copied().unwrap_or(0)
    }

    /// The topics that have a subscriber on any loop, in byte order.
    pub fn topics(&self) -> Vec<Bytes> {
        let mut topics: Vec<_> = lock(&self.group.audience).keys().cloned().collect();
        topics.sort();
        topics
    }

    /// Returns how much the slowest loop now has to read.
    fn add_publication(&mut self, stays_here: bool, topic: &[u8], payload: &[u8]) -> usize {
        let before = self.outbox.open.weight();
        self.outbox.open.push(stays_here, topic, payload);
        self.outbox.published_bytes += self.outbox.open.weight() - before;
        self.outbox.published_bytes + self.group.unread_bytes()
    }

    pub(crate) fn hold_publisher(&mut self, slot: u32) {
        self.set(slot, Flags::HELD_PUBLISH);
        self.touch(slot);
        self.topics.held.push(self.connections[slot].id);
    }

    /// Lets paused publishers go on if the loops have caught up, or else looks again soon.
    #[inline]
    pub(crate) fn release_publishers(&mut self) {
        if self.topics.held.is_empty() {
            return;
        }
        if self.group.unread_bytes() <= UNREAD_BYTES / 2 || self.phase == Phase::Stopping {
            self.topics.recheck = Duration::ZERO;
            for id in mem::take(&mut self.topics.held) {
                if let Some(slot) = self.find(id) {
                    self.clear(slot, Flags::HELD_PUBLISH);
                    self.touch(slot);
                }
            }
        } else if !mem::replace(&mut self.topics.is_recheck_set, true) {
            self.topics.recheck = (self.topics.recheck * 2).clamp(FIRST_RECHECK, LONGEST_RECHECK);
            self.later(self.topics.recheck, |reactor| reactor.topics.is_recheck_set = false);
        }
    }

    /// Queues publications for this loop's subscribers, or `only` for one.
    pub(crate) fn deliver_publications(&mut self, publications: &Publications, only: Option<u32>) {
        let subscribers = mem::take(&mut self.topics.subscribers);
        let mut framed: Vec<(Encoder, Result<Bytes, String>)> = Vec::new();
        for run in &publications.runs {
            let Some(subscribers) = subscribers.get(&publications.data[run.topic.clone()]) else {
                continue;
            };
            framed.clear();
            for (&slot, &lag) in subscribers.range(only.map_or(0..=u32::MAX, |slot| slot..=slot)) {
                let encoder = self.connections[slot].encoder;
                let known = framed.iter().position(|known| std::ptr::fn_addr_eq(known.0, encoder));
                let index = known.unwrap_or_else(|| {
                    framed.push((encoder, self.frame_run(publications, run, encoder)));
                    framed.len() - 1
                });
                match &framed[index].1 {
                    Ok(bytes) => self.deliver_run(slot, lag, bytes),
                    Err(error) => self.close(slot, CloseReason::Error(error.as_str().into())),
                }
            }
        }
        self.topics.subscribers = subscribers;
    }

    fn frame_run(
        &mut self,
        publications: &Publications,
        run: &Run,
        encoder: Encoder,
    ) -> Result<Bytes, String> {
        let size = publications.ends[run.messages.end - 1] - run.topic.end;
        let mut out = Vec::with_capacity(size + run.messages.len() * MESSAGE_BYTES);
        let encode = |_: &mut Self| {
            publications.messages(run).try_for_each(|message| encoder(message, &mut out))
        };
        let result = self.guard("an encoder", encode).ok_or("the encoder panicked")?;
        result.map(|()| out.into()).map_err(|error| error.to_string())
    }

    #[inline]
    fn deliver_run(&mut self, slot: u32, lag: Lag, bytes: &Bytes) {
        match lag {
            _ if !self.has(slot, Flags::FULL) => {}
            Lag::Disconnect if self.is_over_backlog(slot) => {
                return self.kill(slot, CloseReason::Overflow);
            }
            Lag::Disconnect => {}
            Lag::DropOldest { keep_bytes } => {
                let Subscriptions { parked, parked_bytes, .. } =
                    &mut self.extra(slot).subscriptions;
                while *parked_bytes + bytes.len() > keep_bytes
                    && let Some(oldest) = parked.pop_front()
                {
                    *parked_bytes -= oldest.len();
                }
                *parked_bytes += bytes.len();
                return parked.push_back(bytes.clone());
            }
        }
        self.take_foreign(slot, |output| output.push_shared(bytes));
    }

    /// Queues the messages that were kept while the connection was full.
    pub(crate) fn unpark_messages(&mut self, slot: u32) {
        let Some(extra) = &mut self.connections[slot].extra else {
            return;
        };
        extra.subscriptions.parked_bytes = 0;
        for bytes in mem::take(&mut extra.subscriptions.parked) {
            self.take_foreign(slot, |output| output.push_shared(&bytes));
        }
    }

    /// Takes a connection off this loop's lists. If it is `moving` it still counts as a subscriber.
    pub(crate) fn withdraw_subscriptions(&mut self, slot: u32, moving: bool) {
        let topics = mem::take(&mut self.extra(slot).subscriptions.topics);
        for topic in topics.keys() {
            self.remove_subscriber(slot, topic);
            if !moving {
                self.uncount_subscriber(topic);
            }
        }
        self.extra(slot).subscriptions.topics = topics;
    }

    /// Puts a connection that has moved here on this loop's lists.
    pub(crate) fn restore_subscriptions(&mut self, slot: u32) {
        for (topic, lag) in
            self.connections[slot].extra.iter().flat_map(|extra| &extra.subscriptions.topics)
        {
            self.topics.subscribers.entry(topic.clone()).or_default().insert(slot, *lag);
        }
    }

    pub(crate) fn shrink_topics(&mut self) {
        self.topics.subscribers.shrink_to_fit();
        lock(&self.group.audience).shrink_to_fit();
    }

    fn remove_subscriber(&mut self, slot: u32, topic: &[u8]) {
        if let Some(subscribers) = self.topics.subscribers.get_mut(topic)
            && subscribers.remove(&slot).is_some()
            && subscribers.is_empty()
        {
            self.topics.subscribers.remove(topic);
        }
    }

    fn count_subscriber(&self, topic: &Bytes) {
        let mut audience = lock(&self.group.audience);
        let count = audience.entry(topic.clone()).or_default();
        *count += 1;
        if *count == 1 {
            self.group.note_audience(topic);
        }
    }

    fn uncount_subscriber(&self, topic: &[u8]) {
        let mut audience = lock(&self.group.audience);
        match audience.get_mut(topic) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                audience.remove(topic);
                self.group.note_audience(topic);
            }
        }
    }
}
