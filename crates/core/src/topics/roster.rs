//! Which of a loop's connections subscribe to which topics.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;

use super::Lag;
use crate::by_slot::BySlot;

/// A topic's name. It is one pointer wide, and all its subscribers on a loop share it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name(Arc<Bytes>);

impl Name {
    pub(super) fn bytes(&self) -> &Bytes {
        &self.0
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// One topic's subscribers on this loop.
#[derive(Default)]
pub(super) struct Subscribers {
    slots: BTreeSet<u32>,
    /// The few whose lag is not the default.
    lags: BTreeMap<u32, Lag>,
}

impl Subscribers {
    pub(super) fn slots(&self) -> &BTreeSet<u32> {
        &self.slots
    }

    pub(super) fn lag(&self, slot: u32) -> Lag {
        self.lags.get(&slot).copied().unwrap_or_default()
    }
}

/// One connection's topics. Most have one, which takes no allocation.
enum Names {
    One(Name),
    #[expect(clippy::box_collection, reason = "the box keeps every subscriber's entry small")]
    Many(Box<BTreeSet<Name>>),
}

#[derive(Default)]
pub(super) struct Roster {
    by_topic: HashMap<Name, Subscribers>,
    by_connection: BySlot<Names>,
    /// The sum of [`subscription_bytes`] over all subscriptions.
    held_bytes: usize,
}

/// What a subscription counts for: its entries in the two lists, and a topic's own, which it may be
/// the only one to have.
pub(super) fn subscription_bytes(topic: &[u8]) -> usize {
    topic.len() + 256
}

impl Roster {
    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// A topic that has subscribers on this loop.
    pub(super) fn topic(&self, topic: &[u8]) -> Option<(&Name, &Subscribers)> {
        self.by_topic.get_key_value(topic)
    }

    #[inline]
    pub(super) fn has_topics(&self, slot: u32) -> bool {
        self.by_connection.get(slot).is_some()
    }

    /// A connection's topics, in byte order.
    pub(super) fn names(&self, slot: u32) -> impl ExactSizeIterator<Item = &Name> {
        let (mut one, mut many) = match self.by_connection.get(slot) {
            Some(Names::One(name)) => (Some(name), Default::default()),
            Some(Names::Many(names)) => (None, names.iter()),
            None => (None, Default::default()),
        };
        let count = usize::from(one.is_some()) + many.len();
        (0..count).map(move |_| one.take().or_else(|| many.next()).expect("they were counted"))
    }

    /// Subscribes a connection, or changes its lag. Returns the topic's name if it is new to the connection.
    pub(super) fn add(&mut self, slot: u32, topic: &[u8], lag: Lag) -> Option<Name> {
        let name = match self.by_topic.get_key_value(topic) {
            Some((name, _)) => name.clone(),
            None => Name(Arc::new(Bytes::copy_from_slice(topic))),
        };
        let subscribers = self.by_topic.entry(name.clone()).or_default();
        if lag == Lag::default() {
            subscribers.lags.remove(&slot);
        } else {
            subscribers.lags.insert(slot, lag);
        }
        if !subscribers.slots.insert(slot) {
            return None;
        }
        self.held_bytes += subscription_bytes(topic);
        let names = match self.by_connection.remove(slot) {
            None => Names::One(name.clone()),
            Some(Names::One(first)) => Names::Many(Box::new([first, name.clone()].into())),
            Some(Names::Many(mut names)) => {
                names.insert(name.clone());
                Names::Many(names)
            }
        };
        self.by_connection.insert(slot, names);
        Some(name)
    }

    /// Like [`add`](Self::add), for a connection that has moved here with the name.
    pub(super) fn add_moved(&mut self, slot: u32, name: Name, lag: Lag) {
        self.by_topic.entry(name.clone()).or_default();
        self.add(slot, name.bytes(), lag);
    }

    /// Takes a topic off a connection's list. Returns its name if it was there.
    pub(super) fn remove_name(&mut self, slot: u32, topic: &[u8]) -> Option<Name> {
        let (removed, rest) = match self.by_connection.remove(slot)? {
            Names::One(name) if name.bytes() == topic => (Some(name), None),
            Names::One(name) => (None, Some(Names::One(name))),
            Names::Many(mut names) => {
                let removed = names.take(topic);
                (removed, (!names.is_empty()).then_some(Names::Many(names)))
            }
        };
        if let Some(rest) = rest {
            self.by_connection.insert(slot, rest);
        }
        removed
    }

    /// Takes a connection's whole list away.
    pub(super) fn remove_names(&mut self, slot: u32) -> Vec<Name> {
        match self.by_connection.remove(slot) {
            None => Vec::new(),
            Some(Names::One(name)) => vec![name],
            Some(Names::Many(names)) => names.into_iter().collect(),
        }
    }

    /// Takes a connection off a topic's list. Returns its lag if it was there.
    pub(super) fn remove_subscriber(&mut self, slot: u32, name: &Name) -> Option<Lag> {
        let subscribers = self.by_topic.get_mut(name)?;
        subscribers.slots.take(&slot)?;
        self.held_bytes -= subscription_bytes(name.bytes());
        let lag = subscribers.lags.remove(&slot).unwrap_or_default();
        if subscribers.slots.is_empty() {
            self.by_topic.remove(name);
        }
        Some(lag)
    }

    pub(super) fn shrink(&mut self) {
        self.by_topic.shrink_to_fit();
        self.by_connection.shrink();
    }
}
