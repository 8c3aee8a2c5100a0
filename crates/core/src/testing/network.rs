//! Stream sockets in memory, which behave as Linux's TCP sockets do.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::mem;
use std::time::Duration;

use spheromak_driver::Address;

use super::chance::Chance;

/// Names a socket. None is ever reused.
pub(super) type SocketId = u64;

/// One end of a connection.
struct End {
    peer: SocketId,
    local: Address,
    remote: Address,
    /// The size of each of the two buffers.
    capacity: usize,
    sending: VecDeque<u8>,
    received: VecDeque<u8>,
    output: Output,
    /// The peer's FIN has arrived.
    has_eof: bool,
    /// A reset is on its way here.
    is_doomed: bool,
    is_reset: bool,
    /// Reported once.
    error: Option<ErrorKind>,
    /// Its owner has closed it. It stays for what it still has to send.
    is_closed: bool,
    /// Its peer has vanished, so nothing that it sends is answered.
    is_stranded: bool,
    keepalive: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Open,
    FinQueued,
    FinDelivered,
}

impl End {
    fn new(peer: SocketId, local: Address, remote: Address, capacity: usize) -> Self {
        Self {
            peer,
            local,
            remote,
            capacity,
            sending: VecDeque::new(),
            received: VecDeque::new(),
            output: Output::Open,
            has_eof: false,
            is_doomed: false,
            is_reset: false,
            error: None,
            is_closed: false,
            is_stranded: false,
            keepalive: None,
        }
    }
}

/// The ends of all connections, and the wire between them.
#[derive(Default)]
pub(super) struct Network {
    ends: BTreeMap<SocketId, End>,
    last_id: SocketId,
    /// Ends for which the wire may have something to carry.
    busy: BTreeSet<SocketId>,
    /// Ends that may have become readable or writable, for the caller to take.
    pub(super) changed: Vec<SocketId>,
    /// Ends that have output for a peer that has vanished, for the caller to take.
    pub(super) unacknowledged: Vec<SocketId>,
}

impl Network {
    pub(super) fn next_id(&mut self) -> SocketId {
        self.last_id += 1;
        self.last_id
    }

    /// Returns the client's end and the server's.
    pub(super) fn pair(&mut self, from: Address, to: Address, capacity: usize) -> [SocketId; 2] {
        let (client, server) = (self.next_id(), self.next_id());
        self.ends.insert(client, End::new(server, from.clone(), to.clone(), capacity));
        self.ends.insert(server, End::new(client, to, from, capacity));
        [client, server]
    }

    fn end(&mut self, id: SocketId) -> &mut End {
        self.ends.get_mut(&id).expect("a socket exists until its owner closes it")
    }

    /// Its own address and its peer's.
    pub(super) fn addresses(&self, id: SocketId) -> (&Address, &Address) {
        (&self.ends[&id].local, &self.ends[&id].remote)
    }

    /// Bytes that it has taken and its peer's kernel has not. A reset does not lower the count.
    pub(super) fn undelivered(&self, id: SocketId) -> usize {
        self.ends[&id].sending.len()
    }

    pub(super) fn unread(&self, id: SocketId) -> usize {
        self.ends[&id].received.len()
    }

    /// Whether a read would find bytes, the end or an error. Asking does not use the error up.
    pub(super) fn has_input(&self, id: SocketId) -> bool {
        let end = &self.ends[&id];
        !end.received.is_empty() || end.has_eof || end.is_reset
    }

    /// The error, which this uses up, or else whether the peer has finished.
    pub(super) fn hang_up(&mut self, id: SocketId) -> Option<io::Result<()>> {
        let end = self.end(id);
        match end.error.take() {
            Some(kind) => Some(Err(kind.into())),
            None => (end.has_eof || end.is_reset).then_some(Ok(())),
        }
    }

    /// How many bytes a read can have; zero at the end. Input that came before a reset comes first.
    pub(super) fn readable(&mut self, id: SocketId) -> io::Result<usize> {
        let end = self.end(id);
        if !end.received.is_empty() || end.has_eof {
            Ok(end.received.len())
        } else if end.is_reset {
            end.error.take().map_or(Ok(0), |kind| Err(kind.into()))
        } else {
            Err(ErrorKind::WouldBlock.into())
        }
    }

    pub(super) fn read(&mut self, id: SocketId, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.readable(id)?.min(buffer.len());
        let end = self.end(id);
        end.received.read_exact(&mut buffer[..count])?;
        let peer = end.peer;
        if count > 0 {
            self.busy.insert(peer);
        }
        Ok(count)
    }

    /// How many bytes a write can give; at least one.
    pub(super) fn writable(&mut self, id: SocketId) -> io::Result<usize> {
        let end = self.end(id);
        if end.is_reset || end.output != Output::Open {
            Err(end.error.take().unwrap_or(ErrorKind::BrokenPipe).into())
        } else if end.sending.len() < end.capacity {
            Ok(end.capacity - end.sending.len())
        } else {
            Err(ErrorKind::WouldBlock.into())
        }
    }

    pub(super) fn write(&mut self, id: SocketId, bytes: &[u8]) -> io::Result<usize> {
        let count = self.writable(id)?.min(bytes.len());
        self.end(id).sending.extend(&bytes[..count]);
        self.busy.insert(id);
        Ok(count)
    }

    pub(super) fn shut_down(&mut self, id: SocketId) -> io::Result<()> {
        let end = self.end(id);
        if end.is_reset {
            return Err(ErrorKind::NotConnected.into());
        }
        if end.output == Output::Open {
            end.output = Output::FinQueued;
        }
        self.busy.insert(id);
        Ok(())
    }

    /// Closing with unread input is a reset too, and discards the output that has not left.
    pub(super) fn close(&mut self, id: SocketId, is_reset: bool) {
        // An end that has vanished is gone already.
        let Some(end) = self.ends.get_mut(&id) else {
            return;
        };
        end.is_closed = true;
        if is_reset || !end.received.is_empty() || self.shut_down(id).is_err() {
            self.abort(id);
        }
    }

    /// Forgets an end, and sends its peer a reset.
    fn abort(&mut self, id: SocketId) {
        if let Some(end) = self.ends.remove(&id) {
            self.doom(end.peer);
        }
    }

    /// Resets both ends, as a middlebox would.
    pub(super) fn cut(&mut self, id: SocketId) {
        let peer = self.end(id).peer;
        self.doom(id);
        self.doom(peer);
    }

    fn doom(&mut self, id: SocketId) {
        if let Some(end) = self.ends.get_mut(&id).filter(|end| !end.is_reset) {
            end.is_doomed = true;
            self.busy.insert(id);
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Lets the wire carry some of what is waiting.
    pub(super) fn carry(&mut self, chance: &mut Chance) {
        for id in mem::take(&mut self.busy) {
            match self.ends.get(&id) {
                Some(end) if end.is_reset => {}
                Some(_) if chance.delays() => _ = self.busy.insert(id),
                Some(end) if end.is_doomed => self.take_reset(id),
                Some(end) if end.is_stranded => {
                    self.unacknowledged.extend((!end.sending.is_empty()).then_some(id))
                }
                Some(_) => self.transmit(id, chance),
                None => {}
            }
        }
    }

    fn take_reset(&mut self, id: SocketId) {
        let end = self.end(id);
        let kind = if end.has_eof { ErrorKind::BrokenPipe } else { ErrorKind::ConnectionReset };
        (end.is_reset, end.error) = (true, Some(kind));
        if end.is_closed { self.abort(id) } else { self.changed.push(id) }
    }

    fn transmit(&mut self, id: SocketId, chance: &mut Chance) {
        let (to, waiting) = (self.end(id).peer, self.end(id).sending.len());
        let room = match self.ends.get(&to) {
            Some(peer) if peer.is_reset => return,
            Some(peer) if peer.is_closed && waiting > 0 => return self.abort(to),
            Some(peer) => peer.capacity - peer.received.len(),
            None if waiting > 0 => return self.doom(id),
            None => 0,
        };
        let mut bytes = vec![0; chance.part_of(waiting.min(room))];
        let end = self.end(id);
        end.sending.read_exact(&mut bytes).expect("that many bytes are waiting");
        let has_fin = end.sending.is_empty()
            && end.output == Output::FinQueued
            && (bytes.is_empty() || !chance.delays());
        if has_fin {
            end.output = Output::FinDelivered;
        } else if bytes.is_empty() {
            return;
        }
        if end.is_closed && has_fin {
            self.ends.remove(&id);
        }
        if let Some(peer) = self.ends.get_mut(&to) {
            peer.received.extend(&bytes);
            peer.has_eof |= has_fin;
        }
        self.busy.insert(id);
        self.changed.extend([id, to]);
    }
}

/// Peers that go without a word.
impl Network {
    pub(super) fn keepalive(&self, id: SocketId) -> Option<Duration> {
        self.ends.get(&id)?.keepalive
    }

    /// It has no effect on a Unix socket.
    pub(super) fn set_keepalive(&mut self, id: SocketId, idle: Option<Duration>) {
        let end = self.end(id);
        end.keepalive = end.local.ip().and(idle);
    }

    pub(super) fn peer_of(&self, id: SocketId) -> Option<SocketId> {
        Some(self.ends.get(&id)?.peer)
    }

    /// Whether the end exists and has not failed, while its peer is no more.
    pub(super) fn is_alone(&self, id: SocketId) -> bool {
        self.ends.get(&id).is_some_and(|end| !end.is_reset && !self.ends.contains_key(&end.peer))
    }

    /// Forgets an end, and tells nobody. Returns its peer, if that exists.
    pub(super) fn vanish(&mut self, id: SocketId) -> Option<SocketId> {
        let peer = self.ends.remove(&id)?.peer;
        self.ends.get_mut(&peer)?.is_stranded = true;
        self.busy.insert(peer);
        Some(peer)
    }

    /// The kernel gives up on the peer of this end.
    pub(super) fn time_out(&mut self, id: SocketId) {
        let end = self.end(id);
        (end.is_reset, end.error) = (true, Some(ErrorKind::TimedOut));
        if end.is_closed { self.abort(id) } else { self.changed.push(id) }
    }
}
