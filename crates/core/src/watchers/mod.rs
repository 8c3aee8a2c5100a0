//! What is done when a watched descriptor is ready: the user's channels, signals and UDP handlers.

mod channel;
mod signals;
mod udp;

pub use channel::Channel;
pub use signals::signal;
pub use udp::{Datagram, DatagramHandler};
