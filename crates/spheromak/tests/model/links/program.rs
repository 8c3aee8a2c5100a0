//! What the test does to the pairs, and how each pair is to be linked.

use std::time::Duration;

use fastrand::Rng;
use spheromak::Limits;

use crate::far_end::Goodbye;
use crate::program::{goodbye, pick};
use crate::transport::Transport;

/// The two sides of a pair, as indices.
pub const FRONT: usize = 0;
pub const BACK: usize = 1;
/// Every timeout of the server. It is so long that only [`Action::OutwaitTimeouts`] reaches it.
pub const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Program {
    pub loops: usize,
    pub limits: Limits,
    pub buffer_bytes: usize,
    /// For each side.
    pub transports: [Transport; 2],
    pub actions: Vec<Action>,
}

/// One side of one pair.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub pair: usize,
    pub side: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Connect(Plan),
    Send(Place, usize),
    Read(Place, usize),
    /// Runs for some rounds in which the far ends write what they can and read at most so much.
    Flow {
        rounds: usize,
        read_bytes: usize,
    },
    HalfClose(Place, Goodbye),
    Reset(Place),
    Cut,
    /// Through the connection's handle, as another thread would.
    Close(Place),
    Abort(Place),
    Steps(usize),
    Settle,
    CatchUp,
    OutwaitTimeouts,
    Drain,
    Stop,
}

/// How the handlers of a pair go about linking.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The front's handler takes this much of its stream as frames before it dials.
    pub consumed_bytes: usize,
    /// The front moves to this loop first.
    pub move_to: Option<usize>,
    pub moment: Moment,
    pub upstream: Upstream,
    /// Each handler writes this much of its own before the link.
    pub greeting_bytes: [usize; 2],
}

/// When the link is made. Until then both connections are paused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    WhileConnecting,
    InOnOpen,
    AfterOpen(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Upstream {
    Listening,
    /// It listens, and is dialled by a name that has to be looked up.
    Named,
    Refusing,
    Silent,
}

impl Program {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed ^ 0x11ac_11ac_11ac_11ac);
        let transports = [(); 2].map(|()| Transport::random(&mut random));
        // Filters are slow in a debug build, and only plain pairs can be spliced.
        let is_filtered = transports.iter().any(|transport| transport.is_filtered());
        let sizes = if is_filtered { [200, 1000, 3000] } else { [3000, 64 * 1024, 64 * 1024] };
        let buffer_bytes = pick(&mut random, &sizes);
        let limits = Limits {
            high_water_bytes: pick(&mut random, &[100, buffer_bytes, 4 * buffer_bytes]),
            stall_timeout: TIMEOUT,
            linger_timeout: TIMEOUT,
            half_closed_timeout: TIMEOUT,
            handshake_timeout: TIMEOUT,
            drain_timeout: TIMEOUT,
            ..Limits::default()
        };
        let (loops, is_rough) = (random.usize(1..=2), random.bool());
        let mut dice = Dice { random, loops, buffer_bytes, is_rough, pairs: 1 };
        let mut actions = vec![Action::Connect(dice.plan())];
        actions.extend((0..dice.random.usize(5..50)).map(|_| dice.action()));
        Self { loops, limits, buffer_bytes, transports, actions }
    }
}

struct Dice {
    random: Rng,
    loops: usize,
    buffer_bytes: usize,
    /// Whether the program also ends pairs by force.
    is_rough: bool,
    pairs: usize,
}

impl Dice {
    fn action(&mut self) -> Action {
        match self.random.u8(..if self.is_rough { 100 } else { 86 }) {
            0..8 => {
                self.pairs += 1;
                Action::Connect(self.plan())
            }
            8..30 => Action::Send(self.place(), self.bytes()),
            30..38 => Action::Read(self.place(), 1 << self.random.u8(..16)),
            38..50 => Action::Flow {
                rounds: self.random.usize(1..40),
                read_bytes: pick(&mut self.random, &[0, 0, 50, self.buffer_bytes]),
            },
            50..57 => Action::HalfClose(self.place(), goodbye(&mut self.random)),
            57..74 => Action::Steps(1 << self.random.u8(..6)),
            74..80 => Action::Settle,
            80..84 => Action::CatchUp,
            84 => Action::OutwaitTimeouts,
            85 => Action::Drain,
            86..91 => Action::Reset(self.place()),
            91..93 => Action::Cut,
            93..96 => Action::Close(self.place()),
            96..99 => Action::Abort(self.place()),
            _ => Action::Stop,
        }
    }

    fn plan(&mut self) -> Plan {
        let random = &mut self.random;
        let delay = Duration::from_micros(pick(random, &[0, 20, 2000]));
        let moments = [Moment::WhileConnecting, Moment::InOnOpen, Moment::AfterOpen(delay)];
        let upstream = match random.u8(..16) {
            0 => Upstream::Refusing,
            1 => Upstream::Silent,
            2..6 => Upstream::Named,
            _ => Upstream::Listening,
        };
        Plan {
            consumed_bytes: pick(random, &[0, 0, 1, 30]),
            move_to: (random.u8(..4) == 0).then(|| random.usize(..self.loops)),
            moment: pick(random, &moments),
            upstream,
            greeting_bytes: [(); 2].map(|()| pick(random, &[0, 0, 20, 500])),
        }
    }

    /// Mostly of a recent pair, since older ones have often closed.
    fn place(&mut self) -> Place {
        let pair = self.pairs - 1 - self.random.usize(..self.pairs.min(3));
        Place { pair, side: self.random.usize(..2) }
    }

    /// Sometimes far more than the server may hold.
    fn bytes(&mut self) -> usize {
        let choices = [10, 200, self.buffer_bytes, self.buffer_bytes, 30 * self.buffer_bytes];
        let most = pick(&mut self.random, &choices);
        self.random.usize(1..most)
    }
}
