//! Random programs in which peers go, in every way, while their connections wait for something.
//!
//! The server has default limits, and is frozen from time to time. Each connection must close once,
//! within a bound after its peer has gone, in time that the server was running. One whose peer stays
//! and answers must not close, however long the freezes are.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use spheromak::codec::Lines;
use spheromak::testing::{Peer, Simulated, Simulation};
use spheromak::{CloseReason, Context, Handler, Result, Server, Ticket};

const SECOND: Duration = Duration::from_secs(1);
const TICKET_LIMIT: Duration = Duration::from_secs(5);
/// A handler that watches its peer pings it after this, and gives up after three times as long.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// The sleep in which a freeze begins is not counted either. No sleep ahead of a deadline is longer.
const LOST_IN_A_FREEZE: Duration = Duration::from_secs(16);

/// What a handler does with each. The first four leave it waiting for ever, or for very long.
const ORDERS: [&str; 10] =
    ["ticket", "pause", "hold", "job", "limited", "mark", "flood", "move", "switch", "echo"];

#[derive(Default)]
struct Record {
    /// The closes of each client's connection, by its port.
    closes: BTreeMap<u16, Vec<String>>,
    /// These are never answered.
    tickets: Vec<Ticket<Waiter>>,
}

struct Waiter {
    record: Arc<Mutex<Record>>,
    port: u16,
}

impl Handler for Waiter {
    type Codec = Lines;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        self.port = cx.peer_addr().unwrap().port();
    }

    fn on_message(&mut self, cx: &mut Context<Self>, order: &str) -> Result<()> {
        let keep = |ticket| self.record.lock().unwrap().tickets.push(ticket);
        match order {
            "ticket" => keep(cx.ticket()),
            "limited" => keep(cx.ticket_within(TICKET_LIMIT, |_, cx| cx.send("too late"))),
            "pause" => cx.pause(),
            "hold" => {
                let hold = cx.hold_input();
                cx.after(Duration::MAX, |_, cx| cx.release_input(hold));
            }
            "job" => cx.offload(|| (), |_, cx, ()| cx.send("done")),
            "mark" => cx.when_sent(|_, _, _| {}),
            "flood" => cx.write(vec![b'\n'; 20_000]),
            "move" => cx.move_to((cx.loop_index() + 1) % cx.loop_count()),
            "switch" => cx.switch(|me| me),
            "close" => cx.close(),
            "watch" => {
                cx.on_read_idle(HEARTBEAT, |connection| connection.send("ping"));
                cx.on_read_idle(3 * HEARTBEAT, |connection| connection.abort());
            }
            "pong" => {}
            _ => cx.send(order),
        }
        Ok(())
    }

    fn on_close(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        let closes = &mut self.record.lock().unwrap().closes;
        closes.entry(self.port).or_default().push(reason.to_string());
    }
}

struct Client {
    port: u16,
    peer: Option<Peer>,
    /// Its handler has a heartbeat, and it gives no further order.
    is_watched: bool,
    /// How many tickets with a deadline it has ordered.
    limited_tickets: u32,
    /// How it has gone, and by when its connection must have closed.
    end: Option<(&'static str, Instant)>,
}

struct Run<'a> {
    sim: &'a Simulation,
    server: Simulated,
    record: Arc<Mutex<Record>>,
    clients: Vec<Client>,
    random: Rng,
}

pub fn check_a_program(sim: &Simulation) {
    let (mut random, record) = (Rng::with_seed(sim.seed()), Arc::<Mutex<Record>>::default());
    let kept = record.clone();
    let server = Server::new().loops(random.usize(1..4));
    let server = server.listen("127.0.0.1:7000", move || Waiter { record: kept.clone(), port: 0 });
    let server = sim.start(server).unwrap();
    sim.set_buffer_bytes([4096, 64 * 1024][random.usize(..2)]);
    sim.hold_jobs(random.bool());
    let mut run = Run { sim, server, record, clients: Vec::new(), random };
    for _ in 0..run.random.usize(10..60) {
        run.act();
    }
    run.finish();
}

impl Run<'_> {
    fn act(&mut self) {
        let staying = self.clients.iter().enumerate().filter(|(_, client)| client.end.is_none());
        let who = self.random.choice(Vec::from_iter(staying.map(|(who, _)| who)));
        match (self.random.u8(..12), who) {
            (0..2, _) | (_, None) => self.connect(),
            (2..7, Some(who)) => self.order(who),
            (7..9, Some(who)) => self.leave(who),
            (9, _) => self.freeze(),
            _ => {
                let seconds = self.random.u32(..40);
                self.pass(seconds);
            }
        }
    }

    fn connect(&mut self) {
        let (mut peer, is_watched) = (self.server.connect(), self.random.u8(..4) == 0);
        if is_watched {
            peer.send("watch\n");
        }
        self.sim.settle();
        let port = peer.address().ip().unwrap().port();
        self.clients.push(Client {
            port,
            peer: Some(peer),
            is_watched,
            limited_tickets: 0,
            end: None,
        });
    }

    fn order(&mut self, who: usize) {
        if let Client { peer: Some(peer), is_watched: false, limited_tickets, .. } =
            &mut self.clients[who]
        {
            let order = ORDERS[self.random.usize(..ORDERS.len())];
            *limited_tickets += u32::from(order == "limited");
            peer.send(format!("{order}\n"));
            (0..self.random.u8(..30)).for_each(|_| _ = self.sim.step());
        }
    }

    fn leave(&mut self, who: usize) {
        let client = &mut self.clients[who];
        let mut peer = client.peer.take().unwrap();
        let (how, seconds) = match self.random.u8(..5) {
            0 => {
                peer.reset();
                ("reset", 6)
            }
            1 => {
                drop(peer);
                ("closed", 90)
            }
            2 => {
                peer.vanish();
                ("vanished", 16 * 60)
            }
            choice => {
                if choice == 3 {
                    peer.send("close\n");
                }
                peer.shutdown_write().unwrap();
                client.peer = Some(peer);
                ("half-closed", 90)
            }
        };
        // The end of a limited ticket is progress, with which a wait begins again.
        let bound = seconds * SECOND + client.limited_tickets * TICKET_LIMIT;
        client.end = Some((how, self.sim.now() + bound));
    }

    fn freeze(&mut self) {
        let time = SECOND * (1 << self.random.u32(..12));
        self.server.set_frozen(true);
        // The peers go on, so a ping that is on its way is answered.
        self.answer_pings();
        self.sim.advance(time);
        self.server.set_frozen(false);
        for (_, due) in self.clients.iter_mut().filter_map(|client| client.end.as_mut()) {
            *due += time + LOST_IN_A_FREEZE;
        }
        self.pass(1);
    }

    fn answer_pings(&mut self) {
        for client in &mut self.clients {
            let Some(peer) = &mut client.peer else { continue };
            if peer.received().ends_with(b"ping\n") && client.end.is_none() {
                peer.send("pong\n");
            }
        }
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.answer_pings();
            self.sim.advance(SECOND);
            self.check();
        }
    }

    fn check(&self) {
        let closes = &self.record.lock().unwrap().closes;
        for (who, client) in self.clients.iter().enumerate() {
            match (client.end, closes.get(&client.port).map(Vec::as_slice)) {
                (None, Some(reasons)) => panic!("{who} is still there, but closed: {reasons:?}"),
                (Some((how, due)), None) => {
                    assert!(self.sim.now() < due, "{who} has {how}, and outlives its bound")
                }
                (Some(_), Some(reasons)) => assert_eq!(reasons.len(), 1, "{who} closed twice"),
                (None, None) => {}
            }
        }
    }

    fn finish(mut self) {
        self.pass(100);
        for who in 0..self.clients.len() {
            if self.clients[who].end.is_none() {
                self.leave(who);
            }
        }
        self.pass(100);
        while self.sim.open_sockets() > 0 {
            self.sim.advance(30 * SECOND);
            self.check();
            let closes = self.record.lock().unwrap().closes.len();
            assert_eq!(closes + self.sim.open_sockets(), self.clients.len(), "a socket leaks");
        }
    }
}
