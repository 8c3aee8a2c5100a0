//! Taking input through a connection's layers to its codec, or to the other end of its link.

use super::Visit;
use crate::callback::{Fed, Notice};
use crate::connection::{AtEof, Intake};
use crate::error::CloseReason;

impl Visit<'_> {
    /// Handles input from the driver, and flushes the replies while both are in cache.
    #[inline]
    pub(crate) fn receive(&mut self, input: &mut [u8]) {
        self.reactor.deliver_waiting_publications();
        self.connection_mut().begin_receiving(input.len());
        if self.connection().has_layers() {
            self.receive_through_layers(input);
        } else {
            self.take_plain(input);
        }
        self.service();
        self.reactor.table_mut().evict_condemned();
    }

    fn receive_through_layers(&mut self, mut input: &mut [u8]) {
        if self.connection().awaits_header() {
            let Some(header_bytes) = self.connection_mut().read_header(input) else {
                return;
            };
            self.open_if_ready();
            input = &mut input[header_bytes..];
            if input.is_empty() {
                return;
            }
        }
        if !self.connection().is_filtered() {
            return self.take_plain(input);
        }
        let Some(mut unfiltered) = self.connection_mut().unfilter(input) else {
            return;
        };
        self.open_if_ready();
        if !unfiltered.bytes().is_empty() {
            self.take_plain(unfiltered.bytes());
        }
        self.connection_mut().finish_unfiltered(unfiltered);
    }

    #[inline]
    fn take_plain(&mut self, input: &mut [u8]) {
        match self.connection().intake() {
            Intake::Decode => {
                if let Some(fed) = self.feed(input, false)
                    && fed.used_bytes < input.len()
                {
                    self.reactor
                        .for_writing(self.slot)
                        .keep_input(&input[fed.used_bytes..], fed.wants_more);
                }
            }
            Intake::Relay => {
                let (links, table) = self.reactor.links_mut();
                links.relay(table, self.slot, input);
            }
            Intake::Keep => {
                self.reactor.for_writing(self.slot).keep_input(input, false);
                self.decode_buffered();
            }
            Intake::Discard => {}
        }
    }

    pub(super) fn decode_buffered(&mut self) {
        if self.connection().has_undecoded_input() && self.connection().takes_frames() {
            self.feed_buffered(false);
        }
    }

    /// Returns whether the codec wants more.
    fn feed_buffered(&mut self, is_last: bool) -> bool {
        let mut input = self.connection_mut().lend_input();
        let fed = self.feed(input.bytes(), is_last);
        let (used_bytes, wants_more) =
            fed.map_or((0, false), |fed| (fed.used_bytes, fed.wants_more));
        self.connection_mut().return_input(input, used_bytes, wants_more);
        wants_more
    }

    /// Has the codec and the handler work through `input`. Returns `None` if that closed the connection.
    #[inline]
    fn feed(&mut self, input: &mut [u8], is_last: bool) -> Option<Fed> {
        let result =
            self.call(|scope| scope.session.feed(scope.connection, scope.state, input, is_last))?;
        let fed = result.map_err(|error| self.close(CloseReason::Error(error))).ok()?;
        self.connection_mut().note_fed(&fed);
        Some(fed)
    }

    pub(super) fn report_eof(&mut self) {
        match self.connection_mut().at_eof() {
            AtEof::Nothing => return,
            AtEof::DecodeLast if self.feed_buffered(true) => {
                let error = "the peer closed in the middle of a message";
                return self.close(CloseReason::Error(error.into()));
            }
            AtEof::DecodeLast | AtEof::Report => {}
        }
        if self.connection_mut().report_eof() {
            self.notify(Notice::Eof);
        }
    }
}
