//! The 16 bytes before each payload that a node publishes: a mark, and a number.
//!
//! A node knows its own messages by the number, since the server sends them back to it too. For a
//! message of no stated kind, the number is the node's random id. Otherwise it is a tag of 20 bits,
//! the kind, and the low 36 bits of the id. A node of version 0.1 takes that for one more id, and
//! so reads the payload all the same.

use std::hash::{BuildHasher, RandomState};

const MARK: [u8; 8] = *b"\0sphero\x01";
const STAMP_BYTES: usize = 16;

const TAG: u64 = 0xd1c4b;
const TAG_SHIFT: u32 = 44;
const KIND_SHIFT: u32 = 36;

/// Makes and reads the stamps of one node.
#[derive(Clone, Copy)]
pub(super) struct Stamper {
    /// It never begins with the tag.
    id: u64,
}

impl Stamper {
    pub(super) fn new() -> Self {
        // The hasher's keys come from the system, so no two nodes draw the same.
        let id = RandomState::new().hash_one(());
        Self { id: if id >> TAG_SHIFT == TAG { !id } else { id } }
    }

    /// Appends the stamp for a message of this node.
    pub(super) fn write(self, kind: u8, body: &mut Vec<u8>) {
        body.extend_from_slice(&MARK);
        body.extend_from_slice(&self.number(kind).to_be_bytes());
    }

    /// The kind and the payload of a message, unless this node has published it.
    pub(super) fn read(self, body: &[u8]) -> Option<(u8, &[u8])> {
        let Some(number) = body.strip_prefix(&MARK).and_then(|rest| rest.first_chunk()) else {
            return Some((0, body));
        };
        let number = u64::from_be_bytes(*number);
        let kind = if number >> TAG_SHIFT == TAG { (number >> KIND_SHIFT) as u8 } else { 0 };
        (number != self.number(kind)).then(|| (kind, &body[STAMP_BYTES..]))
    }

    fn number(self, kind: u8) -> u64 {
        if kind == 0 {
            return self.id;
        }
        let short_id = self.id & ((1 << KIND_SHIFT) - 1);
        TAG << TAG_SHIFT | u64::from(kind) << KIND_SHIFT | short_id
    }
}

#[cfg(test)]
mod tests {
    use super::Stamper;

    #[test]
    fn every_kind_travels_in_the_stamp_of_the_first_release() {
        let (sender, receiver) = (Stamper::new(), Stamper::new());
        for kind in 0..=u8::MAX {
            let mut body = Vec::new();
            sender.write(kind, &mut body);
            body.extend_from_slice(b"payload");
            assert_eq!((&body[..8], &body[16..]), (&b"\0sphero\x01"[..], &b"payload"[..]));
            assert_eq!(receiver.read(&body), Some((kind, &b"payload"[..])));
            assert_eq!(sender.read(&body), None);
        }
    }

    #[test]
    fn messages_of_older_nodes_and_other_clients_have_no_kind() {
        let node = Stamper::new();
        assert_eq!(node.read(b"\0sphero\x0112345678old"), Some((0, &b"old"[..])));
        assert_eq!(node.read(b"\0sphero\x01short"), Some((0, &b"\0sphero\x01short"[..])));
        assert_eq!(node.read(b"plain"), Some((0, &b"plain"[..])));
    }
}
