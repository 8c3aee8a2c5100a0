//! Putting one handler in another's stead.

use super::writing::Destination;
use super::{ConnectionMut, Hold};
use crate::callback::Exchange;
use crate::error::CloseReason;

impl ConnectionMut<'_> {
    /// Whether the next answer is a switch that must wait for `when_sent` callbacks. They need the
    /// handler that they were written for, so that stays until the output before the switch is sent.
    pub(super) fn must_switch_wait(&mut self) -> bool {
        let can_send = !self.life.is_sealed() && !self.life.has_output_failed();
        let Some(extras) = &mut self.state.extras else {
            return false;
        };
        let Some(marks) = &mut extras.marks else {
            return false;
        };
        if !can_send || !marks.is_awaited() || !extras.replies.is_change_of_type_next() {
            return false;
        }
        // Some marks may lie behind the switch, and would wait for it in turn. So it waits only for
        // a mark of its own.
        if let Some(is_passed) = marks.is_fence_passed() {
            return !is_passed;
        }
        let fence = self.toolbox.next_serial();
        marks.set_fence(fence);
        self.write_to(Destination::Queue, |queue| queue.push_mark(fence));
        self.schedule_flush();
        true
    }

    /// Puts the next handler in the present one's stead. The caller gives it `on_open`.
    pub(crate) fn switch_handler(&mut self, exchange: Exchange) -> Result<(), CloseReason> {
        self.ease_switch_hold();
        let Some(old) = self.state.session.take_if(|old| exchange.takes(&**old)) else {
            let error = "a handler switched twice, and its first switch left it nothing to hand on";
            return Err(CloseReason::Error(error.into()));
        };
        let (old_name, changes_type) = (old.handler_name(), exchange.changes_type());
        let new = self.toolbox.guard("switching handlers", || exchange.run(old));
        let new = new.ok_or(CloseReason::Panicked)?;
        if changes_type {
            self.drop_timers_of(old_name);
        }
        let encoder = new.encoder();
        self.state.install_session(new);
        self.extras().replies.change_front_encoder(encoder);
        if let Some(lobby) = self.state.lobby_mut() {
            lobby.is_shaking_hands = false;
            self.schedule_service();
        }

        // The new codec has not seen the buffered input, and the new handler has heard nothing yet.
        self.extras().input.set_too_little(false);
        self.stop_awaiting_message();
        self.toolbox.timers.unwatch_silence(self.slot);
        self.state.life.owe_eof_again();
        self.state.notices.switch_handler();
        self.release(Hold::Drain);
        if self.notices.owes_shutdown() {
            self.schedule_service();
        }
        Ok(())
    }

    fn drop_timers_of(&mut self, handler: &str) {
        for _ in 0..self.toolbox.timers.cancel_handlers_timers(self.slot) {
            self.toolbox.report_ignored(format_args!(
                "a timer of connection {} was dropped, because its handler {handler} has switched; \
                 cancel it first, or set it with on_timeout or on_interval",
                self.state.id
            ));
        }
    }
}
