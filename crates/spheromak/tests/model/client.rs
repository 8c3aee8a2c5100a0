//! The far end of a connection. It reads and writes only when the program says so.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use spheromak::testing::{Peer, PeerListener};

use crate::actor::request_line;
use crate::dialect::{NEWLINE, NUL, ending_after};
use crate::ledger::{Ledger, check};
use crate::program::Request;
use crate::wire::Scrambler;

#[derive(Default)]
pub struct Client {
    who: usize,
    /// Where the server's outbound connection is to arrive.
    listener: Option<PeerListener>,
    peer: Option<Peer>,
    scrambler: Option<Scrambler>,
    /// How many changes of dialect it has asked for.
    dialect_changes: usize,
    unsent: Vec<u8>,
    /// The start of a line.
    unparsed: Vec<u8>,
    /// It sends EOF behind what is unsent.
    pub is_finishing: bool,
    /// It has read an EOF or an error, or has left.
    pub has_ended: bool,
}

impl Client {
    pub fn new(who: usize, is_filtered: bool) -> Self {
        Self { who, scrambler: is_filtered.then(Scrambler::default), ..Self::default() }
    }

    pub fn attach(&mut self, mut peer: Peer) {
        peer.set_timeout(Duration::ZERO);
        self.peer = Some(peer);
    }

    pub fn wait_on(&mut self, listener: PeerListener) {
        self.listener = Some(listener);
    }

    pub fn ask(&mut self, ledger: &mut Ledger, request: Request) {
        if self.is_finishing {
            return;
        }
        let requests = &mut ledger.accounts[self.who].requests;
        let mut text = request_line(requests.len());
        text.push(ending_after(self.dialect_changes).into());
        self.dialect_changes += usize::from(matches!(request, Request::ChangeDialect));
        requests.push(request);
        match &mut self.scrambler {
            Some(scrambler) => scrambler.outgoing.apply(text.as_bytes(), &mut self.unsent),
            None => self.unsent.extend(text.as_bytes()),
        }
    }

    /// Writes what the socket takes.
    pub fn write(&mut self, ledger: &mut Ledger) {
        if let Some(peer) = self.listener.as_ref().and_then(PeerListener::try_accept) {
            self.attach(peer);
        }
        let Some(peer) = &mut self.peer else {
            return;
        };
        // After an error, what went wrong shows in what is read.
        if !self.unsent.is_empty()
            && let Ok(count) = peer.write(&self.unsent)
        {
            self.unsent.drain(..count);
            ledger.events += 1;
        }
        if self.unsent.is_empty() && self.is_finishing {
            _ = peer.shutdown_write();
        }
    }

    /// Reads at most as much as `buffer` holds.
    pub fn read(&mut self, ledger: &mut Ledger, buffer: &mut [u8]) {
        let Some(peer) = self.peer.as_mut().filter(|_| !self.has_ended) else {
            return;
        };
        match peer.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Ok(count @ 1..) => self.take(ledger, &buffer[..count]),
            end => {
                self.has_ended = true;
                let account = &ledger.accounts[self.who];
                let is_excused = account.is_disrupted || account.id.is_none();
                let is_clean = end.is_ok() && self.unparsed.is_empty() && account.is_closing;
                check!(ledger, is_clean || is_excused, "{}'s stream ended in {end:?}", self.who);
            }
        }
        ledger.events += 1;
    }

    fn take(&mut self, ledger: &mut Ledger, bytes: &[u8]) {
        let (mut start, mut searched) = (0, self.unparsed.len());
        match &mut self.scrambler {
            Some(scrambler) => scrambler.incoming.apply(bytes, &mut self.unparsed),
            None => self.unparsed.extend(bytes),
        }
        while let Some(found) = memchr::memchr2(NEWLINE, NUL, &self.unparsed[searched..]) {
            let end = searched + found;
            ledger.received(self.who, &self.unparsed[start..end], self.unparsed[end]);
            searched = end + 1;
            start = searched;
        }
        self.unparsed.drain(..start);
    }

    pub fn leave(&mut self, ledger: &mut Ledger, resets: bool) {
        if let Some(peer) = self.peer.take() {
            self.has_ended = true;
            ledger.accounts[self.who].disrupt("io");
            if resets {
                peer.reset();
            }
        }
    }

    pub fn port(&self) -> Option<u16> {
        let listening = self.listener.as_ref().map(|listener| listener.address().clone());
        Some(listening.or(self.peer.as_ref().map(Peer::address))?.ip()?.port())
    }
}
