//! How far each loop of a server has got in a drain.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::lock::lock;

/// It is behind a lock, so a loop that reads another's report also sees all which that one did before.
pub(crate) struct Progress(Mutex<Reports>);

struct Reports {
    /// The loops that have not yet closed their listeners.
    listening: usize,
    /// The loops that have not yet seen the server without clients.
    serving: usize,
    /// The loops on which an outbound connection owes its peer a reply.
    at_work: BTreeSet<u16>,
}

impl Progress {
    pub(super) fn new(loop_count: usize) -> Self {
        let at_work = BTreeSet::new();
        Self(Mutex::new(Reports { listening: loop_count, serving: loop_count, at_work }))
    }

    /// Each loop says this once, after it has counted its last client.
    pub(crate) fn note_listeners_closed(&self) {
        lock(&self.0).listening -= 1;
    }

    pub(crate) fn has_listeners(&self) -> bool {
        lock(&self.0).listening > 0
    }

    /// Each loop says this once, after it has sent all the mail that its clients have left.
    pub(crate) fn note_served(&self) {
        lock(&self.0).serving -= 1;
    }

    pub(crate) fn is_served(&self) -> bool {
        lock(&self.0).serving == 0
    }

    pub(crate) fn set_outbound_at_work(&self, loop_index: u16, is_at_work: bool) {
        let at_work = &mut lock(&self.0).at_work;
        if is_at_work {
            at_work.insert(loop_index);
        } else {
            at_work.remove(&loop_index);
        }
    }

    pub(crate) fn is_outbound_at_work(&self) -> bool {
        !lock(&self.0).at_work.is_empty()
    }
}
