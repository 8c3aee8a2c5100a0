//! Random operations on a queue, checked against a plain list of its bytes and marks.

use std::collections::VecDeque;

use bytes::Bytes;
use fastrand::Rng;
use spheromak_driver::{Outgoing, Piece};

#[derive(Default)]
struct Checked {
    queue: Outgoing,
    bytes: Vec<u8>,
    /// Each mark that has not been passed, with the number of bytes before it.
    marks: VecDeque<(u32, usize)>,
}

impl Checked {
    fn write(&mut self, random: &mut Rng) {
        let most_bytes = 1 << random.u8(..19);
        let bytes = Bytes::from(vec![random.u8(..); random.usize(..=most_bytes)]);
        match random.u8(..4) {
            0 => self.queue.buffer().extend_from_slice(&bytes),
            1 => self.queue.push_shared(&bytes),
            2 => self.queue.push_counted(&bytes),
            _ => {
                let mark = random.u32(..);
                self.queue.push_mark(mark);
                return self.marks.push_back((mark, self.bytes.len()));
            }
        }
        self.bytes.extend_from_slice(&bytes);
    }

    /// Sends a part of the front, as a connection does with a long queue, and puts the rest back.
    fn send_some(&mut self, random: &mut Rng) {
        let mut front = Outgoing::default();
        self.queue.split_front(&mut front);
        assert!(!front.is_empty() || self.bytes.is_empty());
        let count = random.usize(..=front.len());
        front.advance(count);
        front.append(&mut self.queue);
        self.queue = front;
        self.bytes.drain(..count);
        self.marks.iter_mut().for_each(|mark| mark.1 = mark.1.saturating_sub(count));
    }

    fn check(&mut self) {
        let mut rest = &self.bytes[..];
        for piece in self.queue.pieces() {
            let Piece::Bytes(bytes) = piece else { unreachable!("no file was queued") };
            rest = rest.strip_prefix(bytes).expect("the bytes are in order");
        }
        assert_eq!((rest.len(), self.queue.len()), (0, self.bytes.len()));
        let passed_count = self.marks.iter().take_while(|mark| mark.1 == 0).count();
        let passed = self.marks.drain(..passed_count).map(|mark| mark.0);
        assert!(self.queue.passed().drain(..).eq(passed));
        let footprint = self.queue.footprint();
        assert!(footprint.own_bytes + footprint.shared_bytes >= self.bytes.len());
    }
}

#[test]
fn a_queue_keeps_its_order_and_knows_its_memory() {
    for seed in 0..40 {
        let (mut random, mut checked) = (Rng::with_seed(seed), Checked::default());
        for _ in 0..300 {
            match random.u8(..20) {
                0 => checked.send_some(&mut random),
                _ => checked.write(&mut random),
            }
            checked.check();
        }
        checked.queue.advance(checked.bytes.len());
        let footprint = checked.queue.footprint();
        // What is left is one buffer and the list of chunks.
        assert_eq!(footprint.shared_bytes, 0);
        assert!(footprint.own_bytes - checked.queue.capacity() < 32 * 1024, "seed {seed}");
    }
}
