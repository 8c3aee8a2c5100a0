//! How a key and its value lie in memory.

use std::mem;

use spheromak::Bytes;

use super::disposal::dispose;

/// A value of this size or more is shared with the replies that return it, rather than copied.
const SHARED_BYTES: usize = 4096;
/// Giving a value of this size back to the system takes about a millisecond.
const SLOW_TO_FREE_BYTES: usize = 8 * 1024 * 1024;

/// A stored value, as a command reads it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// A reply copies it.
    Small(&'a [u8]),
    /// A reply keeps a reference to it, which stays valid if the key changes.
    Shared(&'a Bytes),
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

/// A key and its value.
pub enum Content {
    /// The key and then the value, so that a lookup follows one pointer.
    Joined {
        key_length: usize,
        bytes: Box<[u8]>,
    },
    Apart(Box<Apart>),
}

// Sharing large values must not make the entries of small ones larger.
const _: () = assert!(size_of::<Content>() == size_of::<(usize, Box<[u8]>)>());

pub struct Apart {
    key: Box<[u8]>,
    value: Bytes,
}

impl Content {
    pub fn new(key: &[u8], value: &[u8]) -> Self {
        let value = match value.len() {
            ..SHARED_BYTES => {
                return Self::Joined { key_length: key.len(), bytes: [key, value].concat().into() };
            }
            SHARED_BYTES..SLOW_TO_FREE_BYTES => Bytes::copy_from_slice(value),
            SLOW_TO_FREE_BYTES.. => Bytes::from_owner(FreedElsewhere(value.to_vec())),
        };
        Self::Apart(Box::new(Apart { key: key.into(), value }))
    }

    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        match self {
            Self::Joined { key_length, bytes } => &bytes[..*key_length],
            Self::Apart(apart) => &apart.key,
        }
    }

    #[inline(always)]
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Joined { key_length, bytes } => Value::Small(&bytes[*key_length..]),
            Self::Apart(apart) => Value::Shared(&apart.value),
        }
    }

    /// The bytes of the key and the value together.
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Joined { bytes, .. } => bytes.len(),
            Self::Apart(apart) => apart.key.len() + apart.value.len(),
        }
    }

    /// Replaces the value. A small one of the same length is overwritten where it lies.
    #[inline(always)]
    pub fn set_value(&mut self, value: &[u8]) {
        match self {
            Self::Joined { key_length, bytes } if bytes.len() - *key_length == value.len() => {
                bytes[*key_length..].copy_from_slice(value);
            }
            _ => *self = Self::new(self.key(), value),
        }
    }
}

/// A value that is not freed by whoever lets go of it last, which may be a loop.
struct FreedElsewhere(Vec<u8>);

impl AsRef<[u8]> for FreedElsewhere {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for FreedElsewhere {
    fn drop(&mut self) {
        dispose(mem::take(&mut self.0));
    }
}
