//! The datagrams that a UDP socket has to send.

use std::io::ErrorKind;
use std::mem;
use std::net::{SocketAddr, UdpSocket};
use std::rc::Rc;

use spheromak_driver::datagram::{Outbound, SendFailure};

use crate::error::SendError;

pub(crate) struct DatagramSender {
    socket: Rc<UdpSocket>,
    /// The peer, if the socket is connected.
    peer: Option<SocketAddr>,
    queue: Outbound,
    /// The socket is being served, or will be without being asked, and that sends what is queued.
    is_attended: bool,
    /// A datagram was refused, so the handler is to get `on_drain`.
    owes_drain: bool,
}

impl DatagramSender {
    /// The caller must see to it that the socket is served once.
    pub(crate) fn new(socket: Rc<UdpSocket>) -> Self {
        let peer = socket.peer_addr().ok();
        Self { socket, peer, queue: Outbound::default(), is_attended: true, owes_drain: false }
    }

    pub(crate) fn local_addr(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()
    }

    /// Queues a datagram, unless more than `limit` bytes wait. Returns whether the caller must have
    /// the socket served.
    #[inline]
    pub(crate) fn push(
        &mut self,
        to: Option<SocketAddr>,
        bytes: &[u8],
        limit: usize,
    ) -> Result<bool, SendError> {
        if self.queue.weight() > limit {
            self.owes_drain = true;
            return Err(SendError::Full);
        }
        // The BSDs refuse an address on a connected socket.
        self.queue.push(if to == self.peer { None } else { to }, bytes);
        Ok(!mem::replace(&mut self.is_attended, true))
    }

    pub(crate) fn set_attended(&mut self, is_attended: bool) {
        self.is_attended = is_attended;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether a datagram or an `on_drain` is outstanding.
    pub(crate) fn has_work(&self) -> bool {
        !self.is_empty() || self.owes_drain
    }

    /// Returns whether `on_drain` was owed.
    pub(crate) fn take_owed_drain(&mut self) -> bool {
        mem::take(&mut self.owes_drain)
    }

    /// Sends as many as one system call takes.
    pub(crate) fn send_batch(&mut self) -> Result<(), SendFailure> {
        self.queue.send(&self.socket)
    }
}

impl Drop for DatagramSender {
    /// What the kernel takes without waiting still goes out.
    fn drop(&mut self) {
        while !self.is_empty() {
            if self.send_batch().is_err_and(|failure| failure.error.kind() == ErrorKind::WouldBlock)
            {
                break;
            }
        }
    }
}
