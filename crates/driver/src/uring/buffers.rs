//! The buffers that the kernel picks from when input arrives.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::BufRingEntry;

use super::ring::Ring;
use crate::Lent;

pub(super) const GROUP: u16 = 0;
pub(super) const BUFFER_BYTES: usize = 32 * 1024;

/// The kernel uses buffers in rotation, so each one more costs cache. The pool starts small, and
/// grows to `limit` when it runs dry.
pub(super) struct Buffers {
    entries: NonNull<BufRingEntry>,
    layout: Layout,
    limit: u16,
    tail: u16,
    /// By id. `Some` while the kernel may write to it, `None` while it is lent.
    provided: Vec<Option<Vec<u8>>>,
}

impl Buffers {
    /// `limit` must be a power of two.
    ///
    /// # Safety
    /// It may be dropped only while `ring` has no receive outstanding, and none may follow.
    pub(super) unsafe fn new(ring: &Ring, limit: u16) -> io::Result<Self> {
        assert!(limit.is_power_of_two());
        let size = usize::from(limit) * size_of::<BufRingEntry>();
        let layout =
            Layout::from_size_align(size, rustix::param::page_size()).map_err(io::Error::other)?;
        let layout = layout.pad_to_align();
        // SAFETY: the size is not zero.
        let memory = unsafe { alloc::alloc_zeroed(layout) };
        let entries = NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut buffers = Self { entries, layout, limit, tail: 0, provided: Vec::new() };
        // SAFETY: the memory is page-aligned, holds `limit` entries, and by the caller's promise
        // outlives every request that reads it.
        unsafe { ring.submitter().register_buf_ring_with_flags(memory as u64, limit, GROUP, 0)? };
        buffers.grow();
        Ok(buffers)
    }

    pub(super) fn len(&self) -> usize {
        self.provided.len()
    }

    pub(super) fn grow(&mut self) {
        let count = self.len() as u16;
        for id in count..self.limit.min(count + 32) {
            self.provided.push(None);
            self.give_back(Lent { buffer: Vec::new(), id });
        }
    }

    /// Takes the buffer that a completion names.
    ///
    /// # Safety
    /// The kernel must have reported writing `length` bytes to it.
    #[inline]
    pub(super) unsafe fn lend(&mut self, id: u16, length: usize) -> Lent {
        let provided = self.provided[usize::from(id)].take();
        let mut buffer = provided.expect("the kernel used a buffer that it did not have");
        // SAFETY: the kernel wrote that many bytes, and was given no more than the capacity.
        unsafe { buffer.set_len(length) };
        Lent { buffer, id }
    }

    #[inline]
    pub(super) fn give_back(&mut self, Lent { mut buffer, id }: Lent) {
        let Some(place @ None) = self.provided.get_mut(usize::from(id)) else {
            return;
        };
        buffer.clear();
        buffer.reserve_exact(BUFFER_BYTES);
        let address = place.insert(buffer).as_mut_ptr();
        let index = usize::from(self.tail & (self.limit - 1));
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `index` is below `limit`. There are at most `limit` buffers and this one was not
        // in the ring, so the kernel is done with that entry. It never writes to the ring, and
        // reads the entry again only once the new tail is stored.
        unsafe {
            let entry = self.entries.add(index).as_mut();
            entry.set_addr(address as u64);
            entry.set_len(BUFFER_BYTES as u32);
            entry.set_bid(id);
            let tail = BufRingEntry::tail(self.entries.as_ptr()).cast_mut();
            AtomicU16::from_ptr(tail).store(self.tail, Ordering::Release);
        }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` with this layout, whose caller promised that the kernel is done.
        unsafe { alloc::dealloc(self.entries.as_ptr().cast(), self.layout) };
    }
}
