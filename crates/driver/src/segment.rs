//! A buffer that is still appended to while queues hold what is in it.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, PoisonError};
use std::{ptr, slice};

use bytes::Bytes;

/// A buffer of fixed capacity. What has been appended to it never changes or moves.
///
/// Many short messages in a row thus take one entry in each [`Outgoing`](crate::Outgoing) that
/// [is given](crate::Outgoing::push_addition) them all, and one copy for all those queues.
pub struct Segment<G> {
    buffer: Box<[UnsafeCell<MaybeUninit<u8>>]>,
    filled_bytes: Mutex<usize>,
    _guard: G,
}

// SAFETY: the buffer is written only beyond `filled_bytes` and under its lock, and is read only below
// a value that it has had. So no byte is read while it is written.
unsafe impl<G: Sync> Sync for Segment<G> {}

/// Bytes that have been appended to a [`Segment`].
pub struct Addition {
    /// All of the segment, up to the end of these bytes.
    pub(crate) filled: Bytes,
    /// Where these bytes begin in it.
    pub(crate) start: usize,
}

/// The first `length` bytes of a segment, which are filled.
struct Filled<G> {
    segment: Arc<Segment<G>>,
    length: usize,
}

impl<G> AsRef<[u8]> for Filled<G> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `append` has initialised that many bytes, and nothing writes to them again.
        unsafe { slice::from_raw_parts(self.segment.buffer.as_ptr().cast(), self.length) }
    }
}

impl<G: Send + Sync + 'static> Segment<G> {
    /// An empty segment. `guard` is dropped with it, when the last queue lets go.
    pub fn new(capacity: usize, guard: G) -> Arc<Self> {
        // SAFETY: the elements are `MaybeUninit` in a transparent cell, so they need no value.
        let buffer = unsafe { Box::new_uninit_slice(capacity).assume_init() };
        Arc::new(Self { buffer, filled_bytes: Mutex::new(0), _guard: guard })
    }

    /// How many bytes it can take in all.
    pub fn capacity(&self) -> usize {
        self.buffer.len()
    }

    /// Appends a copy of `bytes`, if they fit.
    pub fn append(self: &Arc<Self>, bytes: &[u8]) -> Option<Addition> {
        let mut filled_bytes = self.filled_bytes.lock().unwrap_or_else(PoisonError::into_inner);
        let start = *filled_bytes;
        let room = self.buffer[start..].get(..bytes.len())?;
        let target = UnsafeCell::raw_get(room.as_ptr()).cast();
        // SAFETY: `room` is as long as `bytes`. It lies beyond all that has been handed out, so
        // nobody reads it and `bytes` is no part of it. The lock keeps other writers out.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) };
        *filled_bytes += bytes.len();
        let filled = Filled { segment: self.clone(), length: *filled_bytes };
        Some(Addition { filled: Bytes::from_owner(filled), start })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Footprint, Outgoing, Piece};

    fn pieces(queue: &Outgoing) -> Vec<Vec<u8>> {
        let copy = |piece| match piece {
            Piece::Bytes(bytes) => bytes.to_vec(),
            Piece::File(..) => unreachable!("no file was queued"),
        };
        queue.pieces().map(copy).collect()
    }

    #[test]
    fn additions_in_a_row_are_one_piece_and_the_last_queue_frees_the_segment() {
        let guard = Arc::new(());
        let segment = Segment::new(6, guard.clone());
        let (mut early, mut late) = (Outgoing::default(), Outgoing::default());
        early.push_addition(&segment.append(b"ab").unwrap());
        early.advance(1);
        for bytes in [b"cd", b"ef"] {
            let addition = segment.append(bytes).unwrap();
            early.push_addition(&addition);
            late.push_addition(&addition);
        }
        assert!(segment.append(b"g").is_none());
        drop(segment);
        assert_eq!([pieces(&early), pieces(&late)], [[b"bcdef".to_vec()], [b"cdef".to_vec()]]);
        assert_eq!((early.len(), early.footprint().shared_bytes), (5, 6));
        early.advance(5);
        assert_eq!((Arc::strong_count(&guard), early.footprint().shared_bytes), (2, 0));
        late.advance(4);
        assert_eq!(Arc::strong_count(&guard), 1);
    }

    #[test]
    fn short_additions_that_are_not_in_a_row_become_one_copy() {
        let segments = [Segment::new(100, ()), Segment::new(100, ())];
        let mut queue = Outgoing::default();
        queue.buffer().extend_from_slice(b"..");
        queue.push_addition(&segments[0].append(b"-").unwrap());
        queue.advance(1);
        segments[0].append(b"for others").unwrap();
        for (index, letter) in (b'a'..=b'f').enumerate() {
            queue.push_addition(&segments[index % 2].append(&[letter]).unwrap());
        }
        assert_eq!(pieces(&queue), [&b"."[..], b"-abcde", b"f"]);
        assert_eq!((queue.len(), queue.footprint().shared_bytes), (8, 1));
        queue.advance(8);
        queue.reset(0);
        assert_eq!(queue.footprint(), Footprint::default());
    }
}
