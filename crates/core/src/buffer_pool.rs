//! Spare buffers, so that a busy connection allocates none and an idle one holds none.

use spheromak_driver::Outgoing;

/// A larger buffer is freed rather than kept.
pub(crate) const BUFFER_BYTES: usize = 512 * 1024;
const POOL_BYTES: usize = 4 * 1024 * 1024;
/// What an entry counts for beside its buffer.
const ENTRY_BYTES: usize = 256;

pub(crate) trait Buffer: Default {
    /// Empties it, and returns the memory that it keeps: at most [`BUFFER_BYTES`].
    fn empty(&mut self) -> usize;
}

impl Buffer for Box<Outgoing> {
    #[inline]
    fn empty(&mut self) -> usize {
        self.reset(BUFFER_BYTES);
        self.capacity()
    }
}

impl Buffer for Vec<u8> {
    fn empty(&mut self) -> usize {
        self.clear();
        if self.capacity() > BUFFER_BYTES {
            *self = Self::new();
        }
        self.capacity()
    }
}

/// Last in, first out: the buffer that comes next is the one in cache.
pub(crate) struct BufferPool<B> {
    spare: Vec<(B, usize)>,
    bytes: usize,
    most_bytes: usize,
}

impl<B: Buffer> BufferPool<B> {
    /// It keeps no more than `most_bytes`, nor more than is of any use.
    pub(crate) fn new(most_bytes: usize) -> Self {
        Self { spare: Vec::new(), bytes: 0, most_bytes: most_bytes.min(POOL_BYTES) }
    }

    pub(crate) fn free(&mut self) {
        (self.spare, self.bytes) = (Vec::new(), 0);
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn take(&mut self) -> B {
        let (buffer, bytes) = self.spare.pop().unwrap_or_default();
        self.bytes -= bytes;
        buffer
    }

    #[inline]
    pub(crate) fn give_back(&mut self, mut buffer: B) {
        let bytes = buffer.empty() + ENTRY_BYTES;
        if self.bytes + bytes <= self.most_bytes {
            self.bytes += bytes;
            self.spare.push((buffer, bytes));
        }
    }
}
