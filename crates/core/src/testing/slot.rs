//! One stream in the simulated driver. It takes each liberty that some real back end takes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use spheromak_driver::{Address, Event, Outgoing, Sent};

use super::chance::Chance;
use super::kernel::{Machine, Socket};

/// The most receives in one turn, and after a pause.
const BURST: usize = 3;

#[derive(Default)]
pub(super) struct Slot {
    /// `None` until a connect has succeeded.
    pub(super) socket: Option<Socket>,
    pub(super) connecting: Option<Address>,
    is_reading: bool,
    /// Receives that may still complete although reading is off.
    late_receives: usize,
    has_ended: bool,
    sending: Option<Sending>,
    pub(super) is_releasing: bool,
}

enum Sending {
    Waiting(Box<Outgoing>),
    /// The bytes have left, and the loop is yet to hear so.
    Unreported(Sent),
}

impl Slot {
    pub(super) fn set_reading(&mut self, reading: bool, chance: &mut Chance) {
        if std::mem::replace(&mut self.is_reading, reading) && chance.delays() {
            self.late_receives = 1 + chance.below(BURST);
        }
    }

    pub(super) fn send(&mut self, batch: Box<Outgoing>, chance: &mut Chance) -> Option<Sent> {
        assert!(self.is_writable() && !batch.is_empty(), "a batch breaks the driver's contract");
        self.sending = Some(Sending::Waiting(batch));
        if chance.delays() { None } else { self.transmit(chance) }
    }

    /// Whether the driver's contract allows a send or a shutdown.
    pub(super) fn is_writable(&self) -> bool {
        self.socket.is_some() && self.sending.is_none() && !self.is_releasing
    }

    fn is_unreported(&self) -> bool {
        matches!(self.sending, Some(Sending::Unreported(_)))
    }

    /// Does what the kernel allows now. Returns whether there may be more without a change there.
    pub(super) fn poll(
        &mut self,
        slot: u32,
        machine: &Machine,
        chance: &mut Chance,
        events: &mut VecDeque<Event>,
    ) -> bool {
        if let Some(address) = self.connecting.take() {
            match machine.connect(&address) {
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                result => {
                    let result = result.map(|socket| self.socket = Some(socket));
                    events.push_back(Event::Connected(slot, result));
                }
            }
            return false;
        }
        let sends_first = chance.one_in(2);
        if sends_first {
            events.extend(self.transmit(chance).map(|sent| Event::Sent(slot, sent)));
        }
        let has_more = (0..=chance.below(BURST))
            .all(|_| self.receive(slot, chance).map(|event| events.push_back(event)).is_some());
        if !sends_first {
            events.extend(self.transmit(chance).map(|sent| Event::Sent(slot, sent)));
        }
        has_more || self.is_unreported()
    }

    /// The batch that is still out when the stream is given back.
    pub(super) fn cancel_send(&mut self) -> Option<Sent> {
        Some(match self.sending.take()? {
            Sending::Waiting(batch) => Sent { batch, result: Ok(0) },
            Sending::Unreported(sent) => sent,
        })
    }

    fn receive(&mut self, slot: u32, chance: &mut Chance) -> Option<Event> {
        if self.has_ended || (!self.is_reading && self.late_receives == 0) {
            return None;
        }
        self.late_receives = self.late_receives.saturating_sub(1);
        let socket = self.socket.as_ref()?;
        let network = &mut socket.machine.lock().network;
        let read = network.readable(socket.id).and_then(|count| {
            let mut input = vec![0; chance.part_of(count)];
            network.read(socket.id, &mut input).map(|_| input)
        });
        match read {
            Ok(input) if !input.is_empty() => Some(Event::Received(slot, input.into())),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            end => {
                self.has_ended = true;
                Some(Event::Ended(slot, end.map(drop)))
            }
        }
    }

    fn transmit(&mut self, chance: &mut Chance) -> Option<Sent> {
        let sent = match self.sending.take()? {
            Sending::Unreported(sent) => sent,
            Sending::Waiting(mut batch) => match write(self.socket.as_ref()?, &mut batch, chance) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.sending = Some(Sending::Waiting(batch));
                    return None;
                }
                result => Sent { batch, result },
            },
        };
        if chance.delays() {
            self.sending = Some(Sending::Unreported(sent));
            return None;
        }
        Some(sent)
    }
}

fn write(socket: &Socket, batch: &mut Outgoing, chance: &mut Chance) -> io::Result<usize> {
    let network = &mut socket.machine.lock().network;
    let wanted = chance.part_of(network.writable(socket.id)?.min(batch.len()));
    let mut written = 0;
    while written < wanted {
        match batch
            .consume(wanted - written, |bytes| network.write(socket.id, bytes))
            .and_then(|count| count)
        {
            Ok(count) => written += count,
            Err(error) if written == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(written)
}
