//! Links on the simulator, which cuts and delays as loopback never does.

use std::io::{ErrorKind, Read};
use std::time::Duration;

use spheromak::codec::Raw;
use spheromak::proxy_protocol::{Header, Version};
use spheromak::testing::{Peer, Simulation, simulate};
use spheromak::{Context, Handler, Listener, Result, Server, Target, from_fn};

use crate::rig::{KIB, pattern};
use crate::secure::Authority;

struct Gateway(Target);

impl Handler for Gateway {
    type Codec = Raw;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        let upstream = cx.connect(self.0.clone(), from_fn(Raw, |_, _| {})());
        cx.link(upstream).unwrap();
    }

    fn on_message(&mut self, _: &mut Context<Self>, _: &mut [u8]) -> Result<()> {
        Err("a linked handler got a frame".into())
    }
}

/// Gives `test` the ends of a tunnel: two gateways, with a PROXY header and TLS between them.
fn through_a_tunnel(test: impl Fn(&Simulation, Peer, Peer)) {
    let authority = Authority::new();
    let identity = authority.identity("back.test");
    simulate(|sim| {
        let service = sim.listen("127.0.0.1:3").unwrap();
        let to_back = Target::new("127.0.0.1:2")
            .proxy_header(&Header::default(), Version::V2)
            .tls(authority.client_tls("back.test"));
        let back = Listener::new("127.0.0.1:2").proxy_protocol().tls(identity.clone());
        let server = Server::new()
            .listen("127.0.0.1:1", move || Gateway(to_back.clone()))
            .listen(back, || Gateway("127.0.0.1:3".into()));
        let server = sim.start(server).unwrap();
        sim.settle();
        let idle = sim.open_sockets();
        test(sim, server.connect(), service.accept().unwrap());
        sim.run_until(|| sim.open_sockets() == idle);
    });
}

#[test]
fn a_late_answer_follows_a_half_close_through_a_tunnel() {
    through_a_tunnel(|sim, mut client, mut service| {
        for start in (0..20 * KIB).step_by(KIB) {
            client.send(pattern(start..start + KIB));
            service.expect(pattern(start..start + KIB));
        }
        client.shutdown_write().unwrap();
        service.expect_eof();
        sim.advance(Duration::from_secs(50));
        service.send("answer");
        drop(service);
        client.expect("answer");
        client.expect_eof();
    });
}

#[test]
fn a_reset_passes_through_a_tunnel() {
    through_a_tunnel(|_, mut client, mut service| {
        service.send("part");
        client.expect("part");
        service.reset();
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_silent_half_closed_tunnel_is_freed_after_a_minute() {
    through_a_tunnel(|sim, mut client, mut service| {
        client.shutdown_write().unwrap();
        let start = sim.elapsed();
        service.expect_eof();
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert!((60..=75).contains(&(sim.elapsed() - start).as_secs()));
    });
}
