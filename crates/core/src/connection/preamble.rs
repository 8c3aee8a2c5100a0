//! The PROXY protocol's header, which precedes all else on a connection, TLS too.

use std::any::Any;

use super::{Connection, Flags};
use crate::proxy_protocol::Header;
use crate::{CloseReason, Reactor};

#[derive(Default)]
pub(crate) struct Preamble {
    /// The input so far, until the header is whole.
    input: Vec<u8>,
    header: Header,
}

impl Connection<'_> {
    /// What the gateway in front has said, if the listener takes the
    /// [PROXY protocol](crate::Listener::proxy_protocol).
    pub fn proxy_header(&self) -> Option<&Header> {
        Some(&self.reactor.connections[self.slot].extra.as_ref()?.preamble.as_ref()?.header)
    }
}

impl Reactor {
    pub(super) fn receive_preamble(&mut self, state: &mut dyn Any, slot: u32, input: &mut [u8]) {
        let preamble = self.extra(slot).preamble.get_or_insert_default();
        let earlier = preamble.input.len();
        preamble.input.extend_from_slice(input);
        let rest = match Header::parse(&preamble.input) {
            Ok(Some((header, length))) => {
                **preamble = Preamble { input: Vec::new(), header };
                &mut input[length - earlier..]
            }
            Ok(None) => return,
            Err(error) => {
                preamble.input = Vec::new();
                return self.kill(slot, CloseReason::Error(error.into()));
            }
        };
        self.clear(slot, Flags::AWAITS_HEADER);
        self.touch(slot);
        self.open_if_ready(state, slot);
        match rest {
            [] => {}
            _ if self.has(slot, Flags::FILTERED) => self.receive_filtered(state, slot, rest),
            _ => self.take_input(state, slot, rest),
        }
    }

    /// Queues bytes that no filter sees, on a connection that has no output yet.
    pub(super) fn send_preamble(&mut self, slot: u32, bytes: &[u8]) {
        let mut batch = self.connections.outputs.take();
        batch.buffer().extend_from_slice(bytes);
        self.take_back(slot, batch);
    }
}
