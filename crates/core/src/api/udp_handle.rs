//! The way to a UDP socket from other threads.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use super::LoopHandle;
use crate::error::SendError;
use crate::reactor::Reactor;
use crate::shared::Shared;
use crate::vacancy::Vacancy;
use crate::watch::{UdpId, UdpMailbox};

/// Sends from a UDP socket, on any thread. One thread's datagrams leave in their order.
///
/// It does not keep the socket open.
///
/// ```
/// # use spheromak::{Datagram, DatagramHandler, LoopContext, Result, Server};
/// # struct Quiet;
/// # impl DatagramHandler for Quiet {
/// #     fn on_datagram(&mut self, _: &mut LoopContext, _: Datagram) -> Result<()> { Ok(()) }
/// # }
/// let server = Server::new().udp("127.0.0.1:0", || Quiet).start()?;
/// let peer = std::net::UdpSocket::bind("127.0.0.1:0")?;
///
/// let socket = server.handle().udp_handles().remove(0);
/// socket.send(peer.local_addr()?, "hello")?;
/// assert_eq!(peer.recv_from(&mut [0; 16])?, (5, socket.local_addr()));
/// # Ok::<(), spheromak::Error>(())
/// ```
#[derive(Clone)]
pub struct UdpHandle(Arc<UdpMailbox>);

impl UdpHandle {
    fn of(shared: &Shared, socket: UdpId) -> Option<Self> {
        shared.udp_mailboxes().get(socket).map(Self)
    }

    fn all(shared: &Shared) -> Vec<Self> {
        shared.udp_mailboxes().all().into_iter().map(Self).collect()
    }

    /// The socket's id.
    pub fn id(&self) -> UdpId {
        self.0.socket()
    }

    /// The address that the socket is bound to.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address()
    }

    /// Queues a datagram for `to`, which may be `None` on a connected socket. What the kernel then
    /// refuses is reported to the `on_error` of the socket's handler.
    ///
    /// Up to [`backlog_bytes`](crate::Limits::backlog_bytes) wait for the socket's loop, from all
    /// other loops and threads together. After [`SendError::Full`], wait for the
    /// [`vacancy`](Self::vacancy).
    pub fn send(
        &self,
        to: impl Into<Option<SocketAddr>>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<(), SendError> {
        self.0.push(to.into(), bytes.as_ref())
    }

    /// When to try again after a [`send`](Self::send) was refused as full.
    pub fn vacancy(&self) -> Vacancy {
        self.0.vacancy()
    }

    /// Whether the socket has been closed.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl fmt::Debug for UdpHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UdpHandle").field(&self.local_addr()).finish()
    }
}

impl Reactor {
    /// A handle to a UDP socket of any loop, if that is open.
    pub fn udp_handle(&self, socket: UdpId) -> Option<UdpHandle> {
        UdpHandle::of(self.shared(), socket)
    }

    /// A handle to each open UDP socket of this server: by loop, and on each loop in the order in
    /// which they were opened. The loops start one after another, so in
    /// [`on_start`](crate::Server::on_start) the list is not complete yet.
    pub fn udp_handles(&self) -> Vec<UdpHandle> {
        UdpHandle::all(self.shared())
    }
}

impl<S> LoopHandle<S> {
    /// See [`Reactor::udp_handle`].
    pub fn udp_handle(&self, socket: UdpId) -> Option<UdpHandle> {
        UdpHandle::of(self.shared(), socket)
    }

    /// See [`Reactor::udp_handles`].
    pub fn udp_handles(&self) -> Vec<UdpHandle> {
        UdpHandle::all(self.shared())
    }
}
