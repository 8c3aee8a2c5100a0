//! Showing all the topics of a server to one observer.
//!
//! Every loop gets each publication, so the observer's loop only has to keep what it gets. It
//! keeps them in a queue, because mail can be delivered in the middle of a callback.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::{io, mem};

use bytes::Bytes;

use crate::Reactor;
use crate::codec::Message;
use crate::group::{Group, lock};
use crate::topics::Publications;

/// Sees what happens to the topics of all the loops of a server, say to pass it on to other nodes.
/// [`Reactor::observe_topics`] installs one.
///
/// It runs on the loop where it was installed, between callbacks, and writes to a connection there
/// through [`Reactor::connection`]. A panic in it is logged, and the loop goes on.
pub trait TopicObserver: 'static {
    /// These topics have gained their first subscriber, or have lost their last.
    ///
    /// A topic may have changed again since, and may be named twice, so ask
    /// [`Reactor::subscribers`] for its present state. The call comes before the one for any
    /// publication that followed the change.
    fn on_audience(&mut self, reactor: &mut Reactor, topics: &[Bytes]);

    /// These messages were published by any loop or thread, whether or not their topics have
    /// subscribers. Each publisher's order holds.
    ///
    /// Messages from [`Reactor::publish_locally`] and
    /// [`Connection::publish_imported`](crate::Connection::publish_imported) are left out.
    fn on_published(
        &mut self,
        reactor: &mut Reactor,
        messages: &mut dyn Iterator<Item = Message<'_>>,
    );
}

/// The topics whose audience has changed on any loop, until the observer's loop takes them.
pub(crate) struct AudienceChanges {
    loop_index: usize,
    topics: Mutex<Vec<Bytes>>,
}

/// A loop's observer, if it has one, and what that has yet to see.
#[derive(Default)]
pub(crate) struct Observation {
    is_installed: bool,
    /// The observer is taken out while it runs.
    observer: Option<Box<dyn TopicObserver>>,
    publications: Vec<Arc<Publications>>,
    pub(crate) is_due: bool,
}

impl Observation {
    #[inline]
    pub(crate) fn queue(&mut self, publications: &Arc<Publications>) {
        if self.is_installed && publications.outbound_messages().next().is_some() {
            self.publications.push(publications.clone());
            self.is_due = true;
        }
    }
}

impl Group {
    /// Tells the observer, if there is one, that a topic has its first subscriber or has lost its last.
    pub(crate) fn note_audience(&self, topic: &[u8]) {
        let Some(changes) = self.audience_changes.get() else {
            return;
        };
        let mut topics = lock(&changes.topics);
        topics.push(Bytes::copy_from_slice(topic));
        if topics.len() == 1 {
            let wake = |reactor: &mut Reactor, _: &mut dyn Any| {
                reactor.topics.observation.is_due = true;
            };
            // A loop that has stopped has no observer to keep up to date.
            _ = self.ports[changes.loop_index].post(wake, usize::MAX);
        }
    }
}

impl Reactor {
    /// Has `observer` run on this loop, and see from now on what happens to the topics of all loops.
    /// [`topics`](Self::topics) gives those that have subscribers already.
    ///
    /// A server has one observer at most, and a backplane counts as one. A second is an error.
    pub fn observe_topics(&mut self, observer: impl TopicObserver) -> io::Result<()> {
        let changes = AudienceChanges { loop_index: self.loop_index(), topics: Mutex::default() };
        if self.group.audience_changes.set(changes).is_err() {
            return Err(io::Error::other("a server has one backplane or topic observer at most"));
        }
        self.topics.observation.is_installed = true;
        self.topics.observation.observer = Some(Box::new(observer));
        Ok(())
    }

    /// Shows the observer the changes of audience, and then the queued publications.
    #[inline]
    pub(crate) fn run_observer(&mut self) {
        if !mem::take(&mut self.topics.observation.is_due) {
            return;
        }
        let (Some(mut observer), Some(changes)) =
            (self.topics.observation.observer.take(), self.group.audience_changes.get())
        else {
            return;
        };
        let changed = mem::take(&mut *lock(&changes.topics));
        let queued = mem::take(&mut self.topics.observation.publications);
        if !changed.is_empty() {
            self.guard("the topic observer", |reactor| observer.on_audience(reactor, &changed));
        }
        for publications in queued {
            self.guard("the topic observer", |reactor| {
                observer.on_published(reactor, &mut publications.outbound_messages());
            });
        }
        self.topics.observation.observer = Some(observer);
    }
}
