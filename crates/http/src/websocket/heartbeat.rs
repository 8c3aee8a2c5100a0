//! Noticing a peer that has vanished.

use std::time::Duration;

use spheromak_core::{Connection, Error};

use super::{Close, frame};

/// Pings after one `interval` of silence, and gives up after a second.
pub(super) fn start(connection: &mut Connection<'_>, interval: Duration) {
    connection.on_read_idle(interval, |connection| connection.send_as(frame::PING, []));
    connection.on_read_idle(interval.saturating_mul(2), |connection| {
        // A ping behind queued output has not been seen yet. That wait has the stall timeout.
        if connection.queued_bytes() <= PING_BYTES && !connection.is_closing() {
            give_up(connection, Close::new(Close::GOING_AWAY, "no answer to a ping"));
        }
    });
}

/// The size of a masked, empty ping. A second one falls due at the same time as giving up.
const PING_BYTES: usize = 6;

/// Ends the connection with `error` as the reason, without waiting for a silent peer's EOF.
pub(super) fn give_up(connection: &mut Connection<'_>, error: impl Into<Error>) {
    connection.close_with(error);
    connection.abort();
}
