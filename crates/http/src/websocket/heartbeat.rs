//! Noticing a peer that has vanished.

use spheromak_core::{Connection, Error};

use super::{Close, frame};

/// Pings after one period of silence, and gives up after a second.
pub(super) fn on_silence(connection: &mut Connection<'_>, periods: u32) {
    // The peer cannot have seen a ping that is behind queued output. That wait has the stall timeout.
    let has_sent_all =
        connection.queued_bytes() == connection.deferred_bytes() && !connection.is_closing();
    if periods.is_multiple_of(2) && has_sent_all {
        give_up(connection, Close::new(Close::GOING_AWAY, "no answer to a ping"));
    } else {
        connection.send_control(frame::PING, []);
    }
}

/// Ends the connection with `error` as the reason, without waiting for a silent peer's EOF.
pub(super) fn give_up(connection: &mut Connection<'_>, error: impl Into<Error>) {
    connection.close_with(error);
    connection.abort();
}
