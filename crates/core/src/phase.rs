//! How far a server, or one of its loops, is from its end.

/// Phases only advance, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    /// No more clients are accepted, and the connections may finish their work.
    Draining,
    /// Whatever is still open is closed without waiting for its peer.
    Stopping,
}
