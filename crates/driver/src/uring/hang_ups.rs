//! Hearing of a FIN or a reset on streams that are not being read.

use io_uring::opcode;

use super::Uring;
use super::ring::{Completion, Op};
use super::streams::State;
use crate::{Event, socket};

impl Uring {
    pub(super) fn watch_stream(&mut self, slot: u32) {
        let state = &mut self.streams[slot as usize].state;
        if !state.contains(State::WATCHED) {
            state.insert(State::WATCHED);
            self.poll_hang_up(slot);
        }
    }

    /// The poll is for edges, so that it can go on waiting for a reset after a FIN.
    fn poll_hang_up(&mut self, slot: u32) {
        let stream = &mut self.streams[slot as usize];
        let poll = opcode::PollAdd::new(stream.fd(), libc::POLLRDHUP as u32).multi(true);
        stream.state.insert(State::HANG_UP);
        // SAFETY: the socket stays in its slot while HANG_UP is set.
        unsafe { self.ring.push(Op::HangUp, slot.into(), poll.build()) };
    }

    /// Renews some of the polls that the kernel has ended. Each reports again at once, so all of them
    /// together could fill the completion queue in every turn.
    pub(super) fn watch_again(&mut self) {
        for _ in 0..self.ring.entries() {
            let Some(slot) = self.unwatched.pop_front() else {
                break;
            };
            // The slot may have been released since, and even be in use again.
            let state = self.streams[slot as usize].state;
            if state.contains(State::WATCHED)
                && !state.intersects(State::HANG_UP | State::RELEASING)
            {
                self.poll_hang_up(slot);
            }
        }
    }

    pub(super) fn hung_up(&mut self, completion: &Completion) -> Option<Event> {
        let slot = completion.key as u32;
        let state = &mut self.streams[slot as usize].state;
        state.set(State::HANG_UP, !completion.is_last());
        if state.contains(State::RELEASING) {
            self.finish_release(slot);
            return None;
        }
        if completion.result < 0 {
            return Some(Event::HungUp(slot, Err(completion.error())));
        }
        // The kernel ends a poll for edges when the completion queue is full.
        if completion.is_last() {
            self.unwatched.push_back(slot);
        }
        let has_peer_finished = completion.result as i16 & (libc::POLLRDHUP | libc::POLLHUP) != 0;
        let socket = self.streams[slot as usize].socket()?;
        Some(Event::HungUp(slot, socket::hang_up(socket, has_peer_finished)?))
    }
}
