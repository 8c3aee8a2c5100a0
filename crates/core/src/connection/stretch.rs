//! What is known about a connection's own output between two places of owed replies.
//!
//! Foreign output passes owed replies, so it joins the output at its *front*: behind all that can be
//! sent, and before the first place. The handler writes at the *end*. What the handler does there,
//! such as changing the encoder, must count for foreign output only once it has reached the front.

use bytes::Bytes;

use crate::codec::Encoder;

/// What a callback has last added to its connection's output, for the request that it is handling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    Nothing,
    /// A message for the encoder.
    Message,
    /// Something that the handler has declared to be whole.
    Whole,
    /// Bytes as they are, which may be the first part of a message.
    Bytes,
    /// The place of an owed reply.
    Place,
}

/// Something that the handler has done, and that takes effect for foreign output in its place.
pub(super) enum Change {
    Encoder(Encoder),
    BeginMessage,
    EndMessage,
    /// A subscription starts. The serial tells it from an earlier one to the same topic.
    Subscription {
        topic: Bytes,
        serial: u32,
    },
}

/// The own output before the first place, between two places, or behind the last.
#[derive(Default)]
pub(super) struct Stretch {
    /// Whether its last write may have left a message unfinished. It is `None` without a write.
    ends_unfinished: Option<bool>,
    /// The next place was taken for the same request, so its answer may go on with that message.
    runs_on: bool,
    changes: Vec<Change>,
}

impl Stretch {
    /// Whether the answer of the next place has to follow it with nothing in between.
    #[inline]
    pub(super) fn is_mid_message(&self) -> bool {
        self.runs_on && self.ends_unfinished == Some(true)
    }

    pub(super) fn note_write(&mut self, is_unfinished: bool) {
        self.ends_unfinished = Some(is_unfinished);
    }

    pub(super) fn set_runs_on(&mut self, runs_on: bool) {
        self.runs_on = runs_on;
    }

    /// The answer of the next place is about to be written into it.
    pub(super) fn begin_answer(&mut self, is_switch: bool) {
        self.ends_unfinished = Some(self.is_mid_message() && !is_switch);
        self.runs_on = true;
    }

    /// The place between the two has been answered.
    pub(super) fn join(&mut self, Self { ends_unfinished, runs_on, mut changes }: Self) {
        self.ends_unfinished = ends_unfinished.or(self.ends_unfinished);
        self.runs_on = runs_on;
        self.changes.append(&mut changes);
    }

    pub(super) fn add_change(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub(super) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// The last encoder that was chosen in it.
    pub(super) fn encoder(&self) -> Option<Encoder> {
        self.changes.iter().rev().find_map(|change| match change {
            Change::Encoder(encoder) => Some(*encoder),
            _ => None,
        })
    }
}
