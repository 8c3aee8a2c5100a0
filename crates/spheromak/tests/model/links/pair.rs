//! What is known of each pair, and what follows from that for its two streams.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use spheromak::{ConnId, Target};

use super::program::{Place, Plan};
use crate::far_end::Ending;
use crate::ledger::{check, trace};

/// A prime, so that no size of a buffer is a multiple of it.
const PERIOD: usize = 65_521;

/// A piece of the stream that the far end at `place` sends.
pub fn stream(place: Place, position: usize, bytes: usize) -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut random = fastrand::Rng::with_seed(1);
        (0..PERIOD).map(|_| random.u8(..)).collect::<Vec<_>>().repeat(4)
    });
    let start = position + (place.pair * 2 + place.side) * 1009;
    &PATTERN[start % PERIOD..][..bytes]
}

/// Handlers write this byte as their greeting.
pub const GREETING: u8 = b'!';

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<Pairs>>);

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, Pairs> {
        self.0.lock().expect("the model itself has panicked")
    }
}

#[derive(Default)]
pub struct Pairs {
    pub all: Vec<Pair>,
    pub by_address: BTreeMap<SocketAddr, usize>,
    pub is_stopped: bool,
    /// Rises with everything that happens.
    pub events: usize,
    pub violations: Vec<String>,
}

pub struct Pair {
    pub plan: Plan,
    pub target: Target,
    pub is_linked: bool,
    /// Something has happened that must end it, before its streams need have arrived.
    pub is_doomed: bool,
    /// A timeout, or the server's end, may have ended it.
    pub is_at_risk: bool,
    /// One end was closed in order, which discards input and ends both streams with an EOF.
    pub is_closed_early: bool,
    pub sides: [Side; 2],
}

/// One of the server's connections, and the far end of it.
#[derive(Default)]
pub struct Side {
    pub id: Option<ConnId>,
    pub is_open: bool,
    /// Its handler has had `on_close` or `on_connect_failed`.
    pub is_over: bool,
    /// How much its handler has taken as frames, and has written as a greeting.
    pub consumed: usize,
    pub greeted: usize,

    /// How much the far end is to send, has sent, and has read.
    pub planned: usize,
    pub sent: usize,
    pub read: usize,
    /// The far end has said goodbye, behind all that was planned.
    pub has_finished: bool,
    /// The far end, or the network, has reset this connection.
    pub is_reset: bool,
    pub ending: Option<Ending>,
    /// The other far end has reset, after this much of its stream had reached the server.
    pub owed_before_reset: usize,
}

impl Pair {
    pub fn new(plan: Plan, target: Target) -> Self {
        let sides = Default::default();
        Self {
            plan,
            target,
            is_linked: false,
            is_doomed: false,
            is_at_risk: false,
            is_closed_early: false,
            sides,
        }
    }

    pub fn is_undisturbed(&self) -> bool {
        !self.is_doomed && !self.is_at_risk
    }

    /// Whether each of its handlers has had its last callback.
    pub fn is_over(&self) -> bool {
        self.sides.iter().all(|side| side.id.is_none() || side.is_over)
    }

    /// Something other than one far end's reset has happened, so nothing more need arrive.
    pub fn put_at_risk(&mut self) {
        self.is_at_risk = true;
        self.sides.iter_mut().for_each(|side| side.owed_before_reset = 0);
    }

    pub fn doom(&mut self) {
        self.put_at_risk();
        self.is_doomed = true;
    }

    /// How many bytes are meant for the far end of `side` and have not been read by it.
    pub fn unread(&self, side: usize) -> usize {
        let (to, from) = (&self.sides[side], &self.sides[1 - side]);
        to.greeted + from.sent - from.consumed - to.read
    }
}

impl Pairs {
    /// A far end has read some bytes: its handler's greeting, and then what the other handler left.
    pub fn received(&mut self, Place { pair: number, side }: Place, bytes: &[u8]) {
        let pair = &mut self.all[number];
        if bytes.len() > pair.unread(side) {
            return check!(self, false, "{number}.{side} read more than was sent");
        }
        let (to, from) = (&pair.sides[side], &pair.sides[1 - side]);
        let (greeting, relayed) =
            bytes.split_at(to.greeted.saturating_sub(to.read).min(bytes.len()));
        let position = from.consumed + to.read.saturating_sub(to.greeted);
        let expected = stream(Place { pair: number, side: 1 - side }, position, relayed.len());
        let is_right = greeting.iter().all(|&byte| byte == GREETING) && relayed == expected;
        check!(self, is_right, "{number}.{side} read wrong bytes after {}", to.read);
        pair.sides[side].read += bytes.len();
    }

    /// A far end's input has ended. It may look whole only if it is.
    pub fn ended(&mut self, Place { pair: number, side }: Place, ending: Ending) {
        let pair = &mut self.all[number];
        trace!("    far end {number}.{side} ends: {ending:?}, {} unread", pair.unread(side));
        pair.sides[side].ending = Some(ending);
        if !pair.is_linked {
            return;
        }
        let is_whole = pair.sides[1 - side].has_finished && pair.unread(side) == 0;
        let is_right = match ending {
            Ending::Clean => is_whole || pair.is_closed_early,
            Ending::Unmarked | Ending::Reset => !pair.is_undisturbed(),
        };
        check!(self, is_right, "the stream to {number}.{side} ended: {ending:?}");
        let Side { read, owed_before_reset, .. } = pair.sides[side];
        check!(self, read >= owed_before_reset, "{number}.{side} lacks what preceded a reset");
    }

    /// Every far end has sent and read all it can, and short timers have run.
    pub fn caught_up(&mut self) {
        for (number, pair) in self.all.iter().enumerate().filter(|at| at.1.is_undisturbed()) {
            let can_dial = pair.sides[0].planned >= pair.plan.consumed_bytes;
            check!(self, pair.is_linked || !can_dial, "pair {number} was never linked");
            if !pair.is_linked {
                continue;
            }
            for side in 0..2 {
                let (to, from) = (&pair.sides[side], &pair.sides[1 - side]);
                let has_all = from.sent == from.planned && pair.unread(side) == 0;
                check!(self, has_all, "the stream to {number}.{side} stalls");
                check!(
                    self,
                    to.ending.is_some() == from.has_finished,
                    "{number}.{side} got no EOF"
                );
            }
            let is_done = pair.sides.iter().all(|side| side.has_finished);
            check!(self, pair.is_over() == is_done, "pair {number} is over: {}", pair.is_over());
        }
    }
}
