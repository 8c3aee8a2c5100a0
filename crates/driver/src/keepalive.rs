//! TCP keepalive, which finds a peer that has vanished without a word.

use std::io;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use crate::Stream;

pub(crate) const DEFAULT_IDLE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);
/// Linux refuses a longer time.
const LONGEST_IDLE: Duration = Duration::from_secs(32_767);
const PROBES: u32 = 3;

/// Has the kernel probe after `idle`, and give up after as long again.
pub(crate) fn set(socket: &Socket, idle: Duration) -> io::Result<()> {
    if idle > LONGEST_IDLE {
        let rule = format!("a keepalive time is at most {} seconds", LONGEST_IDLE.as_secs());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, rule));
    }
    let probes = TcpKeepalive::new().with_time(idle.max(SECOND)).with_retries(PROBES);
    socket.set_tcp_keepalive(&probes.with_interval((idle / PROBES).max(SECOND)))
}

/// After how long the socket probes, if it does.
fn idle_of(stream: &Stream) -> Option<Duration> {
    let socket = stream.socket()?;
    if socket.keepalive().ok()? { socket.tcp_keepalive_time().ok() } else { None }
}

/// Gives a listener's keepalive to the clients that have not inherited it.
///
/// On gVisor none does, and nowhere does one that had connected before the option was set. Once a
/// client has inherited it, the later ones cost no system call.
pub struct KeepaliveHeritage {
    /// `None` when there is nothing more to do.
    idle: Option<Duration>,
}

impl KeepaliveHeritage {
    /// What the clients of `listener` are to have.
    pub fn of(listener: &Stream) -> Self {
        Self { idle: idle_of(listener) }
    }

    /// Call this for each client that the listener accepts.
    #[inline]
    pub fn pass_on(&mut self, client: &Stream) {
        let Some(idle) = self.idle else {
            return;
        };
        if idle_of(client) == Some(idle) {
            self.idle = None;
        } else if let Some(socket) = client.socket() {
            // This fails only if the client has reset already, which its first read reports.
            _ = set(&socket, idle);
        }
    }
}
