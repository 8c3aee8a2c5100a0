//! Published messages that wait for a subscriber, and so are not framed yet.

use std::sync::Arc;

use bytes::Bytes;

use super::ConnectionMut;
use crate::budget::SharedCharge;
use crate::codec::Message;

/// What a waiting message counts for beside its payload, so that empty ones are bounded too.
pub(super) const MESSAGE_BYTES: usize = 32;

/// Messages in a row on one topic. All the subscribers of a loop for which they wait share one copy.
pub(crate) struct Burst {
    topic: Bytes,
    payloads: Vec<u8>,
    /// Each message's kind, and where it ends in `payloads`.
    ends: Vec<(u8, usize)>,
    _charge: SharedCharge,
}

impl ConnectionMut<'_> {
    /// Copies the messages, and counts them once in the memory budget.
    pub(crate) fn new_burst<'a>(
        &self,
        topic: &[u8],
        messages: impl Iterator<Item = Message<'a>>,
    ) -> Arc<Burst> {
        let (mut payloads, mut ends) = (Vec::new(), Vec::new());
        for message in messages {
            payloads.extend_from_slice(message.payload);
            ends.push((message.kind, payloads.len()));
        }
        payloads.shrink_to_fit();
        ends.shrink_to_fit();
        let bytes = size_of::<Burst>() + topic.len() + payloads.len() + size_of_val(&ends[..]);
        let _charge = self.toolbox.account.budget().charge_shared(bytes);
        Arc::new(Burst { topic: Bytes::copy_from_slice(topic), payloads, ends, _charge })
    }
}

impl Burst {
    pub(super) fn topic(&self) -> &[u8] {
        &self.topic
    }

    pub(super) fn weight(&self) -> usize {
        self.payloads.len() + self.ends.len() * MESSAGE_BYTES
    }

    /// The size of the payloads, with a byte of framing for each.
    pub(super) fn least_framed_bytes(&self) -> usize {
        self.payloads.len() + self.ends.len()
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        let mut start = 0;
        self.ends.iter().map(move |&(kind, end)| {
            let payload = &self.payloads[std::mem::replace(&mut start, end)..end];
            Message { topic: Some(&self.topic), kind, payload }
        })
    }
}
