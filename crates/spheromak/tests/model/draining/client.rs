//! A client that counts its requests: those it has made, those that have arrived, and those answered.

use super::server::{KINDS, Kind};
use crate::far_end::{Ending, FarEnd, Goodbye};

/// What a client does once the drain has begun.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// It finishes the request that it has begun, and reads.
    Polite,
    /// It keeps asking, and each of its writes ends in the middle of a request.
    Endless,
    /// If it has begun a request, it never finishes it.
    Stuck,
}

pub struct Client {
    pub manner: Manner,
    end: FarEnd,
    /// Requests that wait for the handshake.
    unsent: Vec<u8>,
    /// The end of a request whose start has been sent.
    withheld: Option<String>,
    /// The whole requests that it has made.
    asked: usize,
    answered: usize,
    /// How many requests the server must answer, or else reset the connection.
    owed: usize,
    /// The start of a further request had reached the server when the drain began.
    had_begun: bool,
    unparsed: Vec<u8>,
}

impl Client {
    pub fn new(end: FarEnd, manner: Manner) -> Self {
        let (unsent, unparsed) = Default::default();
        let withheld = None;
        Self {
            manner,
            end,
            unsent,
            withheld,
            asked: 0,
            answered: 0,
            owed: 0,
            had_begun: false,
            unparsed,
        }
    }

    /// Finishes the request that it has begun, and begins another.
    pub fn begin_request(&mut self, kind: Kind) {
        self.finish_request();
        self.unsent.extend(format!("{} ", self.asked).bytes());
        self.withheld = Some(format!("{}\n", KINDS.iter().position(|&it| it == kind).unwrap()));
    }

    pub fn finish_request(&mut self) {
        if let Some(rest) = self.withheld.take() {
            self.unsent.extend(rest.bytes());
            self.asked += 1;
        }
    }

    /// Notes what has reached the server. Call it only before the drain or the stop.
    pub fn note_arrivals(&mut self) {
        if self.unsent.is_empty() && self.end.is_delivered() {
            self.owed = self.asked;
            self.had_begun = self.withheld.is_some();
        }
    }

    /// The server is to drain in peace, so it also owes a new client its first request.
    pub fn expect_first_answer(&mut self) {
        self.owed = self.owed.max(self.asked.min(1));
    }

    /// Returns whether the socket took anything.
    pub fn write(&mut self) -> bool {
        if self.end.can_send() {
            self.end.send(&std::mem::take(&mut self.unsent));
        }
        self.end.write()
    }

    /// Returns whether anything came.
    pub fn read(&mut self) -> bool {
        let Some(bytes) = self.end.read(&mut [0; 8192]) else {
            return false;
        };
        self.unparsed.extend(bytes);
        while let Some(end) = memchr::memchr(b'\n', &self.unparsed) {
            let line: Vec<_> = self.unparsed.drain(..=end).collect();
            let start = format!("{} ", self.answered);
            assert!(line.starts_with(start.as_bytes()), "reply {start}is missing");
            self.answered += 1;
        }
        if self.has_ended() && self.manner == Manner::Polite && self.end.can_send() {
            self.end.finish(Goodbye::FinOnly);
        }
        true
    }

    pub fn has_ended(&self) -> bool {
        self.end.ending.is_some()
    }

    /// Checks how its stream has ended. `may_be_cut` says that a stop or the deadline had the right to cut it.
    pub fn check(&self, who: usize, may_be_cut: bool) {
        let Self { manner, answered, owed, end: FarEnd { ending, .. }, .. } = self;
        let story = format!("{who} ({manner:?}) got {answered} of {owed} replies and {ending:?}");
        let is_whole = *answered >= owed + usize::from(self.had_begun) && self.unparsed.is_empty();
        match ending.expect(&story) {
            Ending::Reset if may_be_cut => {}
            // What it sends behind the server's close is met with a reset.
            Ending::Reset if *manner == Manner::Endless => assert!(is_whole, "{story}"),
            Ending::Reset => panic!("{story}"),
            Ending::Clean | Ending::Unmarked => assert!(is_whole, "{story}, which looks whole"),
        }
    }

    /// Checks that only the request which it never finished is unanswered.
    pub fn check_answers(&self, who: usize) {
        assert!(self.answered >= self.owed, "{who} got {} of {}", self.answered, self.owed);
    }
}
