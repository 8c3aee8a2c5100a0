//! The back end of simulated loops.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::mem;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::rc::Weak;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Instant;

use spheromak_driver::socket::VirtualStream;
use spheromak_driver::{
    Address, Driver, Event, Lent, Outgoing, Sent, SocketOptions, Stream, Trigger, Wait, Watch,
};

use super::chance::Chance;
use super::kernel::{Machine, Socket, Token, no_descriptors};
use super::scheduler::Scheduler;
use super::slot::Slot;

const ACCEPTS_PER_TURN: usize = 8;

/// Stands in for the eventfd: it stays rung until a wait takes it.
#[derive(Default)]
pub(super) struct Bell(AtomicBool);

impl Bell {
    pub(super) fn is_rung(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// The [`Scheduler`] does its sleeping, and lets the loop call `wait` only when that would return.
pub(super) struct Sim {
    machine: Machine,
    scheduler: Weak<Scheduler>,
    chance: Chance,
    /// Its number in the kernel.
    pub(super) number: usize,
    pub(super) bell: Arc<Bell>,
    slots: BTreeMap<u32, Slot>,
    /// Each with whether it accepts.
    listeners: BTreeMap<u64, (Socket, bool)>,
    events: VecDeque<Event>,
}

impl Sim {
    pub(super) fn new(machine: Machine, scheduler: Weak<Scheduler>, chance: Chance) -> Self {
        let number = machine.lock().add_driver();
        let (slots, listeners, events) = Default::default();
        Self { machine, scheduler, chance, number, bell: Arc::default(), slots, listeners, events }
    }

    /// Has the next wait look at it.
    fn mark(&self, token: Token) {
        self.machine.lock().ready(self.number).insert(token);
    }

    fn slot(&mut self, slot: u32) -> (&mut Slot, &mut Chance) {
        (self.slots.get_mut(&slot).expect("a free slot was used"), &mut self.chance)
    }

    fn stream(&self, slot: u32) -> Option<&Socket> {
        self.slots.get(&slot)?.socket.as_ref()
    }

    fn occupy(&mut self, slot: u32, stream: Slot) {
        assert!(self.slots.insert(slot, stream).is_none(), "a slot was reused before its release");
        self.own(slot);
    }

    fn own(&self, slot: u32) {
        if let Some(socket) = self.stream(slot) {
            let mut kernel = self.machine.lock();
            kernel.watch(socket, self.number, Token::Stream(slot));
            kernel.owned.insert(socket.id);
        }
    }

    fn poll_stream(&mut self, slot: u32) {
        let Some(stream) = self.slots.get_mut(&slot) else {
            return;
        };
        let (was_connecting, is_releasing) = (stream.connecting.is_some(), stream.is_releasing);
        let has_more = stream.poll(slot, &self.machine, &mut self.chance, &mut self.events);
        if was_connecting {
            self.own(slot);
        }
        if is_releasing {
            self.give_back(slot);
        } else if has_more {
            self.mark(Token::Stream(slot));
        }
    }

    fn give_back(&mut self, slot: u32) {
        let Some(mut stream) = self.slots.remove(&slot) else {
            return;
        };
        self.events.extend(stream.cancel_send().map(|sent| Event::Sent(slot, sent)));
        let socket = stream.socket.inspect(|socket| self.machine.lock().unwatch(socket));
        let stream = socket.map_or_else(|| Stream::Virtual(Box::new(Unconnected)), Stream::from);
        self.events.push_back(Event::Released(slot, stream));
    }

    fn poll_listener(&mut self, id: u64) {
        for _ in 0..=self.chance.below(ACCEPTS_PER_TURN) {
            let Some((listener, is_accepting @ true)) = self.listeners.get_mut(&id) else {
                return;
            };
            let Some(client) = accept(listener).transpose() else {
                return;
            };
            *is_accepting = client.is_ok();
            self.events.push_back(Event::Accepted(id, client.map(Stream::from)));
        }
        self.mark(Token::Listener(id));
    }
}

fn accept(listener: &Socket) -> io::Result<Option<Socket>> {
    let mut kernel = listener.machine.lock();
    if !kernel.has_client(listener) {
        return Ok(None);
    }
    kernel.check_socket_limit()?;
    if kernel.failing_accepts > 0 {
        kernel.failing_accepts -= 1;
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    drop(kernel);
    Ok(listener.accept().inspect(|client| _ = client.machine.lock().owned.insert(client.id)))
}

impl Driver for Sim {
    fn name(&self) -> &'static str {
        "sim"
    }

    fn now(&self) -> Instant {
        self.machine.lock().now
    }

    fn seed(&self) -> u64 {
        self.chance.seed()
    }

    fn waker(&self) -> Waker {
        self.bell.clone().into()
    }

    fn wait(&mut self, _: Wait) -> io::Result<()> {
        self.bell.0.store(false, Relaxed);
        let mut tokens = Vec::from_iter(mem::take(self.machine.lock().ready(self.number)));
        self.chance.shuffle(&mut tokens);
        for token in tokens {
            match token {
                _ if self.chance.delays() => self.mark(token),
                Token::Stream(slot) => self.poll_stream(slot),
                Token::Listener(id) => self.poll_listener(id),
            }
        }
        Ok(())
    }

    fn next_event(&mut self) -> Option<Event> {
        // The loop holds no lock here and runs no callback, so the other threads can have a go.
        if let Some(scheduler) = self.scheduler.upgrade() {
            scheduler.preempt();
        }
        self.events.pop_front()
    }

    fn recycle(&mut self, _: Lent) {}

    fn listen(&mut self, id: u64, listener: Stream) -> io::Result<()> {
        let listener = Socket::try_from(listener)?;
        self.machine.lock().watch(&listener, self.number, Token::Listener(id));
        self.listeners.insert(id, (listener, false));
        self.resume_accepting(id);
        Ok(())
    }

    fn resume_accepting(&mut self, id: u64) {
        self.listeners.entry(id).and_modify(|listener| listener.1 = true);
        self.mark(Token::Listener(id));
    }

    fn attach(&mut self, slot: u32, stream: Stream) {
        let mut attached = Slot::default();
        attached.socket = Some(stream.try_into().expect("a simulated loop has simulated streams"));
        self.occupy(slot, attached);
    }

    fn connect(&mut self, slot: u32, address: &Address, _: &SocketOptions) -> io::Result<()> {
        self.machine.lock().check_socket_limit()?;
        let mut stream = Slot::default();
        stream.connecting = Some(address.clone());
        self.occupy(slot, stream);
        self.mark(Token::Stream(slot));
        Ok(())
    }

    fn set_reading(&mut self, slot: u32, reading: bool) {
        let (stream, chance) = self.slot(slot);
        stream.set_reading(reading, chance);
        self.mark(Token::Stream(slot));
    }

    fn send(&mut self, slot: u32, batch: Box<Outgoing>) -> Option<Sent> {
        let (stream, chance) = self.slot(slot);
        let sent = stream.send(batch, chance);
        if sent.is_none() {
            self.mark(Token::Stream(slot));
        }
        sent
    }

    fn release(&mut self, slot: u32) {
        let (stream, chance) = self.slot(slot);
        assert!(!mem::replace(&mut stream.is_releasing, true), "a slot was released twice");
        stream.set_reading(false, chance);
        self.mark(Token::Stream(slot));
        if !self.chance.delays() {
            self.give_back(slot);
        }
    }

    fn supports(&self, _: Trigger) -> bool {
        true
    }

    fn watch(&mut self, _: u64, _: Watch) -> io::Result<()> {
        Err(no_descriptors())
    }

    fn remove(&mut self, id: u64) {
        self.listeners.remove(&id);
        self.events.retain(|event| !matches!(event, Event::Accepted(of, _) if *of == id));
    }

    fn socket(&self, _: u32) -> Option<BorrowedFd<'_>> {
        None
    }

    fn shut_down(&mut self, slot: u32) -> io::Result<()> {
        assert!(self.slot(slot).0.is_writable(), "a shutdown breaks the driver's contract");
        let id = self.stream(slot).ok_or(io::ErrorKind::NotConnected)?.id;
        self.machine.lock().network.shut_down(id)
    }

    fn peer_addr(&self, slot: u32) -> Option<SocketAddr> {
        self.stream(slot)?.peer_addr()
    }

    fn local_addr(&self, slot: u32) -> Option<SocketAddr> {
        self.stream(slot)?.addresses().0.ip()
    }

    fn undelivered(&self, slot: u32) -> usize {
        self.stream(slot).map_or(0, |socket| self.machine.lock().network.undelivered(socket.id))
    }
}

/// What a connect that did not succeed gives back.
struct Unconnected;

impl VirtualStream for Unconnected {
    fn peer_addr(&self) -> Option<SocketAddr> {
        None
    }

    fn reset(self: Box<Self>) {}
}
