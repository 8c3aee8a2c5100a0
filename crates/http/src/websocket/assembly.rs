//! Messages that cannot be lent from the input: fragmented, compressed, or cut by a read.

use std::cell::RefCell;

use super::deflate::Inflater;
use super::frame::{self, Header, Mask};
use super::{Close, Message};

/// What a thread keeps of finished assemblies, so that the next ones allocate nothing.
const SPARE_COUNT: usize = 256;
const SPARE_BYTES: usize = 4 * 1024 * 1024;

#[derive(Default)]
struct Spares {
    #[expect(clippy::vec_box, reason = "the boxes are reused too")]
    assemblies: Vec<Box<Assembly>>,
    bytes: usize,
}

thread_local! {
    static SPARES: RefCell<Spares> = RefCell::default();
}

/// Frees the spare assemblies of this thread. The loop calls it when a busy spell is over.
pub(super) fn drop_spares() {
    SPARES.take();
}

/// The frame whose payload is arriving.
#[derive(Debug)]
struct Arriving {
    left: u64,
    /// Turned so that it starts at the next byte.
    mask: Option<Mask>,
    is_final: bool,
}

/// One message being put together. It grows with what arrives, never by an announced length.
#[derive(Debug, Default)]
pub(super) struct Assembly {
    bytes: Vec<u8>,
    /// How many of the bytes are known to be UTF-8.
    checked: usize,
    arriving: Option<Arriving>,
    is_text: bool,
    is_compressed: bool,
    is_complete: bool,
}

impl Assembly {
    /// Begins the message whose first frame has this header.
    pub fn begin(header: &Header) -> Box<Self> {
        let spare = SPARES.with_borrow_mut(|spares| {
            let spare = spares.assemblies.pop()?;
            spares.bytes -= spare.bytes.capacity();
            Some(spare)
        });
        let mut assembly = spare.unwrap_or_default();
        assembly.is_text = header.opcode() == frame::TEXT;
        assembly.is_compressed = header.first & frame::COMPRESSED != 0;
        assembly
    }

    pub fn recycle(mut self: Box<Self>) {
        self.bytes.clear();
        self.checked = 0;
        self.is_complete = false;
        SPARES.with_borrow_mut(|spares| {
            let bytes = spares.bytes + self.bytes.capacity();
            if bytes <= SPARE_BYTES && spares.assemblies.len() < SPARE_COUNT {
                spares.bytes = bytes;
                spares.assemblies.push(self);
            }
        });
    }

    pub fn is_mid_frame(&self) -> bool {
        self.arriving.is_some()
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Admits the next frame, unless it would take the message over the limit.
    pub fn expect(&mut self, header: &Header, limit: usize) -> Result<(), Close> {
        if !self.is_compressed && header.length > (limit - self.bytes.len()) as u64 {
            return Err(Close::too_big(limit));
        }
        self.arriving =
            Some(Arriving { left: header.length, mask: header.mask, is_final: header.is_final() });
        Ok(())
    }

    /// Takes what `input` holds of the arriving frame, and says how many bytes that was.
    pub fn take(
        &mut self,
        input: &mut [u8],
        inflater: &mut Option<Box<Inflater>>,
        limit: usize,
    ) -> Result<usize, Close> {
        let Some(arriving) = &mut self.arriving else {
            return Ok(0);
        };
        let count = arriving.left.min(input.len() as u64) as usize;
        let piece = &mut input[..count];
        frame::toggle_mask(piece, arriving.mask);
        if arriving.is_final && !self.is_compressed && count > self.bytes.spare_capacity_mut().len()
        {
            // Doubles, but not past the end of the message.
            let step = self.bytes.len().max(count) as u64;
            self.bytes.reserve_exact(arriving.left.min(step) as usize);
        }
        arriving.left -= count as u64;
        if let Some(mask) = &mut arriving.mask {
            mask.rotate_left(count % 4);
        }
        if arriving.left == 0 {
            self.is_complete = arriving.is_final;
            self.arriving = None;
        }

        if self.is_compressed {
            let inflater = inflater.get_or_insert_with(|| Box::new(Inflater::new()));
            inflater.push(piece, &mut self.bytes, limit)?;
            if self.is_complete {
                inflater.finish(&mut self.bytes, limit)?;
            }
        } else {
            self.bytes.extend_from_slice(piece);
        }
        if self.is_text && !self.is_complete {
            self.check_text_so_far()?;
        }
        Ok(count)
    }

    /// Refuses bad text at its first bad byte, without waiting for the rest.
    fn check_text_so_far(&mut self) -> Result<(), Close> {
        self.checked += match simdutf8::compat::from_utf8(&self.bytes[self.checked..]) {
            Ok(text) => text.len(),
            Err(cut_short) if cut_short.error_len().is_none() => cut_short.valid_up_to(),
            Err(_) => return Err(Close::not_utf8()),
        };
        Ok(())
    }

    pub fn message(&self) -> Result<Message<'_>, Close> {
        Message::checked(self.is_text, &self.bytes)
    }
}
