//! Plays a program against a simulated proxy.

use std::time::Duration;

use spheromak::Server;
use spheromak::testing::{PeerListener, Simulated, Simulation};

use super::handler::Relay;
use super::pair::{Pair, Shared, stream};
use super::program::{Action, BACK, FRONT, Place, Plan, Program, TIMEOUT, Upstream};
use crate::far_end::{FarEnd, Goodbye};
use crate::filters::RECORD_BYTES;
use crate::ledger::{check, trace};
use crate::transport::Transport;

/// Longer than any timer of a plan, and than the library takes to see that a cut pair is delivered.
const LULL: Duration = Duration::from_millis(1100);

/// The test's sockets for one pair.
#[derive(Default)]
struct Sockets {
    listener: Option<PeerListener>,
    /// The port that the far end of each side has, by which a cut connection is known.
    ports: [Option<u16>; 2],
    ends: [Option<FarEnd>; 2],
    goodbyes: [Option<Goodbye>; 2],
}

struct Run<'a> {
    sim: &'a Simulation,
    server: Simulated,
    pairs: Shared,
    sockets: Vec<Sockets>,
    transports: [Transport; 2],
    buffer: Vec<u8>,
    /// The most bytes that may be on their way in one direction of a pair.
    most_unread: usize,
    is_draining: bool,
}

pub fn check_a_program(sim: &Simulation) {
    let Program { loops, limits, buffer_bytes, transports, actions } = Program::new(sim.seed());
    trace!("{loops} loops, buffers of {buffer_bytes}, {transports:?}, {limits:?}");
    let pairs = Shared::default();
    let (listener, shared) = (transports[FRONT].listener("127.0.0.1:7000"), pairs.clone());
    let server = Server::new().loops(loops).limits(limits);
    let server = sim.start(server.listen(listener, move || Relay::front(shared.clone()))).unwrap();
    sim.set_buffer_bytes(buffer_bytes);
    // Four buffers are the sockets' and one is the sender's. The server may read one to cross its
    // mark, and three after it has paused. It also holds a greeting, and filters hold parts of records.
    let most_unread = limits.high_water_bytes + 9 * buffer_bytes + 3 * RECORD_BYTES;
    let (sockets, buffer) = (Vec::new(), vec![0; buffer_bytes]);
    let mut run =
        Run { sim, server, pairs, sockets, transports, buffer, most_unread, is_draining: false };
    for action in actions.into_iter().chain([Action::CatchUp]) {
        trace!("{action:?}");
        run.act(action);
        run.flow(0);
    }
    run.finish();
}

impl Run<'_> {
    fn act(&mut self, action: Action) {
        match action {
            Action::Connect(plan) => self.connect(plan),
            Action::Send(Place { pair, side }, bytes) => {
                if self.sockets[pair].goodbyes[side].is_none() {
                    self.pairs.lock().all[pair].sides[side].planned += bytes;
                }
            }
            Action::Read(place, most) => self.read(place, most),
            Action::Flow { rounds, read_bytes } => {
                for _ in 0..rounds {
                    self.flow(read_bytes);
                    self.act(Action::Steps(8));
                }
            }
            Action::HalfClose(Place { pair, side }, goodbye) => {
                self.sockets[pair].goodbyes[side].get_or_insert(goodbye);
            }
            Action::Reset(place) => self.reset(place),
            Action::Cut => self.cut(),
            Action::Close(place) => self.end_by_handle(place, true),
            Action::Abort(place) => self.end_by_handle(place, false),
            Action::Steps(count) => (0..count).for_each(|_| _ = self.sim.step()),
            Action::Settle => self.sim.settle(),
            Action::CatchUp => self.catch_up(),
            Action::OutwaitTimeouts => self.outwait_timeouts(),
            Action::Drain => {
                // A linked pair goes on until the drain's deadline, if it has opened.
                self.is_draining = true;
                for pair in &mut self.pairs.lock().all {
                    if !pair.is_linked || !pair.is_undisturbed() {
                        pair.put_at_risk();
                    }
                }
                self.server.shutdown();
            }
            Action::Stop => {
                self.pairs.lock().is_stopped = true;
                self.pairs.lock().all.iter_mut().for_each(Pair::doom);
                self.server.stop();
            }
        }
    }

    fn connect(&mut self, plan: Plan) {
        let listener = self.sim.listen("127.0.0.1:0").unwrap();
        let port = listener.address().ip().unwrap().port();
        if plan.upstream == Upstream::Silent {
            self.sim.black_hole(listener.address().clone());
        }
        let host = if plan.upstream == Upstream::Named { "localhost" } else { "127.0.0.1" };
        let target = self.transports[BACK].target(format!("{host}:{port}")).timeout(TIMEOUT);
        let (pairs, mut pair) = (&mut *self.pairs.lock(), Pair::new(plan, target));
        if self.is_draining || pairs.is_stopped {
            pair.put_at_risk();
        }
        let mut sockets = Sockets::default();
        if plan.upstream != Upstream::Refusing {
            (sockets.listener, sockets.ports[BACK]) = (Some(listener), Some(port));
        }
        if let Ok(peer) = self.sim.connect(self.server.address()) {
            let end = FarEnd::new(peer, self.transports[FRONT], true);
            pairs.by_address.insert(end.address, pairs.all.len());
            (sockets.ports[FRONT], sockets.ends[FRONT]) = (Some(end.address.port()), Some(end));
        }
        pairs.all.push(pair);
        self.sockets.push(sockets);
    }

    /// Every far end writes what its socket takes, and reads at most `read_bytes`.
    fn flow(&mut self, read_bytes: usize) {
        for pair in 0..self.sockets.len() {
            let sockets = &mut self.sockets[pair];
            if let Some(peer) = sockets.listener.as_ref().and_then(PeerListener::try_accept) {
                sockets.ends[BACK] = Some(FarEnd::new(peer, self.transports[BACK], false));
            }
            for side in [FRONT, BACK] {
                let end = self.sockets[pair].ends[side].as_ref();
                let is_shaking_hands = end.is_some_and(|end| !end.is_ready());
                self.read(Place { pair, side }, if is_shaking_hands { 64 } else { read_bytes });
                self.write(Place { pair, side });
            }
        }
        self.assert_no_violation();
    }

    fn write(&mut self, place: Place) {
        let (pairs, sockets) = (&mut *self.pairs.lock(), &mut self.sockets[place.pair]);
        let Some(end) = &mut sockets.ends[place.side] else {
            return;
        };
        let pair = &mut pairs.all[place.pair];
        let own = &mut pair.sides[place.side];
        if end.can_send() && end.is_flushed() {
            let bytes = (own.planned - own.sent).min(self.buffer.len());
            end.send(stream(place, own.sent, bytes));
            own.sent += bytes;
            if let Some(goodbye) = sockets.goodbyes[place.side].filter(|_| own.sent == own.planned)
            {
                end.finish(goodbye);
                own.has_finished = true;
                pairs.events += 1;
            }
        }
        pairs.events += usize::from(end.write());
        // Once a pair is ending, the server discards input instead of holding it back.
        let unread = pair.unread(1 - place.side);
        let is_held_back = unread <= self.most_unread || !pair.is_undisturbed();
        check!(pairs, is_held_back, "{unread} bytes from {place:?} are on their way");
    }

    fn read(&mut self, place: Place, most: usize) {
        let most = most.min(self.buffer.len());
        let Some(end) = self.sockets[place.pair].ends[place.side].as_mut().filter(|_| most > 0)
        else {
            return;
        };
        let Some(bytes) = end.read(&mut self.buffer[..most]) else {
            return;
        };
        let pairs = &mut *self.pairs.lock();
        pairs.events += 1;
        match end.ending {
            Some(ending) => pairs.ended(place, ending),
            None => pairs.received(place, &bytes),
        }
    }

    /// What had reached the server of an undisturbed pair's stream still arrives.
    fn reset(&mut self, Place { pair, side }: Place) {
        let Some(end) = self.sockets[pair].ends[side].take() else {
            return;
        };
        let pair = &mut self.pairs.lock().all[pair];
        let is_open = pair.is_linked && pair.sides.iter().all(|side| side.is_open);
        let is_owed = is_open && pair.is_undisturbed() && end.is_delivered() && !self.is_draining;
        pair.doom();
        pair.sides[side].is_reset = true;
        if is_owed {
            pair.sides[1 - side].owed_before_reset =
                pair.sides[1 - side].read + pair.unread(1 - side);
        }
        end.reset();
    }

    fn cut(&mut self) {
        let Some((_, remote)) = self.sim.cut_connection() else {
            return;
        };
        let port = remote.ip().map(|address| address.port());
        let pair = self.sockets.iter().position(|sockets| sockets.ports.contains(&port));
        let number = pair.expect("every connection is a pair's");
        let side = if self.sockets[number].ports[FRONT] == port { FRONT } else { BACK };
        let pair = &mut self.pairs.lock().all[number];
        pair.doom();
        pair.sides[side].is_reset = true;
    }

    fn end_by_handle(&mut self, Place { pair, side }: Place, is_orderly: bool) {
        let pair = &mut self.pairs.lock().all[pair];
        let Some(id) = pair.sides[side].id else {
            return;
        };
        pair.doom();
        pair.is_closed_early |= is_orderly;
        let connection = self.server.handle().connection(id);
        if is_orderly { connection.close() } else { connection.abort() }
    }

    fn catch_up(&mut self) {
        let mut quiet_rounds = 0;
        while quiet_rounds < 3 {
            let before = self.pairs.lock().events;
            self.sim.advance(LULL * u32::from(quiet_rounds == 1));
            self.flow(usize::MAX);
            self.sim.settle();
            quiet_rounds = if self.pairs.lock().events == before { quiet_rounds + 1 } else { 0 };
        }
        let pairs = &mut *self.pairs.lock();
        pairs.caught_up();
        for (number, (pair, sockets)) in pairs.all.iter().zip(&self.sockets).enumerate() {
            // The server does not read from a peer that has finished, so it may not see its reset.
            let may_go_unseen = pair.sides.iter().any(|side| side.has_finished || !side.is_open);
            if pair.is_linked && pair.is_doomed && !may_go_unseen {
                let is_told = sockets.ends.iter().flatten().all(|end| end.ending.is_some());
                check!(pairs, is_told, "a far end of pair {number} is not told of its end");
            }
        }
    }

    /// Nobody reads for long. That ends every pair, unless it is linked, open both ways and not full.
    fn outwait_timeouts(&mut self) {
        let mut is_due = Vec::new();
        for pair in &mut self.pairs.lock().all {
            let is_linked = pair.is_linked && pair.sides.iter().all(|side| side.is_open);
            let has_finished = pair.sides.iter().any(|side| side.has_finished);
            let is_quiet = pair.unread(FRONT) + pair.unread(BACK) == 0;
            is_due.push(self.is_draining || (is_linked && is_quiet && has_finished));
            if !is_linked || has_finished || !is_quiet || self.is_draining || pair.is_doomed {
                pair.put_at_risk();
            }
        }
        self.sim.advance(4 * TIMEOUT);
        let pairs = &mut *self.pairs.lock();
        for (number, pair) in pairs.all.iter().enumerate() {
            check!(
                pairs,
                pair.is_over() || !is_due[number],
                "pair {number} outlives its deadlines"
            );
        }
    }

    /// Either every far end finishes, which must free all sockets, or the drain's deadline has to.
    fn finish(mut self) {
        if self.sim.seed().is_multiple_of(2) {
            for sockets in &mut self.sockets {
                sockets.goodbyes = sockets.goodbyes.map(|_| Some(Goodbye::Full));
            }
            self.catch_up();
            self.outwait_timeouts();
            self.catch_up();
            self.outwait_timeouts();
            assert_eq!(self.sim.open_sockets(), 0, "sockets outlive their pairs");
        }
        for action in [Action::Drain, Action::CatchUp, Action::OutwaitTimeouts, Action::CatchUp] {
            trace!("{action:?}");
            self.act(action);
        }
        self.assert_no_violation();
        assert!(self.server.is_finished(), "the drain does not end");
        assert_eq!(self.sim.open_sockets(), 0, "sockets leak");
    }

    #[track_caller]
    fn assert_no_violation(&self) {
        let violations = self.pairs.lock().violations.join("\n");
        assert!(violations.is_empty(), "{violations}");
    }
}
