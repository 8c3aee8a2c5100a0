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
mod stamp;
mod url;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io};

pub use spheromak_core::backplane::*;
use spheromak_core::tls::ClientTls;
use spheromak_core::{Backoff, LoopContext, Target};

use bridge::Bridge;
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

impl Carrier for Backplane {
    /// Connects from this loop, and again whenever the connection ends. Each change of status is
    /// logged too.
    fn join<S: 'static>(
        self,
        cx: &mut LoopContext<S>,
        on_status: impl Fn(&mut LoopContext<S>, Status<'_>) + Send + Sync + 'static,
    ) -> io::Result<()> {
        let target = self.target()?;
        let bridge = Bridge::new(&self);
        cx.observe_topics(bridge.clone())?;
        let backoff = Backoff { longest: Duration::from_secs(2), ..Backoff::default() };
        cx.reconnect(target, backoff, client::factory(self, bridge, on_status));
        Ok(())
    }
}

/// No user code runs under this module's locks, so a poisoned one guards nothing broken.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
