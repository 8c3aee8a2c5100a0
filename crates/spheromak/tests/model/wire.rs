//! The bytes of the model's protocol: numbered lines, and a filter over them.

use std::sync::LazyLock;

use spheromak::{Filter, Result};

use crate::program::GIANT_BYTES;

const PERIOD: usize = 89;

/// A number, and `bytes` of a pattern that depends on it and on the position.
pub fn line(number: usize, bytes: usize) -> String {
    static PATTERN: LazyLock<String> = LazyLock::new(|| {
        String::from_iter((b'!'..).take(PERIOD).map(char::from)).repeat(GIANT_BYTES / PERIOD + 2)
    });
    format!("{number} {}", &PATTERN[number % PERIOD..][..bytes])
}

/// Changes each byte by its position in the stream, so that no slip goes unseen.
#[derive(Default)]
pub struct Cipher(u8);

impl Cipher {
    pub fn apply(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        for byte in bytes {
            self.0 = (self.0 + 1) % 251;
            out.push(byte ^ self.0);
        }
    }
}

/// A filter with state in both directions, as TLS has.
#[derive(Default)]
pub struct Scrambler {
    pub incoming: Cipher,
    pub outgoing: Cipher,
}

impl Filter for Scrambler {
    fn receive(&mut self, wire: &mut [u8], plain: &mut Vec<u8>) -> Result<()> {
        self.incoming.apply(wire, plain);
        Ok(())
    }

    fn send(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<()> {
        self.outgoing.apply(plain, wire);
        Ok(())
    }

    fn flush(&mut self, _: &mut Vec<u8>) {}

    fn finish(&mut self, _: &mut Vec<u8>) {}

    fn is_ready(&self) -> bool {
        true
    }

    fn has_ended(&self) -> bool {
        false
    }
}
