//! Mail: whatever is addressed to a connection or a topic from outside its loop.
//!
//! Each loop has one inbox for all of it, so one sender's order holds. Delivering mail only queues
//! bytes and sets flags, and never calls a handler. So it can be done in the middle of a callback.

use std::io;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use bytes::Bytes;
use spheromak_driver::Address;

use super::{Group, Port, lock};
use crate::connection::{Answer, Parcel};
use crate::session::Callback;
use crate::topics::Publications;
use crate::{CloseReason, ConnId, Reactor, SendError};

/// What a letter counts for, beside its payload.
const LETTER_BYTES: usize = 64;

pub(crate) enum Mail {
    Letter(ConnId, Content),
    Published(Arc<Publications>),
    Arrival(Box<Parcel>),
}

pub(crate) enum Content {
    /// A payload for the connection's encoder.
    Message(Bytes),
    Raw(Bytes),
    Call(Box<dyn Callback>),
    Answer(u32, Answer),
    Resolved(io::Result<Vec<Address>>),
    AskDrain,
    Close,
    Abort,
}

impl Content {
    /// What it counts for against the receiver's limit. The rest is bounded by whoever makes it.
    fn weight(&self) -> u32 {
        match self {
            Self::Message(bytes) | Self::Raw(bytes) => {
                (bytes.len() + LETTER_BYTES).min(1 << 28) as u32
            }
            Self::Call(_) | Self::Close | Self::Abort => LETTER_BYTES as u32,
            _ => 0,
        }
    }
}

/// A loop's outgoing mail, sent once a turn.
#[derive(Default)]
pub(crate) struct Outbox {
    mail: Vec<Mail>,
    /// Publications that follow `mail`.
    pub(crate) open: Publications,
    /// The weight of all its publications.
    pub(crate) published_bytes: usize,
    /// The inbox's other buffer. `None` during a delivery.
    spare: Option<Vec<Mail>>,
    is_inbox_closed: bool,
}

impl Outbox {
    pub(crate) fn new() -> Self {
        Self { spare: Some(Vec::new()), ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.mail.is_empty() && self.published_bytes == 0
    }

    fn seal(&mut self) {
        if self.open.weight() > 0 {
            self.mail.push(Mail::Published(Arc::new(mem::take(&mut self.open))));
        }
    }
}

impl Port {
    /// Gives the mail back if the loop has stopped.
    pub(crate) fn put(&self, mail: Mail) -> Option<Mail> {
        let Some(inbox) = &mut *lock(&self.inbox) else {
            return Some(mail);
        };
        if let Mail::Published(publications) = &mail {
            self.unread_bytes.fetch_add(publications.weight(), Relaxed);
        }
        inbox.push(mail);
        None
    }
}

impl Group {
    /// Counts `content` against the connection's limit, or refuses it.
    pub(crate) fn admit(&self, to: ConnId, content: &Content) -> Result<(), SendError> {
        let entry = self.directory.get(to).ok_or(SendError::Gone)?;
        let is_output = matches!(content, Content::Message(_) | Content::Raw(_));
        if is_output && !entry.takes_output.load(Relaxed) {
            return Err(SendError::Gone);
        }
        let backlog = if is_output { entry.backlog.load(Relaxed) } else { 0 };
        let queued = entry.in_transit.load(Relaxed) as usize + backlog as usize;
        if queued >= self.settings.limits.backlog_bytes.min(1 << 30)
            && !matches!(content, Content::Close | Content::Abort)
        {
            if !entry.drain_asked.swap(true, Relaxed) {
                self.post(to, Content::AskDrain);
            }
            return Err(SendError::Full);
        }
        entry.in_transit.fetch_add(content.weight(), Relaxed);
        Ok(())
    }

    /// Sends from a thread that is not a loop's.
    pub(crate) fn send(&self, to: ConnId, content: Content) -> Result<(), SendError> {
        self.admit(to, &content).map(|()| self.post(to, content))
    }

    /// Sends what is admitted or weighs nothing.
    pub(crate) fn post(&self, to: ConnId, content: Content) {
        self.dispatch([Mail::Letter(to, content)], None);
    }

    /// Puts mail in the inboxes, and wakes each loop but the `sender`.
    pub(crate) fn dispatch(&self, mail: impl IntoIterator<Item = Mail>, sender: Option<u16>) {
        let mut undeliverable = Vec::new();
        let routes = self.routes.read().unwrap_or_else(PoisonError::into_inner);
        let mut put = |index: u16, mail| {
            let port = &self.ports[usize::from(index)];
            undeliverable.extend(port.put(mail));
            if sender != Some(index) {
                port.ring();
            }
        };
        for mail in mail {
            match &mail {
                Mail::Letter(to, _) => {
                    // A letter to a closed connection goes along too, to be taken off the count.
                    put(
                        self.directory
                            .get_even_closed(*to)
                            .map_or(0, |entry| entry.loop_index.load(Relaxed)),
                        mail,
                    );
                }
                Mail::Published(publications) => {
                    (0..self.serving)
                        .for_each(|index| put(index as u16, Mail::Published(publications.clone())));
                }
                Mail::Arrival(_) => unreachable!("a move delivers its own parcel"),
            }
        }
        // Dropping mail can drop a ticket, which sends mail.
        drop(routes);
        for mail in undeliverable {
            if let Mail::Letter(to, content) = mail {
                self.uncount(to, &content);
            }
        }
    }

    fn uncount(&self, to: ConnId, content: &Content) {
        if let (weight @ 1.., Some(entry)) = (content.weight(), self.directory.get_even_closed(to))
        {
            entry.in_transit.fetch_sub(weight, Relaxed);
        }
    }
}

impl Reactor {
    /// Sends at the end of the turn.
    pub(crate) fn mail(&mut self, to: ConnId, content: Content) -> Result<(), SendError> {
        self.group.admit(to, &content)?;
        self.outbox.seal();
        self.outbox.mail.push(Mail::Letter(to, content));
        Ok(())
    }

    /// Sends the outbox, then delivers the inbox. In that order, what this loop mailed to a
    /// connection that is moving here arrives before this loop can write to it directly.
    pub(crate) fn exchange_mail(&mut self) {
        let Some(mut mail) = self.outbox.spare.take() else {
            return;
        };
        if !self.outbox.is_empty() {
            self.outbox.seal();
            self.outbox.published_bytes = 0;
            if self.outbox.is_inbox_closed {
                self.keep_own_publications(&mut mail);
            }
            self.group.dispatch(self.outbox.mail.drain(..), Some(self.index));
            self.outbox.mail.shrink_to(4096);
        }
        if let Some(inbox) = &mut *lock(&self.port().inbox) {
            mem::swap(inbox, &mut mail);
        }
        self.deliver_all(&mut mail);
        mail.shrink_to(4096);
        self.outbox.spare = Some(mail);
    }

    /// A stopping loop still writes to its own connections, so they must not miss what it publishes.
    #[cold]
    fn keep_own_publications(&self, inbox: &mut Vec<Mail>) {
        for mail in &self.outbox.mail {
            if let Mail::Published(publications) = mail {
                self.port().unread_bytes.fetch_add(publications.weight(), Relaxed);
                inbox.push(Mail::Published(publications.clone()));
            }
        }
    }

    /// Refuses further mail, and delivers what there is.
    pub(crate) fn close_inbox(&mut self) {
        self.exchange_mail();
        let mail = lock(&self.port().inbox).take();
        self.outbox.is_inbox_closed = true;
        self.deliver_all(&mut mail.unwrap_or_default());
    }

    fn deliver_all(&mut self, mail: &mut Vec<Mail>) {
        for mail in mail.drain(..) {
            match mail {
                Mail::Letter(to, content) => self.deliver(to, content),
                Mail::Published(publications) => {
                    self.deliver_publications(&publications, None);
                    self.topics.observation.queue(&publications);
                    self.port().unread_bytes.fetch_sub(publications.weight(), Relaxed);
                }
                Mail::Arrival(parcel) => self.arrive(*parcel),
            }
        }
    }

    pub(crate) fn deliver(&mut self, to: ConnId, content: Content) {
        self.group.uncount(to, &content);
        let Some(slot) = self.find(to) else {
            self.guard("dropping a message", move |_| drop(content));
            return;
        };
        match content {
            Content::Message(payload) => self.take_message(slot, &payload),
            Content::Raw(bytes) => self.take_foreign(slot, |output| output.push_shared(&bytes)),
            Content::Call(callback) => self.attend(slot).calls.push_back(callback),
            Content::Answer(serial, answer) => self.take_answer(slot, serial, answer),
            Content::Resolved(addresses) => self.resolved(slot, addresses),
            Content::AskDrain => self.promise_drain(slot),
            Content::Close => self.close_from_elsewhere(slot),
            Content::Abort => self.kill(slot, CloseReason::Aborted),
        }
    }
}
