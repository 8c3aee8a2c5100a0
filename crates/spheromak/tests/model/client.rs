//! The far end of a connection, which asks in lines. It reads and writes only when the program says so.

use spheromak::testing::{Peer, PeerListener};

use crate::actor::request_line;
use crate::dialect::{NEWLINE, NUL, ending_after};
use crate::far_end::{Ending, FarEnd, Goodbye};
use crate::filters::Record;
use crate::ledger::{Ledger, check};
use crate::program::Request;
use crate::transport::Layer;

#[derive(Default)]
pub struct Client {
    who: usize,
    /// Where the server's outbound connection is to arrive.
    listener: Option<PeerListener>,
    end: Option<FarEnd>,
    /// How many changes of dialect it has asked for.
    dialect_changes: usize,
    /// Requests that wait for the connection or its handshake.
    unsent: Vec<u8>,
    /// The start of a line.
    unparsed: Vec<u8>,
    pings: usize,
    /// It has made the server's filter fail on input, and has done that filter no other harm.
    awaits_alert: bool,
    /// It says this behind what is unsent.
    pub goodbye: Option<Goodbye>,
    /// It has read an EOF or an error, or has left.
    pub has_ended: bool,
}

impl Client {
    pub fn new(who: usize) -> Self {
        Self { who, ..Self::default() }
    }

    pub fn attach(&mut self, ledger: &mut Ledger, peer: Peer) {
        let has_dialled = self.listener.is_none();
        let end = self.end.insert(FarEnd::new(peer, ledger.transport, has_dialled));
        if has_dialled {
            ledger.by_address.insert(end.address, self.who);
        }
    }

    pub fn wait_on(&mut self, listener: PeerListener) {
        self.listener = Some(listener);
    }

    pub fn ask(&mut self, ledger: &mut Ledger, request: Request) {
        if self.goodbye.is_some() {
            return;
        }
        let requests = &mut ledger.accounts[self.who].requests;
        self.unsent.extend(request_line(requests.len()).as_bytes());
        self.unsent.push(ending_after(self.dialect_changes));
        self.dialect_changes += usize::from(matches!(request, Request::ChangeDialect));
        requests.push(request);
        ledger.accounts[self.who].asked_at.push(ledger.now);
    }

    /// Sends a record to the server's envelope at that depth, if it has one there.
    pub fn say(&mut self, ledger: &mut Ledger, depth: usize, record: Record) {
        if !self.end.as_mut().is_some_and(|end| end.say(depth, record)) {
            return;
        }
        let account = &mut ledger.accounts[self.who];
        if record != Record::Ping {
            self.awaits_alert = record == Record::Poison && account.is_live();
        }
        match record {
            Record::Ping => self.pings += 1,
            Record::Poison | Record::Jam => account.disrupt("error"),
            Record::Bomb => account.disrupt("panicked"),
            _ => unreachable!("{record:?} is not for a program to send"),
        }
    }

    /// Writes what the socket takes.
    pub fn write(&mut self, ledger: &mut Ledger) {
        if let Some(peer) = self.listener.as_ref().and_then(PeerListener::try_accept) {
            self.attach(ledger, peer);
        }
        // Most clients shake hands without being told to read, so that their programs get further.
        if self.who % 4 != 3 && self.end.as_ref().is_some_and(|end| !end.is_ready()) {
            self.read(ledger, &mut [0; 128]);
        }
        let Some(end) = &mut self.end else {
            return;
        };
        if end.can_send() {
            end.send(&std::mem::take(&mut self.unsent));
            if let Some(goodbye) = self.goodbye {
                end.finish(goodbye);
                // A scrambler has no marker, so a stream through one never counts as whole.
                let has_markers = goodbye != Goodbye::FinOnly
                    && !ledger.transport.layers.contains(&Layer::Scrambler);
                ledger.accounts[self.who].has_sent_markers = has_markers;
            }
        }
        ledger.events += usize::from(end.write());
    }

    /// Reads at most as much as `buffer` holds.
    pub fn read(&mut self, ledger: &mut Ledger, buffer: &mut [u8]) {
        let Some(end) = &mut self.end else {
            return;
        };
        let Some(bytes) = end.read(buffer) else {
            return;
        };
        ledger.events += 1;
        let Some(ending) = end.ending else {
            return self.take(ledger, &bytes);
        };
        self.has_ended = true;
        let account = &ledger.accounts[self.who];
        let is_excused = account.is_disrupted || account.id.is_none();
        let is_clean = ending == Ending::Clean && self.unparsed.is_empty() && account.is_closing;
        check!(ledger, is_clean || is_excused, "{}'s stream ended: {ending:?}", self.who);

        // A filter that fails is flushed once more, unless something else has ended the output first.
        let has_other_cause = account.causes.len() > 1
            || account.requests.iter().any(|request| matches!(request, Request::Fail));
        let is_alert_due = self.awaits_alert && !has_other_cause && !account.has_half_closed;
        let has_alert = end.envelopes().any(|envelope| envelope.has_alert);
        check!(ledger, has_alert || !is_alert_due, "{} got no alert", self.who);
    }

    fn take(&mut self, ledger: &mut Ledger, bytes: &[u8]) {
        let (mut start, mut searched) = (0, self.unparsed.len());
        self.unparsed.extend(bytes);
        while let Some(found) = memchr::memchr2(NEWLINE, NUL, &self.unparsed[searched..]) {
            let end = searched + found;
            ledger.received(self.who, &self.unparsed[start..end], self.unparsed[end]);
            searched = end + 1;
            start = searched;
        }
        self.unparsed.drain(..start);
    }

    /// Whether the server's filters have answered all its pings.
    pub fn has_all_pongs(&self) -> bool {
        let envelopes = self.end.iter().flat_map(FarEnd::envelopes);
        envelopes.map(|envelope| envelope.pongs).sum::<usize>() == self.pings
    }

    pub fn leave(&mut self, ledger: &mut Ledger, resets: bool) {
        if let Some(end) = self.end.take() {
            self.has_ended = true;
            ledger.accounts[self.who].disrupt("io");
            if resets {
                end.reset();
            }
        }
    }

    pub fn port(&self) -> Option<u16> {
        let listening = self.listener.as_ref().and_then(|listener| listener.address().ip());
        Some(listening.or(self.end.as_ref().map(|end| end.address))?.port())
    }
}
