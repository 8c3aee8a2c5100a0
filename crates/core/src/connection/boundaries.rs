//! The handler's side of ordering: where its own output leaves room for foreign output.

use bytes::Bytes;
use spheromak_driver::Outgoing;

use super::lobby::{Item, Piece};
use super::stretch::{Change, Written};
use super::writing::Destination;
use super::{ConnectionMut, ConnectionState};
use crate::codec::{Codec, Encoder, Raw};
use crate::error::CloseReason;

impl ConnectionState {
    /// Whether a reply that comes later may go on with what was `written`.
    fn may_be_unfinished(&self, written: Written) -> bool {
        // Without framing, a message is only bytes too.
        let is_raw = std::ptr::fn_addr_eq(self.encoder, Raw::encode as Encoder);
        written == Written::Bytes || (written == Written::Message && is_raw)
    }

    pub(super) fn is_writing_message(&self) -> bool {
        self.lobby().is_some_and(|lobby| lobby.is_writing_message || lobby.is_sending_message)
    }

    /// Whether the handler should stop writing until `on_drain`, though its own output is not full.
    #[inline]
    pub(crate) fn is_crowded(&self) -> bool {
        // If the crowd waits for the handler to write on, it must not be told to stop.
        self.lobby().is_some_and(|lobby| lobby.is_crowded() && !lobby.is_shaking_hands)
            && !self.is_writing_message()
            && self.notices.frames_messages()
    }

    fn is_in_passing_call(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.replies.has_passing())
    }
}

/// Writes and places.
impl ConnectionMut<'_> {
    /// Queues what the running callback has sent or published to its own connection, so that its
    /// next step follows that. If it may be in the middle of a message, that waits.
    #[inline]
    pub(crate) fn pass_own_messages(&mut self, written: Written) {
        if written == Written::Bytes || !self.lobby().is_some_and(|lobby| lobby.is_queue_own()) {
            return;
        }
        while !self.is_in_passing_call() && self.next_turn().is_some() {}
    }

    /// Notes how far the answer that is being written has come.
    pub(crate) fn note_answer_written(&mut self, written: Written) {
        let is_unfinished = self.may_be_unfinished(written);
        if let Some(extras) = self.state.extras.as_mut().filter(|it| it.replies.is_answering()) {
            extras.replies.stretch_at_cursor().note_write(is_unfinished);
        }
    }

    /// The callback, which has last `written` this, is about to take a place.
    pub(crate) fn prepare_place(&mut self, written: Written) {
        let is_unfinished = self.may_be_unfinished(written);
        self.stop_passing(is_unfinished);
        let replies = &mut self.extras().replies;
        let runs_on = written != Written::Nothing || replies.is_answering();
        let stretch = replies.stretch_at_cursor();
        stretch.set_runs_on(runs_on);
        if matches!(written, Written::Message | Written::Whole | Written::Bytes) {
            stretch.note_write(is_unfinished);
        }
    }

    /// Queues a control frame at the front of the output, or at the end of the message that is there.
    pub(crate) fn write_control(&mut self, frame: &[u8], written: Written) {
        if !self.life.takes_output() {
            return;
        }
        let is_half_written = written == Written::Bytes && !self.owes_replies();
        let must_queue = is_half_written || !self.life.takes_callbacks();
        if !must_queue && !self.is_mid_own_message() {
            self.write_to(Destination::Queue, |queue| queue.buffer().extend_from_slice(frame));
            self.schedule_flush();
            return self.check_high_water();
        }
        // Pausing the input could keep the message from ever ending, so this is the only bound.
        let limits = self.toolbox.limits();
        let most_bytes = limits.backlog_bytes.saturating_add(limits.high_water_bytes);
        if self.lobby().is_some_and(|lobby| lobby.bytes() / 2 > most_bytes) {
            return self.kill(CloseReason::Overflow);
        }
        let mut output = Box::<Outgoing>::default();
        output.buffer().extend_from_slice(frame);
        if must_queue {
            self.open_lobby().push(Item::Output(Piece::Framed(output)), true);
        } else {
            self.pass_or_keep(Piece::Framed(output));
        }
        self.check_crowding();
    }
}

/// Calls. What a call writes is its sender's message, so it passes owed replies too.
impl ConnectionMut<'_> {
    pub(crate) fn begin_call(&mut self) {
        // Inside a message, or without framing, only the handler knows where its bytes belong.
        if self.owes_replies() && !self.is_writing_message() && self.notices.frames_messages() {
            self.state.encoder = self.foreign_encoder();
            self.extras().replies.begin_passing();
        }
    }

    pub(crate) fn end_call(&mut self) {
        self.stop_passing(false);
    }

    /// Has the call's further writes go behind the owed replies. So do those that it has made, if
    /// they are the first part of a message that `goes_on` there.
    fn stop_passing(&mut self, goes_on: bool) {
        let passing = self.state.extras.as_mut().and_then(|it| it.replies.take_passing());
        let Some(mut output) = passing else {
            return;
        };
        self.restore_encoder();
        if goes_on {
            self.write_to(self.own_destination(), |queue| queue.append(&mut output));
        } else if !output.is_empty() || !output.passed().is_empty() {
            self.pass_or_keep(Piece::Framed(output));
            self.check_crowding();
        }
    }
}

/// Changes that take effect in their place.
impl ConnectionMut<'_> {
    pub(crate) fn set_encoder(&mut self, encoder: Encoder, written: Written) {
        self.stop_passing(written == Written::Bytes);
        if self.replies_before_cursor() > 0 {
            let present = self.encoder;
            self.extras().replies.keep_front_encoder(present);
        }
        self.state.encoder = encoder;
        self.make(Change::Encoder(encoder));
    }

    pub(crate) fn begin_message(&mut self, written: Written) {
        self.stop_passing(written == Written::Bytes);
        self.open_lobby().is_writing_message = true;
        self.make(Change::BeginMessage);
    }

    pub(crate) fn end_message(&mut self) {
        if let Some(extras) = self.state.extras.as_mut().filter(|it| !it.replies.is_empty()) {
            extras.replies.stretch_at_cursor().note_write(false);
        }
        if self.is_writing_message() {
            self.open_lobby().is_writing_message = false;
            self.make(Change::EndMessage);
            // What has waited goes at once, or a handler that begins the next message would leave no room.
            self.pass_blocked();
        }
    }

    pub(crate) fn begin_handshake(&mut self) {
        self.open_lobby().is_shaking_hands = true;
    }

    /// It has subscribed to a new topic, whose messages must not pass what it has written so far.
    pub(crate) fn start_subscription(&mut self, topic: &[u8]) {
        if self.replies_before_cursor() == 0 || self.is_in_passing_call() {
            return;
        }
        // An answer writes before all other places, and must not bring an earlier start forward.
        if self.extras().replies.is_answering() && self.open_lobby().is_starting(topic) {
            return;
        }
        let (topic, serial) = (Bytes::copy_from_slice(topic), self.toolbox.next_serial());
        self.open_lobby().await_start(topic.clone(), serial);
        self.make(Change::Subscription { topic, serial });
        self.recount();
    }

    /// It has left a topic. If the subscription had not started, its messages take their place here,
    /// unless they could split a message or pass older ones that wait.
    pub(crate) fn end_subscription(&mut self, topic: &[u8], written: Written) {
        let destination = self.own_destination();
        let is_between_messages = written != Written::Bytes && !self.is_writing_message();
        if is_between_messages
            && matches!(destination, Destination::BehindReply(_))
            && !self.extras().replies.is_answering()
            && let Some(lobby) = self.state.lobby_mut().filter(|lobby| lobby.is_starting(topic))
            && !lobby.has_blocked()
        {
            for piece in lobby.take_early(topic) {
                self.write_piece(destination, self.encoder, piece);
            }
            // If it joins the topic again, the new messages must not pass these.
            self.start_subscription(topic);
        }
    }

    fn replies_before_cursor(&self) -> usize {
        self.extras.as_ref().map_or(0, |extras| extras.replies.cursor())
    }

    fn make(&mut self, change: Change) {
        if self.replies_before_cursor() > 0 {
            self.extras().replies.stretch_at_cursor().add_change(change);
        } else {
            self.apply(change);
        }
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Encoder(encoder) => {
                self.state.notices.set_frames_messages(true);
                if let Some(extras) = &mut self.state.extras {
                    extras.replies.change_front_encoder(encoder);
                }
            }
            Change::BeginMessage => self.open_lobby().is_sending_message = true,
            Change::EndMessage => self.open_lobby().is_sending_message = false,
            Change::Subscription { topic, serial } => self.open_lobby().start(&topic, serial),
        }
        if self.lobby().is_some() {
            self.schedule_service();
        }
    }

    /// An answer has been written, so the changes that were made behind it have reached the front.
    pub(super) fn apply_reached_changes(&mut self) {
        let changes = self.extras().replies.take_reached_changes();
        if !changes.is_empty() {
            changes.into_iter().for_each(|change| self.apply(change));
            if let Some(lobby) = self.state.lobby_mut() {
                lobby.admit_started();
            }
        }
        self.restore_encoder();
    }

    /// Goes back to the encoder that is in force at the end of the output.
    fn restore_encoder(&mut self) {
        if let Some(encoder) = self.extras().replies.last_encoder() {
            self.state.encoder = encoder;
        }
    }
}
