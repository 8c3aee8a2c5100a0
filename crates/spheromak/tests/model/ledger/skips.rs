//! Messages from elsewhere that their receiver cannot frame. They are skipped, and its handler is told.

use spheromak::Skipped;

use super::{Ledger, Line, Route, check, trace};
use crate::dialect::{NEWLINE, NUL};
use crate::program::TOPICS;

impl Ledger {
    /// Adds a line for another connection. One that is not frameable contains both dialects' endings.
    pub(super) fn add_message(&mut self, new: Line, is_frameable: bool) -> (usize, String) {
        let (number, mut text) = self.add_line(new);
        if !is_frameable {
            trace!("        line {number} is unframeable");
            self.unframeable.push(number);
            text.extend([NEWLINE, NUL].map(char::from));
        }
        (number, text)
    }

    /// A handler has had `on_skipped`. It must not be told of more than was sent its way.
    pub fn told_of_skips(&mut self, who: usize, skipped: &Skipped) {
        let account = &mut self.accounts[who];
        account.skipped += skipped.count();
        let topic_if_for_it = |&number: &usize| match self.lines[number].route {
            Route::To(to) if to == who => Some(None),
            Route::Topic(topic) if number < account.hears_below[topic] => {
                Some(Some(TOPICS[topic].as_bytes()))
            }
            _ => None,
        };
        let topics: Vec<_> = self.unframeable.iter().filter_map(topic_if_for_it).collect();
        let (told, most) = (account.skipped, topics.len());
        check!(self, told <= most, "{who} was told of {told} skipped lines, of {most} at most");
        check!(self, topics.contains(&skipped.topic()), "{who} was wrongly told of {skipped:?}");
    }
}
