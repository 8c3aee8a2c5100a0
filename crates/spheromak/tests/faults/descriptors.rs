//! A gateway that has fewer descriptors than its clients need.

use std::time::Duration;

use spheromak::codec::Raw;
use spheromak::testing::{Peer, PeerListener, Simulated, Simulation, simulate};
use spheromak::{
    CloseReason, ConnId, Context, Handler, LoopContext, Result, Server, Target,
    is_out_of_descriptors,
};

use crate::rig::ms;

const UPSTREAM: &str = "localhost:9000";

/// Links each client to an upstream connection of its own, at its open or at its first input.
struct Front {
    is_eager: bool,
}

fn connect_upstream(cx: &mut Context<Front>) {
    let client = cx.id();
    cx.pause();
    cx.connect(Target::new(UPSTREAM).timeout(Duration::from_secs(5)), Back { client });
}

impl Handler for Front {
    type Codec = Raw;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        if self.is_eager {
            connect_upstream(cx);
        }
    }

    fn on_message(&mut self, cx: &mut Context<Self>, _: &mut [u8]) -> Result<()> {
        connect_upstream(cx);
        Ok(())
    }
}

struct Back {
    client: ConnId,
}

impl Handler for Back {
    type Codec = Raw;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        cx.link(self.client).unwrap();
    }

    fn on_message(&mut self, _: &mut Context<Self>, _: &mut [u8]) -> Result<()> {
        unreachable!("it is linked")
    }

    fn on_connect_failed(&mut self, cx: &mut LoopContext, reason: &CloseReason) {
        let is_local = matches!(reason, CloseReason::Io(error) if is_out_of_descriptors(error));
        _ = cx.send_to(self.client, if is_local { "no descriptor" } else { "upstream down" });
    }
}

fn gateway(sim: &Simulation, sockets: usize, is_eager: bool) -> (Simulated<()>, PeerListener) {
    sim.limit_sockets(sockets);
    let server = Server::new().loops(2).listen("127.0.0.1:0", move || Front { is_eager });
    (sim.start(server).unwrap(), sim.listen("127.0.0.1:9000").unwrap())
}

/// Greets and closes each connection that has reached the upstream, and lets go the clients that got that.
fn serve_a_round(sim: &Simulation, upstream: &PeerListener, clients: &mut Vec<Peer>) {
    std::iter::from_fn(|| upstream.try_accept()).for_each(|mut peer| peer.send("hello"));
    sim.advance(ms(10));
    clients.retain_mut(|client| match &client.received()[..] {
        b"" => true,
        b"hello" => false,
        other => panic!("a client got {:?}", String::from_utf8_lossy(other)),
    });
}

#[test]
fn a_gateway_accepts_no_more_clients_than_it_can_connect_for() {
    simulate(|sim| {
        let (server, upstream) = gateway(sim, 32, true);
        let mut clients: Vec<_> = (0..60).map(|_| server.connect()).collect();
        // That is longer than a connect would wait.
        sim.advance(Duration::from_secs(12));
        assert!((24..=30).contains(&sim.open_sockets()), "{} are open", sim.open_sockets());
        for _ in 0..10 {
            serve_a_round(sim, &upstream, &mut clients);
            sim.advance(ms(500));
        }
        assert_eq!(clients.len(), 0);
    });
}

#[test]
fn connects_take_turns_with_the_descriptors_that_accepting_has_left() {
    simulate(|sim| {
        let (server, upstream) = gateway(sim, 32, false);
        let mut clients: Vec<_> = (0..40).map(|_| server.connect()).collect();
        sim.advance(ms(1000));
        clients.iter_mut().for_each(|client| client.send("?"));
        for _ in 0..20 {
            sim.advance(ms(200));
            serve_a_round(sim, &upstream, &mut clients);
        }
        assert_eq!(clients.len(), 0);
    });
}

#[test]
fn a_connect_that_never_gets_a_descriptor_says_so_at_its_timeout() {
    simulate(|sim| {
        let (server, _upstream) = gateway(sim, 1, true);
        let mut client = server.connect();
        client.expect("no descriptor");
        assert!((ms(5000)..ms(5100)).contains(&sim.elapsed()), "{:?}", sim.elapsed());
    });
}
