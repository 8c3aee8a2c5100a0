//! The compression of permessage-deflate (RFC 7692).

use std::cell::RefCell;

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::Close;

/// What a sync flush ends with. Senders drop it and receivers put it back.
const TAIL: [u8; 4] = [0, 0, 0xff, 0xff];

/// Without a shared history, shorter messages shrink too little to pay for a compressor's reset.
const SHORTEST_COMPRESSED: usize = 128;

/// The most that a thread keeps of its buffer between messages.
const KEPT_BYTES: usize = 256 * 1024;

/// The smallest window that zlib compresses with, and the largest that the format has.
pub(super) const NARROW_BITS: u8 = 9;
pub(super) const WIDE_BITS: u8 = 15;

thread_local! {
    static DEFLATERS: RefCell<[Option<Deflater>; 2]> = const { RefCell::new([None, None]) };
}

/// No message refers to an earlier one, so one compressor serves all connections of a thread.
struct Deflater {
    stream: Compress,
    output: Vec<u8>,
}

impl Deflater {
    fn new(window_bits: u8) -> Self {
        Self {
            stream: Compress::new_with_window_bits(Compression::new(2), false, window_bits),
            output: Vec::new(),
        }
    }

    fn shrink(&mut self, payload: &[u8]) -> Option<&[u8]> {
        self.stream.reset();
        self.output.reserve(payload.len());
        let flush = FlushCompress::Sync;
        self.stream.compress_vec(payload, &mut self.output, flush).ok()?;
        // With room left over, the flush is complete.
        let whole = self.stream.total_in() == payload.len() as u64;
        let shrunk = whole && self.output.len() < payload.len();
        self.output.strip_suffix(&TAIL).filter(|_| shrunk)
    }
}

/// Hands `then` the compressed payload, or `None` if it is better sent as it is.
pub(super) fn compress(payload: &[u8], window_bits: u8, then: impl FnOnce(Option<&[u8]>)) {
    if payload.len() < SHORTEST_COMPRESSED {
        return then(None);
    }
    DEFLATERS.with_borrow_mut(|deflaters| {
        let deflater = &mut deflaters[usize::from(window_bits == WIDE_BITS)];
        let deflater = deflater.get_or_insert_with(|| Deflater::new(window_bits));
        then(deflater.shrink(payload));
        deflater.output.clear();
        deflater.output.shrink_to(KEPT_BYTES);
    });
}

/// One connection's decompressor. It keeps its history, which the peer's next message may use.
#[derive(Debug)]
pub(super) struct Inflater {
    stream: Decompress,
    /// Whether the last byte taken ended a final block, behind which no tail belongs.
    ended: bool,
}

impl Inflater {
    pub fn new() -> Self {
        Self { stream: Decompress::new(false), ended: false }
    }

    /// Appends what `input` inflates to, and gives up as soon as `out` is longer than `limit`.
    pub fn push(&mut self, mut input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Close> {
        let mut output_pending = false;
        while output_pending || !input.is_empty() {
            if out.len() == out.capacity() {
                let allowed = limit.saturating_add(1) - out.len();
                out.reserve_exact(out.len().max(4096).min(allowed));
            }
            let before = self.stream.total_in();
            let status = (self.stream.decompress_vec(input, out, FlushDecompress::None))
                .map_err(|_| Close::new(Close::INVALID_DATA, "compressed data is corrupt"))?;
            if out.len() > limit {
                return Err(Close::too_big(limit));
            }
            input = &input[(self.stream.total_in() - before) as usize..];
            self.ended = status == Status::StreamEnd;
            output_pending = !self.ended && out.len() == out.capacity();
            if self.ended {
                self.stream.reset(false);
            }
        }
        Ok(())
    }

    /// Ends a message.
    pub fn finish(&mut self, out: &mut Vec<u8>, limit: usize) -> Result<(), Close> {
        let tail: &[u8] = if self.ended { &[] } else { &TAIL };
        self.push(tail, out, limit)
    }
}
