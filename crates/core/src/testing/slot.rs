//! One stream in the simulated driver. It takes each liberty that some real back end takes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::Duration;

use spheromak_driver::{Address, Event, Outgoing, Sent, Spliced};

use super::chance::Chance;
use super::kernel::{Machine, Socket};

/// The most receives in one turn, after a pause, and after splicing is asked for.
const BURST: usize = 3;
/// One request to splice in this many is ignored, as by a driver that cannot make its pipe.
const IGNORES_ONE_IN: usize = 8;
/// One splice in this many reads nothing though there is input, as at an urgent byte.
const BALKS_ONE_IN: usize = 16;

#[derive(Default)]
pub(super) struct Slot {
    /// `None` until a connect has succeeded.
    pub(super) socket: Option<Socket>,
    pub(super) connecting: Option<Address>,
    /// What the socket is to have once it has connected.
    pub(super) keepalive: Option<Duration>,
    is_reading: bool,
    /// Receives that may still complete although reading is off.
    late_receives: usize,
    is_splicing: bool,
    /// Receives that may still complete although splicing is on.
    receives_before_splicing: usize,
    has_ended: bool,
    /// It reports a hang-up.
    pub(super) is_watched: bool,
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

    pub(super) fn set_splicing(&mut self, splicing: bool, chance: &mut Chance) {
        if splicing == self.is_splicing || (splicing && chance.one_in(IGNORES_ONE_IN)) {
            return;
        }
        self.is_splicing = splicing;
        self.receives_before_splicing =
            if splicing && chance.delays() { 1 + chance.below(BURST) } else { 0 };
    }

    /// Reads a part of this stream's input, and writes a part of that to `to`.
    pub(super) fn splice(&self, to: &Self, chance: &mut Chance) -> io::Result<Spliced> {
        let (Some(source), Some(sink), true) =
            (&self.socket, &to.socket, to.is_writable() && !self.is_releasing)
        else {
            panic!("a splice breaks the driver's contract");
        };
        if chance.one_in(BALKS_ONE_IN) {
            return Ok(Spliced::default());
        }
        let mut input = match read(source, chance) {
            Ok(input) if !input.is_empty() => input,
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => return Ok(Spliced::default()),
        };
        let offered = &input[..chance.part_of(input.len())];
        let (sent, error) = match sink.machine.lock().network.write(sink.id, offered) {
            Ok(sent) => (sent, None),
            Err(error) if error.kind() == ErrorKind::WouldBlock => (0, None),
            Err(error) => (0, Some(error)),
        };
        Ok(Spliced { sent, rest: input.split_off(sent), error })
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
                    let result = result.map(|socket| {
                        machine.lock().network.set_keepalive(socket.id, self.keepalive);
                        self.socket = Some(socket);
                    });
                    events.push_back(Event::Connected(slot, result));
                }
            }
            return false;
        }
        let sends_first = chance.one_in(2);
        let hangs_up_first = self.is_watched && chance.one_in(2);
        if hangs_up_first {
            events.extend(self.hang_up(slot));
        }
        if sends_first {
            events.extend(self.transmit(chance).map(|sent| Event::Sent(slot, sent)));
        }
        let has_more = self.receive_burst(slot, chance, events);
        if !sends_first {
            events.extend(self.transmit(chance).map(|sent| Event::Sent(slot, sent)));
        }
        if self.is_watched && !hangs_up_first {
            events.extend(self.hang_up(slot));
        }
        has_more || self.is_unreported()
    }

    fn hang_up(&self, slot: u32) -> Option<Event> {
        let socket = self.socket.as_ref().filter(|_| !self.is_releasing)?;
        let result = socket.machine.lock().network.hang_up(socket.id)?;
        Some(Event::HungUp(slot, result))
    }

    /// The batch that is still out when the stream is given back.
    pub(super) fn cancel_send(&mut self) -> Option<Sent> {
        Some(match self.sending.take()? {
            Sending::Waiting(batch) => Sent { batch, result: Ok(0) },
            Sending::Unreported(sent) => sent,
        })
    }

    /// Returns whether more input may be waiting.
    fn receive_burst(
        &mut self,
        slot: u32,
        chance: &mut Chance,
        events: &mut VecDeque<Event>,
    ) -> bool {
        // The contract has a failed send reported before the end of the input.
        if matches!(self.sending, Some(Sending::Unreported(Sent { result: Err(_), .. }))) {
            return true;
        }
        for _ in 0..=chance.below(BURST) {
            let Some(event) = self.receive(slot, chance) else {
                return false;
            };
            let is_left_in_socket = matches!(event, Event::Readable(_));
            events.push_back(event);
            if is_left_in_socket {
                break;
            }
        }
        true
    }

    fn receive(&mut self, slot: u32, chance: &mut Chance) -> Option<Event> {
        if self.has_ended || (!self.is_reading && self.late_receives == 0) {
            return None;
        }
        self.late_receives = self.late_receives.saturating_sub(1);
        let socket = self.socket.as_ref()?;
        if self.is_splicing && self.receives_before_splicing == 0 {
            let has_input = socket.machine.lock().network.has_input(socket.id);
            return has_input.then_some(Event::Readable(slot));
        }
        self.receives_before_splicing = self.receives_before_splicing.saturating_sub(1);
        match read(socket, chance) {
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

/// Takes a part of what has arrived. It is empty at the end of the stream.
fn read(socket: &Socket, chance: &mut Chance) -> io::Result<Vec<u8>> {
    let network = &mut socket.machine.lock().network;
    let mut input = vec![0; chance.part_of(network.readable(socket.id)?)];
    network.read(socket.id, &mut input)?;
    Ok(input)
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
