//! Makes a random state of affairs, drains or stops the server in it, and checks each client's stream.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use spheromak::testing::{Simulated, Simulation};
use spheromak::{Limits, Rate, Server};

use super::client::{Client, Manner};
use super::server::{Common, KINDS, Kind, Responder, UPSTREAM, Uplink, Upstream};
use crate::far_end::FarEnd;
use crate::ledger::trace;
use crate::program::pick;
use crate::transport::Transport;

const TICK: Duration = Duration::from_millis(40);
/// Longer than all the pauses that a client can ask for.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
const MOST_REQUESTS: usize = 20;

struct Run<'a> {
    sim: &'a Simulation,
    random: Rng,
    server: Simulated,
    transport: Transport,
    clients: Vec<Client>,
}

pub fn check_a_program(sim: &Simulation) {
    let mut random = Rng::with_seed(sim.seed());
    let (loops, transport) = (random.usize(1..=3), Transport::random(&mut random));
    let limits = Limits {
        high_water_bytes: pick(&mut random, &[1000, 256 * 1024]),
        replies: pick(&mut random, &[2, 1024]),
        // At these rates the requests that wait would outlast the drain, which must lift them.
        message_rate: pick(&mut random, &[None, None, None, Some(Rate::per_second(1))]),
        byte_rate: pick(&mut random, &[None, None, None, Some(Rate::per_second(1).burst(6))]),
        drain_timeout: DRAIN_TIMEOUT,
        ..Limits::default()
    };
    trace!("{loops} loops, {transport:?}, {limits:?}");
    let _upstream = sim.start(Server::new().loops(1).listen(UPSTREAM, || Upstream)).unwrap();
    let common = Arc::new(Mutex::new(Common::default()));
    let (shared, listener) = (common.clone(), transport.listener("127.0.0.1:7000"));
    let server = Server::new().loops(loops).limits(limits);
    let server = sim.start(server.listen(listener, move || Responder(shared.clone()))).unwrap();
    let uplink = Uplink(common.clone());
    let pooled = server.on_loop(random.usize(..loops), |cx| cx.connect(UPSTREAM, uplink));
    common.lock().unwrap().pooled = Some(pooled);
    sim.set_buffer_bytes(pick(&mut random, &[64, 1024, 64 * 1024]));

    let mut run = Run { sim, random, server, transport, clients: Vec::new() };
    run.prepare();
    run.end();
}

impl Run<'_> {
    /// Leaves clients at every stage: in the listener's queue, shaking hands, paused, moving, waiting.
    fn prepare(&mut self) {
        let mut requests = 0;
        self.connect();
        for _ in 0..self.random.usize(..60) {
            let who = self.random.usize(..self.clients.len());
            match self.random.usize(..20) {
                0..3 => self.connect(),
                3..10 if requests < MOST_REQUESTS => {
                    requests += 1;
                    self.clients[who].begin_request(pick(&mut self.random, &KINDS));
                    if self.random.usize(..4) > 0 {
                        self.clients[who].finish_request();
                    }
                }
                3..13 => _ = self.clients[who].read(),
                13..16 => (0..self.random.usize(..30)).for_each(|_| _ = self.sim.step()),
                16 => self.server.set_frozen(self.random.bool()),
                17 => self.sim.fail_accepts(1),
                _ => self.sim.settle(),
            }
            for client in &mut self.clients {
                client.note_arrivals();
                client.write();
            }
        }
        if self.random.bool() {
            self.server.set_frozen(true);
            self.sim.settle();
        }
        self.clients.iter_mut().for_each(Client::note_arrivals);
    }

    fn connect(&mut self) {
        let manner = match self.random.usize(..16) {
            0 => Manner::Stuck,
            1..3 => Manner::Endless,
            _ => Manner::Polite,
        };
        let end = FarEnd::new(self.server.connect(), self.transport, true);
        self.clients.push(Client::new(end, manner));
    }

    fn end(&mut self) {
        let stop_at_tick = (self.random.usize(..4) == 0).then(|| self.random.usize(..4).pow(3));
        if stop_at_tick != Some(0) {
            self.server.shutdown();
        }
        if stop_at_tick.is_none() {
            self.clients.iter_mut().for_each(Client::expect_first_answer);
        }
        self.server.set_frozen(false);
        let start = self.sim.now();
        for tick in 0.. {
            if stop_at_tick == Some(tick) {
                self.server.stop();
            }
            self.tick();
            if self.server.is_finished() {
                break;
            }
            assert!(self.sim.now() - start < DRAIN_TIMEOUT + 2 * TICK, "the drain does not end");
        }
        self.exchange();

        let has_stuck = self.clients.iter().any(|client| client.manner == Manner::Stuck);
        assert!(has_stuck || self.sim.now() - start < DRAIN_TIMEOUT, "it waited for the deadline");
        for (who, client) in self.clients.iter().enumerate() {
            client.check(who, stop_at_tick.is_some() || client.manner == Manner::Stuck);
            if stop_at_tick.is_none() {
                client.check_answers(who);
            }
        }
    }

    fn tick(&mut self) {
        for client in self.clients.iter_mut().filter(|client| !client.has_ended()) {
            match client.manner {
                Manner::Polite => client.finish_request(),
                Manner::Endless => client.begin_request(Kind::Plain),
                Manner::Stuck => {}
            }
        }
        self.exchange();
        self.sim.advance(TICK);
    }

    /// Lets the clients and the server write and read all that they can, in hardly any time.
    fn exchange(&mut self) {
        let mut has_moved = true;
        while has_moved {
            self.sim.settle();
            has_moved = false;
            for client in &mut self.clients {
                has_moved |= client.read() | client.write();
            }
        }
    }
}
