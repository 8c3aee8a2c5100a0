//! Where the records of a TLS stream begin and end. rustls does not say whether it holds a part of one.

/// A record starts with its type, two bytes of version, and two bytes of length.
const HEADER_BYTES: u8 = 5;

#[derive(Debug, Default)]
pub(super) struct Records {
    /// How much of the present record's header has come. It is zero between two records.
    header_bytes: u8,
    /// The last two bytes of the header so far. Behind the header, the bytes that the record lacks.
    length: u16,
}

impl Records {
    /// Follows the next bytes of the stream.
    pub(super) fn follow(&mut self, mut wire: &[u8]) {
        while let [first, rest @ ..] = wire {
            if self.header_bytes < HEADER_BYTES {
                self.header_bytes += 1;
                self.length = self.length << 8 | u16::from(*first);
                wire = rest;
            } else {
                let count = wire.len().min(usize::from(self.length));
                self.length -= count as u16;
                wire = &wire[count..];
            }
            if self.header_bytes == HEADER_BYTES && self.length == 0 {
                self.header_bytes = 0;
            }
        }
    }

    pub(super) fn is_mid_record(&self) -> bool {
        self.header_bytes > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_records_are_found_however_the_stream_is_cut() {
        let stream =
            [&[23, 3, 3, 0, 2, 9, 9][..], &[23, 3, 3, 0, 0], &[23, 3, 3, 1, 0], &[7; 256]].concat();
        for piece_bytes in 1..=stream.len() {
            let (mut records, mut position) = (Records::default(), 0);
            for piece in stream.chunks(piece_bytes) {
                records.follow(piece);
                position += piece.len();
                assert_eq!(records.is_mid_record(), ![7, 12, 273].contains(&position));
            }
        }
    }
}
