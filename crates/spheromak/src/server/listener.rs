//! Where and how to listen.

use std::io;
use std::sync::Arc;

use spheromak_driver::{Address, Stream, socket};

use crate::filter::MakeFilter;
use crate::host::{self, Host};
use crate::{Endpoint, Filter, Result};

/// Where to listen, and how. A string such as `"127.0.0.1:7000"` or `"unix:/run/app.sock"` converts
/// to one, and so does an address. Port 0 picks a free port.
pub struct Listener {
    endpoint: Endpoint,
    pub(super) filter: Option<MakeFilter>,
}

/// A listening socket.
pub(crate) struct Bound {
    pub(super) socket: Stream,
    pub(super) address: Address,
}

impl Listener {
    /// A listener on default settings. Of a name's addresses it takes the first that it can bind.
    pub fn new(endpoint: impl Into<Endpoint>) -> Self {
        Self { endpoint: endpoint.into(), filter: None }
    }

    /// Passes each connection's bytes through a filter from `make`.
    pub fn filter<F: Filter>(self, make: impl Fn() -> Result<F> + Send + Sync + 'static) -> Self {
        Self { filter: Some(Arc::new(move || Ok(Box::new(make()?)))), ..self }
    }

    pub(crate) fn bind(self, host: &Host) -> io::Result<Bound> {
        let attempt = || {
            let mut outcome = Err(io::ErrorKind::NotFound.into());
            for address in host::resolve(host, &self.endpoint)? {
                outcome = match host {
                    Some(host) => host.listen(&address),
                    None => socket::listen(&address, |_| Ok(())),
                };
                // Another address of the same name would leave its clients split between two servers.
                if !outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AddrInUse) {
                    break;
                }
            }
            outcome
        };
        match attempt() {
            Ok((socket, address)) => Ok(Bound { socket, address }),
            Err(error) => Err(io::Error::new(
                error.kind(),
                format!("cannot listen on {}: {error}", self.endpoint),
            )),
        }
    }
}

impl<E: Into<Endpoint>> From<E> for Listener {
    fn from(endpoint: E) -> Self {
        Self::new(endpoint)
    }
}
