//! A client that never blocks, and checks each byte that it reads.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use spheromak::Address;
use spheromak::testing::Peer;

use super::handler::{FOREIGN, OWN, Order, Shared};

static SPACES: [u8; 4096] = [b' '; 4096];

pub struct Client {
    peer: Peer,
    port: u16,
    /// What it has yet to write: each entry is so many spaces, and then that text.
    unsent: VecDeque<(usize, Vec<u8>)>,
    /// The spaces that it has queued since its last order.
    unfinished_bytes: usize,
    /// For each order that is not answered, how many of the handler's own bytes are still to come.
    awaited: VecDeque<usize>,
    /// Shared bytes may be in its queue, so that the length says little of what it holds.
    may_share: bool,
    is_reset: bool,
}

impl Client {
    pub fn new(mut peer: Peer) -> Self {
        peer.set_timeout(Duration::ZERO);
        let Address::Ip(address) = peer.address() else { unreachable!("it is on TCP") };
        let (unsent, awaited) = Default::default();
        let port = address.port();
        Self { peer, port, unsent, unfinished_bytes: 0, awaited, may_share: false, is_reset: false }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn order(&mut self, shared: &Shared, order: Order) {
        let orders = &mut shared.lock().orders;
        self.unsent.push_back((0, format!("{}\n", orders.len()).into()));
        orders.push(order);
        self.awaited.push_back(order.reply_bytes());
        self.unfinished_bytes = 0;
        self.may_share |= matches!(order, Order::Share(_) | Order::Listen(_));
    }

    /// Makes its next line so much longer.
    pub fn pad(&mut self, bytes: usize) {
        self.unsent.push_back((bytes, Vec::new()));
        self.unfinished_bytes += bytes;
    }

    /// The length of the line that it has begun, if the server has been sent just that and has
    /// answered all before it.
    pub fn unfinished_bytes(&self) -> Option<usize> {
        (self.is_answered() && self.unsent.is_empty()).then_some(self.unfinished_bytes)
    }

    pub fn is_answered(&self) -> bool {
        self.awaited.is_empty()
    }

    pub fn may_share(&self) -> bool {
        self.may_share
    }

    pub fn is_reset(&self) -> bool {
        self.is_reset
    }

    /// Writes what the kernel takes. Returns whether it took anything.
    pub fn write(&mut self) -> bool {
        let mut has_moved = false;
        while let Some((spaces, text)) = self.unsent.front_mut().filter(|_| !self.is_reset) {
            let bytes = if *spaces > 0 { &SPACES[..SPACES.len().min(*spaces)] } else { &text[..] };
            match self.peer.write(bytes) {
                _ if bytes.is_empty() => _ = self.unsent.pop_front(),
                Ok(count) if *spaces > 0 => *spaces -= count,
                Ok(count) => _ = text.drain(..count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.is_reset = true,
            }
            has_moved = true;
        }
        has_moved
    }

    /// Reads what has arrived. Returns whether anything had.
    pub fn read(&mut self) -> bool {
        let mut buffer = [0; 16 * 1024];
        match self.peer.read(&mut buffer) {
            _ if self.is_reset => return false,
            Ok(0) => panic!("the stream of {} ends as if it were whole", self.port),
            Ok(count) => self.check(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            Err(_) => self.is_reset = true,
        }
        true
    }

    fn check(&mut self, bytes: &[u8]) {
        for run in bytes.chunk_by(|a, b| a == b).filter(|run| run[0] != FOREIGN) {
            if run[0] == OWN {
                let left = self.awaited.front_mut().expect("a reply to nothing");
                *left = left.checked_sub(run.len()).expect("a reply is too long");
            } else {
                for &byte in run {
                    assert_eq!((byte, self.awaited.pop_front()), (b'\n', Some(0)), "a wrong reply");
                }
            }
        }
    }
}
