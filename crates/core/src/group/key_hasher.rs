//! Hashes a key by its value, whichever type holds it.

use std::hash::{DefaultHasher, Hasher};

/// What `str` puts behind its bytes when it is hashed.
const END_OF_TEXT: i128 = 0xff;

/// Gives the same hash for the same bytes in a string or a slice, and for the same number in
/// integers of any width, also inside a tuple or a struct.
///
/// The standard library hashes a slice as its length and then its bytes, and a string as its bytes
/// and then 0xff. This leaves out both additions. It cannot tell them from a key's own numbers of the
/// same value in the same place, so it leaves those out too, which only makes a few keys collide.
#[derive(Clone, Default)]
pub(super) struct KeyHasher {
    inner: DefaultHasher,
    /// The last number, which is held back because it may be the length of the bytes that come next.
    held: Option<i128>,
    is_behind_bytes: bool,
}

impl KeyHasher {
    fn write_number(&mut self, number: i128) {
        let is_end_of_text = self.is_behind_bytes && number == END_OF_TEXT;
        if is_end_of_text || self.held == Some(number) {
            return;
        }
        self.write_held();
        (self.held, self.is_behind_bytes) = (Some(number), false);
    }

    fn write_held(&mut self) {
        if let Some(number) = self.held.take() {
            self.inner.write_i128(number);
        }
    }
}

macro_rules! write_numbers {
    ($($method:ident: $type:ty,)*) => {$(
        fn $method(&mut self, number: $type) {
            self.write_number(number as i128);
        }
    )*};
}

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        if self.held == Some(bytes.len() as i128) {
            self.held = None;
        }
        self.write_held();
        self.inner.write(bytes);
        self.is_behind_bytes = true;
    }

    fn finish(&self) -> u64 {
        let mut finished = self.clone();
        finished.write_held();
        finished.inner.finish()
    }

    write_numbers! {
        write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64, write_u128: u128,
        write_i8: i8, write_i16: i16, write_i32: i32, write_i64: i64, write_i128: i128,
        write_usize: usize, write_isize: isize,
    }
}
