//! Topics across processes and machines, through the pub/sub of a Redis (6 or later) or Valkey server.
//!
//! Handlers subscribe and publish as ever. Between nodes delivery is at most once: what is
//! published during an outage reaches only the subscribers of its own node.
//!
//! ```no_run
//! use spheromak::Server;
//! use spheromak::backplane::{Backplane, Status};
//!
//! let backplane = Backplane::new("redis://cache.example:6379")?;
//! let server = Server::new().backplane(backplane, |_, status| match status {
//!     Status::Up => println!("all nodes are in reach"),
//!     Status::Down(reason) => println!("this node is on its own: {reason}"),
//! });
//! # Ok::<(), std::io::Error>(())
//! ```

mod bridge;
mod client;
mod url;

use std::time::Duration;
use std::{fmt, io};

pub(crate) use bridge::{Bridge, Changes};

use crate::tls::ClientTls;
use crate::{Backoff, CloseReason, LoopContext, Server, Target};
use url::Url;

/// Where the nodes of an application meet. Neither its errors nor its `Debug` show the password.
#[derive(Clone)]
#[must_use]
pub struct Backplane {
    url: Url,
    tls: Option<ClientTls>,
    prefix: Vec<u8>,
    heartbeat: Duration,
    backlog_bytes: usize,
}

/// A change in a node's reach.
#[derive(Clone, Copy, Debug)]
pub enum Status<'a> {
    /// It is connected, and subscribed to all its topics.
    Up,
    /// It has lost the connection, or cannot make the first. Messages to and from other nodes are
    /// lost until it is up again.
    Down(&'a CloseReason),
}

impl Backplane {
    /// Takes `redis://[[USER]:PASSWORD@]HOST[:PORT]`, or `rediss://` for TLS, verified against the
    /// system's roots. `valkey://` and `valkeys://` mean the same. A database number is ignored,
    /// as it is by pub/sub.
    pub fn new(url: &str) -> io::Result<Self> {
        let url = Url::parse(url).map_err(|cause| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("bad backplane URL: {cause}"))
        })?;
        Ok(Self {
            url,
            tls: None,
            prefix: b"spheromak:".into(),
            heartbeat: Duration::from_secs(5),
            backlog_bytes: 32 * 1024 * 1024,
        })
    }

    /// Connects by TLS in this way, say with a private authority or a client certificate.
    pub fn tls(self, tls: ClientTls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// What precedes a topic in its channel's name. Applications that share a server each need
    /// their own. Default: `spheromak:`.
    pub fn prefix(self, prefix: impl AsRef<[u8]>) -> Self {
        Self { prefix: prefix.as_ref().into(), ..self }
    }

    /// How often the server is pinged. Silence for twice as long is an outage. Default: 5 s.
    pub fn heartbeat(self, period: Duration) -> Self {
        Self { heartbeat: period.max(Duration::from_millis(1)), ..self }
    }

    /// How much may wait for a server that is slower than the publishers. Beyond that it counts as
    /// an outage, so that local delivery never waits. Default: 32 MiB.
    pub fn backlog_bytes(self, backlog_bytes: usize) -> Self {
        Self { backlog_bytes, ..self }
    }

    fn target(&self) -> io::Result<Target> {
        let target = Target::new(&self.url.address);
        Ok(match self.tls.clone() {
            Some(tls) => target.tls(tls),
            None if self.url.is_secure => target.tls(ClientTls::new()?),
            None => target,
        })
    }
}

impl fmt::Debug for Backplane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backplane").field("address", &self.url.address).finish_non_exhaustive()
    }
}

impl<S: 'static> LoopContext<'_, S> {
    /// Joins the topics of all this server's loops to a backplane, by a connection on this loop
    /// that is made again whenever it ends. A server has one backplane at most.
    ///
    /// `on_status` runs on this loop at each change, which is logged too.
    pub fn backplane(
        &mut self,
        backplane: Backplane,
        on_status: impl Fn(&mut LoopContext<S>, Status<'_>) + Send + Sync + 'static,
    ) -> io::Result<()> {
        let target = backplane.target()?;
        self.add_bridge(&backplane)?;
        let backoff = Backoff { longest: Duration::from_secs(2), ..Backoff::default() };
        self.reconnect(target, backoff, client::factory(backplane, on_status));
        Ok(())
    }
}

impl<S: 'static> Server<S> {
    /// Has the first loop join a backplane; see [`LoopContext::backplane`]. The server starts
    /// whether or not that is in reach.
    pub fn backplane(
        self,
        backplane: Backplane,
        on_status: impl Fn(&mut LoopContext<S>, Status<'_>) + Clone + Send + Sync + 'static,
    ) -> Self {
        self.on_start(move |cx| match cx.loop_index() {
            0 => cx.backplane(backplane.clone(), on_status.clone()),
            _ => Ok(()),
        })
    }
}
