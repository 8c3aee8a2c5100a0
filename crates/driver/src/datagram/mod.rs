//! UDP sockets, and moving datagrams in batches.

#[cfg_attr(target_os = "linux", path = "batched.rs")]
#[cfg_attr(not(target_os = "linux"), path = "single.rs")]
mod calls;
mod socket;

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use socket2::{Domain, SockAddr, Socket, Type};

pub use socket::{DatagramSocket, VirtualDatagramSocket};

use crate::{Address, SocketOptions};

/// The most datagrams that one call moves.
const BATCH: usize = 64;
/// No UDP datagram carries more.
pub const MOST_BYTES: usize = 65_527;

/// A non-blocking socket bound to `address`.
pub fn bind(address: &Address, options: &SocketOptions) -> io::Result<UdpSocket> {
    let address = address.ip().ok_or_else(|| invalid("UDP needs an IP address"))?;
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    options.apply(&socket, Domain::for_address(address), Type::DGRAM)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// Readies a UDP socket that was made elsewhere.
pub fn adopt(socket: OwnedFd, options: &SocketOptions) -> io::Result<UdpSocket> {
    let socket = Socket::from(socket);
    let local = socket.local_addr()?;
    if socket.r#type()? != Type::DGRAM || local.as_socket().is_none() {
        return Err(invalid("not a UDP socket"));
    }
    options.apply(&socket, local.domain(), Type::DGRAM)?;
    Ok(socket.into())
}

fn invalid(text: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, text)
}

/// Room for a batch of received datagrams.
pub struct Inbound {
    /// A place of `stride` bytes for each. Pages that no datagram reaches are never touched.
    buffer: Vec<u8>,
    stride: usize,
    limit: usize,
    received: Vec<(usize, SocketAddr)>,
}

impl Inbound {
    /// Room for datagrams of up to `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let limit = limit.min(MOST_BYTES);
        // A spare byte shows an excess. An odd number of cache lines keeps the places in different sets.
        let stride = ((limit + 1).div_ceil(64) | 1) * 64;
        Self { buffer: vec![0; stride * BATCH], stride, limit, received: Vec::with_capacity(BATCH) }
    }

    /// Receives a batch. Each item is a sender and its bytes, or `None` if those were over the limit.
    pub fn receive(
        &mut self,
        socket: &DatagramSocket,
    ) -> io::Result<impl Iterator<Item = (SocketAddr, Option<&mut [u8]>)> + use<'_>> {
        self.received.clear();
        let (mut places, received) = (self.buffer.chunks_mut(self.stride), &mut self.received);
        let result = match socket {
            DatagramSocket::Real(socket) => calls::receive(socket, places, received),
            DatagramSocket::Virtual(socket) => {
                places.try_for_each(|place| socket.recv_from(place).map(|one| received.push(one)))
            }
        };
        match result {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
        let (limit, places) = (self.limit, self.buffer.chunks_mut(self.stride));
        let batch = self.received.iter().zip(places);
        Ok(batch.map(move |(&(length, from), place)| (from, place[..limit].get_mut(..length))))
    }
}

/// Datagrams that wait to be sent.
#[derive(Default)]
pub struct Outbound {
    /// Their bytes end to end, from `start` on.
    bytes: Vec<u8>,
    start: usize,
    /// The length and the receiver of each; no receiver on a connected socket.
    queue: VecDeque<(usize, Option<SocketAddr>)>,
}

/// What [`Outbound::send`] could not do.
pub struct SendFailure {
    /// The receiver of the datagram that was dropped for it, if one was and had an address.
    pub to: Option<SocketAddr>,
    /// `WouldBlock` if the socket is full.
    pub error: io::Error,
}

impl Outbound {
    /// The memory that the queue takes.
    #[inline]
    pub fn weight(&self) -> usize {
        self.bytes.len() - self.start + self.queue.len() * size_of::<(usize, Option<SocketAddr>)>()
    }

    /// Whether no datagram waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Appends a datagram.
    #[inline]
    pub fn push(&mut self, to: Option<SocketAddr>, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.queue.push_back((bytes.len(), to));
    }

    /// Sends a batch from a queue that is not empty. A datagram that the kernel refuses is dropped.
    pub fn send(&mut self, socket: &DatagramSocket) -> Result<(), SendFailure> {
        let mut rest = &self.bytes[self.start..];
        let batch = self.queue.iter().take(BATCH).map(|&(length, to)| {
            let bytes;
            (bytes, rest) = rest.split_at(length);
            (to, bytes)
        });
        let result = match socket {
            DatagramSocket::Real(socket) => {
                calls::send(socket, batch.map(|(to, bytes)| (to.map(SockAddr::from), bytes)))
            }
            DatagramSocket::Virtual(socket) => send_each(&**socket, batch),
        };
        let error = match result {
            Ok(count) => {
                self.advance(count);
                return Ok(());
            }
            Err(error) => error,
        };
        // A refusal is the answer to an earlier datagram, so this one is tried again.
        if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionRefused) {
            return Err(SendFailure { to: None, error });
        }
        let to = self.queue[0].1;
        self.advance(1);
        Err(SendFailure { to, error })
    }

    fn advance(&mut self, count: usize) {
        self.start += self.queue.drain(..count).map(|(length, _)| length).sum::<usize>();
        if self.start >= self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        if self.queue.is_empty() {
            self.bytes.shrink_to(256 * 1024);
            self.queue.shrink_to(1024);
        }
    }
}

/// Returns how many the socket took. An error concerns the first.
fn send_each<'a>(
    socket: &dyn VirtualDatagramSocket,
    batch: impl Iterator<Item = (Option<SocketAddr>, &'a [u8])>,
) -> io::Result<usize> {
    let mut results = batch.map(|(to, bytes)| socket.send_to(bytes, to));
    match results.next() {
        Some(first) => first.map(|()| 1 + results.take_while(Result::is_ok).count()),
        None => Ok(0),
    }
}
