//! Makes a program from the seed, plays the crowd, and checks the budget and that nobody starves.

use std::mem;
use std::sync::mpsc;
use std::time::Duration;

use fastrand::Rng;
use spheromak::testing::{Simulated, Simulation};
use spheromak::{Lag, Limits, Server, Stats};

use super::client::Client;
use super::handler::{Guest, GuestRecord, Order, Shared, TOPIC_BYTES};
use crate::ledger::trace;
use crate::memory::thread_live_bytes;
use crate::program::pick;

const KIB: usize = 1024;
/// The size of each buffer of a simulated socket.
const SOCKET_BYTES: usize = 4 * KIB;
/// What the simulator, the test and the server's tables allocate: once, and for each client.
const FIXED_OVERHEAD_BYTES: usize = 96 * KIB;
const CLIENT_OVERHEAD_BYTES: usize = 6 * SOCKET_BYTES;
/// After this, whatever has not moved counts as stuck.
const LONG_PAUSE: Duration = Duration::from_millis(1100);
/// A healthy client is answered within so many steps, however busy the others keep its loop.
const MOST_STEPS: usize = 400;

#[derive(Debug)]
enum Action {
    Connect,
    /// The numbers choose a client of the crowd.
    Order(usize, Order),
    Tell {
        from: usize,
        to: usize,
        bytes: usize,
    },
    /// Send a part of a line.
    Pad(usize, usize),
    Read(usize),
    Leave(usize),
    Steps(usize),
    /// The healthy client asks, and must be answered soon.
    Ping,
    /// Lets all come to rest, and compares the count with the heap.
    Audit,
    /// A new client charges so many bytes, and the right ones must make room.
    Squeeze(usize),
    /// A new client sends the largest message that must get through.
    LargeMessage,
}

fn random_action(random: &mut Rng, budget_bytes: usize) -> Action {
    let who = random.usize(..);
    let most_bytes = budget_bytes >> random.u8(..5);
    let bytes = random.usize(1..=most_bytes);
    let order = match random.u8(..100) {
        0..14 => return Action::Connect,
        14..28 => Order::Copy { bytes, piece_bytes: pick(random, &[300, 5000, usize::MAX]) },
        28..32 => Order::Share(random.usize(1..20)),
        32..35 => Order::Wait,
        35..38 => Order::Offload(bytes),
        38..44 => Order::Keep(bytes),
        44..47 => Order::Free,
        47..50 => Order::Join(bytes / 4 / TOPIC_BYTES),
        50..54 => Order::Listen(Lag::Disconnect),
        54 => Order::Listen(Lag::DropOldest { keep_bytes: bytes }),
        55..60 => {
            let message_bytes = pick(random, &[200, 900, 5000]);
            Order::Flood { count: bytes / 4 / message_bytes, bytes: message_bytes }
        }
        60..63 => return Action::Tell { from: who, to: random.usize(..), bytes: bytes / 2 },
        63..68 => Order::Move(random.usize(..)),
        68 => Order::Spin(20 * MOST_STEPS),
        69..74 => return Action::Pad(who, bytes),
        74..77 => return Action::Read(who),
        77..80 => return Action::Leave(who),
        80..86 => return Action::Steps(1 << random.u8(..7)),
        86..91 => return Action::Ping,
        91..95 => return Action::Audit,
        95..99 => return Action::Squeeze(bytes),
        _ => return Action::LargeMessage,
    };
    Action::Order(who, order)
}

/// What the test can tell of a connection's size from outside.
#[derive(Debug)]
struct Estimate {
    port: u16,
    least_bytes: usize,
    /// `None` if it may hold input that the test cannot measure.
    most_bytes: Option<usize>,
    /// It has no output and no message under way.
    is_idle: bool,
}

struct Run<'a> {
    sim: &'a Simulation,
    server: Simulated,
    shared: Shared,
    budget_bytes: usize,
    healthy: Client,
    crowd: Vec<Client>,
    client_count: usize,
    heap_at_start: isize,
}

pub fn check_a_program(sim: &Simulation) {
    let mut random = Rng::with_seed(sim.seed() ^ 0xc40d_c40d_c40d_c40d);
    let (loops, budget_bytes) = (random.usize(1..=3), pick(&mut random, &[256, 512, 1024]) * KIB);
    let high_water_bytes = pick(&mut random, &[4, 32, 1024]) * KIB;
    trace!("{loops} loops, a budget of {budget_bytes}, a high-water mark of {high_water_bytes}");
    sim.set_buffer_bytes(SOCKET_BYTES);
    let (shared, hour) = (Shared::new(), Duration::from_secs(3600));
    let limits = Limits { high_water_bytes, stall_timeout: hour, ..Limits::default() };
    let for_guests = shared.clone();
    let server = Server::new().loops(loops).limits(limits).memory_budget(budget_bytes);
    let server = sim.start(server.listen("127.0.0.1:0", move || Guest::new(&for_guests))).unwrap();
    let healthy = Client::new(server.connect());
    sim.settle();

    let (crowd, heap_at_start) = (Vec::new(), thread_live_bytes());
    let mut run =
        Run { sim, server, shared, budget_bytes, healthy, crowd, client_count: 1, heap_at_start };
    (0..3).for_each(|_| run.act(Action::Connect));
    for _ in 0..random.usize(10..60) {
        run.act(random_action(&mut random, budget_bytes));
    }
    run.act(Action::Audit);
    run.finish();
}

impl Run<'_> {
    fn act(&mut self, action: Action) {
        trace!("{action:?}, with {} bytes held", self.stats().memory_held_bytes);
        if self.crowd.is_empty() {
            self.connect();
        }
        let count = self.crowd.len();
        match action {
            Action::Connect => self.connect(),
            Action::Order(who, order) => self.crowd[who % count].order(&self.shared, order),
            Action::Tell { from, to, bytes } => {
                if let Some(receiver) = self.record_of(self.crowd[to % count].port()) {
                    self.crowd[from % count].order(&self.shared, Order::Tell(receiver.id, bytes));
                }
            }
            Action::Pad(who, bytes) => self.crowd[who % count].pad(bytes),
            Action::Read(who) => self.exchange(Some(who % count)),
            Action::Leave(who) => _ = self.crowd.swap_remove(who % count),
            Action::Steps(steps) => (0..steps).for_each(|_| self.step()),
            Action::Ping => self.ping(),
            Action::Audit => self.audit(),
            Action::Squeeze(bytes) => self.squeeze(bytes),
            Action::LargeMessage => self.send_large_message(),
        }
        self.step();
        assert_eq!(self.close_reason(self.healthy.port()), None, "the healthy client is closed");
    }

    fn connect(&mut self) {
        self.crowd.push(Client::new(self.server.connect()));
        self.client_count += 1;
    }

    fn stats(&self) -> Stats {
        self.server.handle().stats()
    }

    fn record_of(&self, port: u16) -> Option<GuestRecord> {
        self.shared.lock().guests.get(&port).copied()
    }

    fn close_reason(&self, port: u16) -> Option<&'static str> {
        self.record_of(port)?.close_reason
    }

    fn step(&mut self) {
        self.crowd.iter_mut().for_each(|client| _ = client.write());
        self.sim.step();
    }

    /// Runs until nothing moves. All clients write, and the one at `reader` reads too.
    fn exchange(&mut self, reader: Option<usize>) {
        let mut has_moved = true;
        while mem::take(&mut has_moved) {
            self.sim.settle();
            for (index, client) in self.crowd.iter_mut().enumerate() {
                has_moved |= client.write();
                has_moved |= reader == Some(index) && client.read();
            }
        }
    }

    /// Runs until nothing moves even as time passes.
    fn come_to_rest(&mut self) {
        loop {
            self.exchange(None);
            let received_before = received_bytes(&self.stats());
            self.sim.advance(LONG_PAUSE);
            if received_bytes(&self.stats()) == received_before {
                return;
            }
        }
    }

    fn ping(&mut self) {
        self.healthy.order(&self.shared, Order::Ping);
        for _ in 0..MOST_STEPS {
            self.healthy.write();
            self.step();
            self.healthy.read();
            if self.healthy.is_answered() {
                return;
            }
        }
        panic!("the healthy client starves: {:?}", self.close_reason(self.healthy.port()));
    }

    fn audit(&mut self) {
        self.exchange(None);
        let Stats { memory_held_bytes: held, memory_spare_bytes: spare, .. } = self.stats();
        assert!(held <= self.budget_bytes, "{held} bytes are held");
        assert!(held + spare <= self.budget_bytes, "{spare} bytes are spare beside {held}");
        let heap = (thread_live_bytes() - self.heap_at_start).max(0) as usize;
        let overhead = FIXED_OVERHEAD_BYTES + self.client_count * CLIENT_OVERHEAD_BYTES;
        assert!(heap <= held + spare + overhead, "{heap} bytes count as {held}, and {spare} spare");
        let least: usize = self.estimates().iter().map(|estimate| estimate.least_bytes).sum();
        let held = self.stats().memory_held_bytes;
        assert!(held >= least, "at least {least} bytes count as {held}");
    }

    /// The sizes of the crowd's open connections at one moment. All must be at rest.
    ///
    /// Measuring takes time, in which a timer of the server may close a connection and let others go
    /// on. Then it begins again.
    fn estimates(&self) -> Vec<Estimate> {
        let closed_count = || {
            let guests = &self.shared.lock().guests;
            guests.values().filter(|guest| guest.close_reason.is_some()).count()
        };
        loop {
            let (closed_before, estimates) = (closed_count(), self.measure_each());
            if closed_count() == closed_before {
                return estimates;
            }
        }
    }

    fn measure_each(&self) -> Vec<Estimate> {
        let mut estimates = Vec::new();
        for client in &self.crowd {
            let Some(record) = self.record_of(client.port()) else { continue };
            let (sender, receiver) = mpsc::channel();
            let measure = move |_: &mut Guest, cx: &mut spheromak::Context<Guest>| {
                _ = sender.send(cx.queued_bytes());
            };
            _ = self.server.handle().call(record.id, measure);
            self.sim.settle();
            let Ok(queued_bytes) = receiver.try_recv() else { continue };
            let state_bytes = record.kept_bytes + record.topics * TOPIC_BYTES;
            let input_bytes = client.unfinished_bytes();
            let copied_bytes = if client.may_share() { 0 } else { queued_bytes };
            // A buffer keeps its size while it empties, so only one that is gone has a known bound.
            let is_measurable = queued_bytes == 0 && input_bytes == Some(0);
            estimates.push(Estimate {
                port: client.port(),
                least_bytes: state_bytes + copied_bytes,
                most_bytes: is_measurable.then_some(state_bytes + record.topics * 300 + KIB),
                is_idle: is_measurable || (queued_bytes == 0 && input_bytes.is_none()),
            });
        }
        estimates
    }

    /// Lets all come to rest, and measures. A connection that was paused under pressure may find in
    /// the measuring call that it can go on, so this repeats until no more input follows.
    fn estimates_at_rest(&mut self) -> Vec<Estimate> {
        loop {
            self.come_to_rest();
            let (received_before, estimates) = (received_bytes(&self.stats()), self.estimates());
            self.exchange(None);
            if received_bytes(&self.stats()) == received_before {
                return estimates;
            }
            trace!("input has followed the measuring");
        }
    }

    /// Lets all come to rest, and adds a client. Returns `None` if the server does not accept it.
    fn add_newcomer(&mut self) -> Option<(usize, Vec<Estimate>)> {
        self.come_to_rest();
        self.connect();
        let (index, estimates) = (self.crowd.len() - 1, self.estimates_at_rest());
        if self.record_of(self.crowd[index].port()).is_some() {
            return Some((index, estimates));
        }
        let held_bytes = self.stats().memory_held_bytes;
        assert!(
            held_bytes > self.budget_bytes / 8 * 7,
            "it does not accept, at {held_bytes} bytes"
        );
        None
    }

    fn squeeze(&mut self, bytes: usize) {
        let Some((index, estimates)) = self.add_newcomer() else { return };
        let held_before = self.stats().memory_held_bytes + self.stats().memory_spare_bytes;
        self.crowd[index].order(&self.shared, Order::Keep(bytes));
        self.exchange(Some(index));
        let newcomer = self.crowd[index].port();
        let is_victim = |port| self.close_reason(port) == Some("over_budget");
        let (victims, standing): (Vec<_>, Vec<_>) =
            estimates.iter().partition(|estimate| is_victim(estimate.port));
        let fits = held_before + bytes + KIB <= self.budget_bytes;
        assert!(!fits || victims.is_empty(), "{victims:?} are closed for {bytes} bytes that fit");
        assert!(is_victim(newcomer) || self.crowd[index].is_answered(), "the newcomer waits");
        for victim in victims {
            let most_bytes =
                if victim.port == newcomer { Some(bytes + KIB) } else { victim.most_bytes };
            let larger =
                standing.iter().find(|it| most_bytes.is_some_and(|most| it.least_bytes > most));
            assert!(larger.is_none(), "{victim:?} is closed while {larger:?} stands");
        }
    }

    fn send_large_message(&mut self) {
        let Some((index, estimates)) = self.add_newcomer() else { return };
        // Those who are only idle keep what they have. Where that is not known, nothing is promised.
        let idle = estimates.iter().filter(|estimate| estimate.is_idle);
        let Some(idle_bytes) = idle.map(|estimate| estimate.most_bytes).sum::<Option<usize>>()
        else {
            return;
        };
        // A buffer grows in steps of a sixteenth.
        let bytes = self.budget_bytes.saturating_sub(idle_bytes + 32 * KIB) / 8 * 7;
        let client = &mut self.crowd[index];
        client.pad(bytes);
        client.order(&self.shared, Order::Ping);
        self.exchange(Some(index));
        assert!(
            self.crowd[index].is_answered(),
            "a message of {bytes} bytes did not get through ({:?}), beside {estimates:?}",
            self.close_reason(self.crowd[index].port())
        );
    }

    /// Those who were not closed get all their replies. Then all memory comes back, and the loops sleep.
    fn finish(mut self) {
        self.shared.lock().is_ending = true;
        mem::take(&mut self.shared.lock().tickets).into_iter().for_each(|ticket| ticket.skip());
        for client in &mut self.crowd {
            client.order(&self.shared, Order::Free);
        }
        for _ in 0..50 {
            (0..self.crowd.len()).for_each(|index| self.exchange(Some(index)));
            if self.crowd.iter().all(|client| client.is_reset() || client.is_answered()) {
                break;
            }
            self.sim.advance(Duration::from_millis(100));
        }
        for client in &self.crowd {
            match self.close_reason(client.port()) {
                // A client that was never accepted has no record.
                None if self.record_of(client.port()).is_none() => {}
                None => assert!(client.is_answered(), "client {} waits", client.port()),
                Some(reason) => assert_eq!(reason, "over_budget"),
            }
        }
        self.ping();

        let Self { sim, server, healthy, crowd, .. } = self;
        drop((healthy, crowd));
        sim.advance(2 * Limits::default().stall_timeout + Duration::from_secs(3600));
        let at_rest = server.handle().stats();
        assert_eq!(at_rest.memory_held_bytes, 0, "memory is counted that nobody holds");
        sim.advance(Duration::from_secs(3600));
        let turns = |stats: &Stats| stats.loops.iter().map(|it| it.turns).sum::<u64>();
        assert_eq!(turns(&server.handle().stats()), turns(&at_rest), "an idle loop wakes");
    }
}

fn received_bytes(stats: &Stats) -> u64 {
    stats.loops.iter().map(|stats| stats.received_bytes).sum()
}
