use super::{Codec, Decoded, Message};
use crate::Result;

/// Records of exactly `N` bytes, which is also the size limit. A message of any other size is an
/// error, since it would shift every record behind it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fixed<const N: usize>;

impl<const N: usize> Codec for Fixed<N> {
    type Frame<'a> = &'a [u8; N];

    #[inline]
    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<&'a [u8; N]>> {
        const { assert!(N > 0, "a record needs at least one byte") };
        let record = input.first_chunk();
        Ok(record.map_or(Decoded::Incomplete, |record| Decoded::Frame(record, N)))
    }

    fn encode(message: Message<'_>, out: &mut Vec<u8>) -> Result<()> {
        let length = message.payload.len();
        if length != N {
            return Err(format!("a message of {length} bytes is not a record of {N}").into());
        }
        out.extend_from_slice(message.payload);
        Ok(())
    }
}
