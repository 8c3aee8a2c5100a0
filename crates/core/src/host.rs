//! The machine that a server runs on.

use std::io;
use std::time::Instant;

use spheromak_driver::{Address, Stream};

use crate::Endpoint;

/// A simulated machine: what loops would otherwise ask of the operating system, apart from their
/// drivers. Where there is one, nothing may start a thread, open a socket or look up a name.
pub(crate) trait VirtualHost: Send + Sync {
    /// The time on its clock.
    fn now(&self) -> Instant;
    /// Stands in for the number of cores.
    fn cores(&self) -> usize;
    /// The first generation of a new server's connection ids.
    fn first_generation(&self) -> u32;
    /// See [`Endpoint::resolve`].
    fn resolve(&self, endpoint: &Endpoint) -> io::Result<Vec<Address>>;
    /// A listening socket, and the address that it got.
    fn listen(&self, address: &Address) -> io::Result<(Stream, Address)>;
}

/// `None` for the real machine.
pub(crate) type Host = Option<Box<dyn VirtualHost>>;

/// Blocks while the real machine looks a name up.
pub(crate) fn resolve(host: &Host, endpoint: &Endpoint) -> io::Result<Vec<Address>> {
    match host {
        Some(host) if endpoint.needs_lookup() => host.resolve(endpoint),
        _ => endpoint.resolve(),
    }
}
