//! Outbound connections.

use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use spheromak_driver::{Address, SocketOptions};

use super::Flags;
use super::deadlines::Deadline;
use crate::filter::Recipe;
use crate::group::{Content, Group, Phase, Work};
use crate::proxy_protocol::{Header, Version};
use crate::session::Session;
use crate::{CloseReason, ConnId, Endpoint, Filter, Reactor, Result, host};

/// Where to connect, and how. A string such as `"example.com:443"` or `"unix:/run/app.sock"`
/// converts to one, and so does an address.
#[derive(Clone)]
#[must_use]
pub struct Target {
    endpoint: Endpoint,
    timeout: Duration,
    options: SocketOptions,
    pub(crate) filters: Recipe,
    preamble: Vec<u8>,
}

impl Target {
    /// A target on default settings.
    pub fn new(endpoint: impl Into<Endpoint>) -> Self {
        Self {
            endpoint: endpoint.into(),
            timeout: Duration::from_secs(10),
            options: SocketOptions::new(),
            filters: Recipe::default(),
            preamble: Vec::new(),
        }
    }

    /// The time for resolving and connecting, which the addresses share. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the socket's options, such as TCP keepalive.
    pub fn options(self, options: SocketOptions) -> Self {
        Self { options, ..self }
    }

    /// Passes the connection's bytes through a filter from `make`. Filters stack: TLS is next
    /// to the wire, and each call adds one on the handler's side of those before it.
    pub fn filter<F: Filter>(
        mut self,
        make: impl Fn() -> Result<F> + Send + Sync + 'static,
    ) -> Self {
        self.filters.add(make);
        self
    }

    /// Sends a [PROXY protocol](crate::proxy_protocol) header first, ahead of TLS too.
    pub fn proxy_header(self, header: &Header, version: Version) -> Self {
        Self { preamble: header.encode(version), ..self }
    }

    /// Where it connects.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl<E: Into<Endpoint>> From<E> for Target {
    fn from(endpoint: E) -> Self {
        Self::new(endpoint)
    }
}

type Done = Box<dyn FnOnce(&mut Reactor, &mut dyn Any, Result<ConnId, &CloseReason>) + Send>;

pub(crate) struct Dial {
    untried: VecDeque<Address>,
    options: SocketOptions,
    deadline: u64,
    last_error: Option<io::Error>,
    done: Option<Done>,
}

impl Reactor {
    pub(crate) fn dial(
        &mut self,
        target: Target,
        session: Box<dyn Session>,
        done: Option<Done>,
    ) -> ConnId {
        if self.connections.is_closed {
            return ConnId::NOBODY;
        }
        self.group.add_load(self.loop_index());
        let slot = self.add_connection(session, Flags::CONNECTING);
        let (id, deadline) = (self.connections[slot].id, self.deadline_in(target.timeout));
        self.extra(slot).dial = Some(Box::new(Dial {
            untried: VecDeque::new(),
            options: target.options,
            deadline,
            last_error: None,
            done,
        }));
        match target.filters.make() {
            Ok(Some(filter)) => self.install_filter(slot, filter),
            Ok(None) => {}
            Err(error) => self.kill(slot, CloseReason::Error(error)),
        }
        if self.phase == Phase::Stopping {
            self.kill(slot, CloseReason::Shutdown);
        }
        if !target.preamble.is_empty() {
            self.send_preamble(slot, &target.preamble);
        }
        if target.endpoint.needs_lookup() {
            self.set_deadline(slot, Deadline::Connect, target.timeout);
            let look_up = move |group: &Group| {
                group.post(id, Content::Resolved(host::resolve(&group.host, &target.endpoint)))
            };
            self.work.push(Work::Loose(Box::new(look_up)));
        } else {
            self.resolved(slot, target.endpoint.resolve());
        }
        id
    }

    pub(crate) fn resolved(&mut self, slot: u32, addresses: io::Result<Vec<Address>>) {
        let Some(dial) = &mut self.extra(slot).dial else {
            return;
        };
        match addresses {
            Ok(addresses) => dial.untried = addresses.into(),
            Err(error) => dial.last_error = Some(error),
        }
        self.try_next_address(slot);
    }

    pub(super) fn try_next_address(&mut self, slot: u32) {
        let Some(mut dial) = self.extra(slot).dial.take() else {
            return;
        };
        while !self.has(slot, Flags::ATTACHED | Flags::DEAD) {
            let left = dial.deadline.saturating_sub(self.clock());
            let Some(address) = dial.untried.pop_front().filter(|_| left > 0) else {
                self.kill(
                    slot,
                    dial.last_error.take().map_or(CloseReason::TimedOut, CloseReason::Io),
                );
                break;
            };
            dial.last_error = self
                .guard("setting a socket's options", |reactor| {
                    reactor.driver.connect(slot, &address, &dial.options)
                })
                .unwrap_or_else(|| Err(io::Error::other("setting the socket's options panicked")))
                .err();
            if dial.last_error.is_none() {
                self.set(slot, Flags::ATTACHED);
                let share = left / (dial.untried.len() as u64 + 1);
                self.set_deadline(slot, Deadline::Connect, Duration::from_nanos(share));
            }
        }
        self.extra(slot).dial = Some(dial);
    }

    pub(crate) fn connected(&mut self, slot: u32, result: io::Result<()>) {
        if self.has(slot, Flags::RELEASING | Flags::DEAD) {
            return;
        }
        self.clear_deadline(slot);
        match (result, &mut self.attend(slot).dial) {
            (Err(error), Some(dial)) => {
                dial.last_error = Some(error);
                self.release(slot);
            }
            _ => {
                self.clear(slot, Flags::CONNECTING);
                if self.has(slot, Flags::FILTERED) {
                    self.start_handshake(slot);
                }
            }
        }
    }

    pub(super) fn connect_timed_out(&mut self, slot: u32) {
        if self.has(slot, Flags::ATTACHED) {
            self.release(slot)
        } else {
            self.kill(slot, CloseReason::TimedOut)
        }
    }

    pub(super) fn report_dial(
        &mut self,
        state: &mut dyn Any,
        slot: u32,
        result: Result<ConnId, &CloseReason>,
    ) {
        if let Some(done) =
            self.connections[slot].extra.as_mut().and_then(|extra| extra.dial.take()?.done)
        {
            self.guard("a connect callback", |reactor| done(reactor, state, result));
        }
    }
}
