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

/// What a drain allows a loop's outbound connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outbound {
    /// The server runs or still has clients, so they hear nothing of a drain.
    Undisturbed,
    /// They are told of the drain. But one of the server's owes a reply, for which it may need the others.
    Needed,
    /// They close once they are idle.
    Unneeded,
}
