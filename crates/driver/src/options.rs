//! The options of a socket.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use socket2::{Domain, Socket, Type};

use crate::keepalive;

type Configure = Arc<dyn Fn(&Socket) -> io::Result<()> + Send + Sync>;

/// Options that are set before a socket binds or connects. A listener's clients inherit its
/// options. One that means nothing for a socket, such as keepalive on a Unix socket, is left out.
#[derive(Clone)]
#[must_use]
pub struct SocketOptions {
    nagle: bool,
    keepalive: Option<Duration>,
    send_buffer: Option<usize>,
    receive_buffer: Option<usize>,
    reuse_port: bool,
    v6_only: Option<bool>,
    configure: Vec<Configure>,
}

impl Default for SocketOptions {
    fn default() -> Self {
        Self {
            nagle: false,
            keepalive: Some(keepalive::DEFAULT_IDLE),
            send_buffer: None,
            receive_buffer: None,
            reuse_port: false,
            v6_only: None,
            configure: Vec::new(),
        }
    }
}

impl SocketOptions {
    /// The system's defaults, with `TCP_NODELAY` and a [keepalive](Self::keepalive) of 60 s.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether small writes leave at once (`TCP_NODELAY`). By default they do.
    pub fn no_delay(self, no_delay: bool) -> Self {
        Self { nagle: !no_delay, ..self }
    }

    /// Has TCP probe a peer that has been silent for `idle`, in whole seconds from 1 to 32,767.
    /// Three unanswered probes, a third of that apart, end the connection. The default is 60 s.
    ///
    /// With `None` there are no probes, unless an adopted socket has been set to send them.
    pub fn keepalive(self, idle: impl Into<Option<Duration>>) -> Self {
        Self { keepalive: idle.into(), ..self }
    }

    /// What [`keepalive`](Self::keepalive) is set to. It is public only for the simulator.
    #[doc(hidden)]
    pub fn keepalive_idle(&self) -> Option<Duration> {
        self.keepalive
    }

    /// The size of the kernel's send buffer, which it then no longer tunes.
    pub fn send_buffer(self, bytes: usize) -> Self {
        Self { send_buffer: Some(bytes), ..self }
    }

    /// The size of the kernel's receive buffer, which it then no longer tunes.
    pub fn receive_buffer(self, bytes: usize) -> Self {
        Self { receive_buffer: Some(bytes), ..self }
    }

    /// Lets other sockets bind the same port and share its clients (`SO_REUSEPORT`).
    pub fn reuse_port(self, reuse_port: bool) -> Self {
        Self { reuse_port, ..self }
    }

    /// Whether an IPv6 socket leaves IPv4 to others. By default the system decides.
    pub fn v6_only(self, v6_only: bool) -> Self {
        Self { v6_only: Some(v6_only), ..self }
    }

    /// Runs `configure` on the socket after the other options are set.
    pub fn configure(
        mut self,
        configure: impl Fn(&Socket) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.configure.push(Arc::new(configure));
        self
    }

    /// Readies a socket for a driver.
    pub(crate) fn apply(&self, socket: &Socket, domain: Domain, kind: Type) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        #[cfg(target_vendor = "apple")]
        socket.set_nosigpipe(true)?;
        if domain != Domain::UNIX && kind == Type::STREAM {
            socket.set_tcp_nodelay(!self.nagle)?;
            if let Some(idle) = self.keepalive {
                keepalive::set(socket, idle)?;
            }
        }
        if self.reuse_port && domain != Domain::UNIX {
            socket.set_reuse_port(true)?;
        }
        if let (Some(v6_only), Domain::IPV6) = (self.v6_only, domain) {
            socket.set_only_v6(v6_only)?;
        }
        // The option is an int, and the kernel cuts it down further.
        let most = libc::c_int::MAX as usize;
        self.send_buffer.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes.min(most)))?;
        self.receive_buffer.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes.min(most)))?;
        self.configure.iter().try_for_each(|configure| configure(socket))
    }
}

impl fmt::Debug for SocketOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SocketOptions").finish_non_exhaustive()
    }
}
