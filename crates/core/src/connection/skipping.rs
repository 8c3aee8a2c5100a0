//! Messages from elsewhere that the connection's encoder cannot frame.
//!
//! Their sender is at fault, not the peer, so the connection stays and its handler is told.

use super::ConnectionMut;
use crate::error::{Error, Skipped};

impl ConnectionMut<'_> {
    /// Skips a message that was framed for this connection alone.
    #[cold]
    pub(super) fn skip_for(&mut self, topic: Option<&[u8]>, error: Error) {
        let reason = self.toolbox.guard("an encoder's error", move || error.to_string());
        let skipped = Skipped::new(topic, reason.as_deref().unwrap_or("the encoder panicked"));
        let id = self.id;
        self.toolbox.log(log::Level::Warn, format_args!("for connection {id}, {skipped}"));
        self.note_skipped(&skipped);
    }

    /// Counts the messages, and has the handler told at the next service.
    #[cold]
    pub(crate) fn note_skipped(&mut self, skipped: &Skipped) {
        if !self.life.takes_output() {
            return;
        }
        self.toolbox.counters().skipped_messages.add(skipped.count());
        match &mut self.extras().skipped {
            Some(earlier) => earlier.add(skipped.count()),
            none => *none = Some(Box::new(skipped.clone())),
        }
        self.schedule_service();
    }

    /// What the handler has yet to be told of.
    #[inline]
    pub(crate) fn take_skipped(&mut self) -> Option<Box<Skipped>> {
        self.state.extras.as_mut()?.skipped.take()
    }
}
