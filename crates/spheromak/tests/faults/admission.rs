//! The limits on connections for each address, and on new connections a second.

use spheromak::codec::Lines;
use spheromak::{Balance, Listener, Rate, Server};

use crate::rig::*;

fn on_ip(body: impl Fn(&Rig)) {
    Cases { transports: vec![Transport::Tcp], seeds: 0..4, ..Cases::kernel() }.run(body);
}

fn obliging() -> Script<Lines> {
    lines(|cx, line| match line {
        "move" => cx.move_to(1 - cx.loop_index()),
        "close" => cx.close(),
        "abort" => cx.abort(),
        "panic" => panic!("on purpose"),
        _ => cx.send(line),
    })
    .on_moved(|_, cx| cx.send("moved"))
}

#[test]
fn an_address_is_limited_over_all_loops_and_each_end_gives_its_place_back() {
    on_ip(|rig| {
        let server = Server::new().loops(2).max_connections_per_address(2);
        let server = rig.start(server.listen(rig.address(), obliging().factory()));
        let _staying = server.open().0;
        for (done, end) in ["close", "abort", "panic", "leave", "reset"].into_iter().enumerate() {
            let mut client = server.open().0;
            assert_eq!(client.ask("move"), "moved");
            server.connect().expect_eof();
            match end {
                "leave" => drop(client),
                "reset" => client.reset(),
                _ => {
                    client.send(format!("{end}\n"));
                    client.rest().1.ok();
                    drop(client);
                }
            }
            rig.until_closed(done + 1);
        }
        assert_eq!(server.open().0.ask("in"), "in");
        let stats = server.handle().stats();
        assert_eq!((stats.refused, stats.refused_by_address), (5, 5));
        assert!(stats.to_prometheus().contains("\nspheromak_refused_by_address_total 5\n"));
    });
}

#[test]
fn a_client_that_never_opens_gives_its_place_back() {
    simulated(|rig| {
        let (factory, is_first) = (obliging().factory(), std::sync::Once::new());
        let failing_once = move || {
            let mut fails = false;
            is_first.call_once(|| fails = true);
            assert!(!fails, "on purpose");
            factory()
        };
        let server = Server::new().loops(2).max_connections_per_address(1);
        let server = rig.start(server.listen(rig.address(), failing_once));
        server.connect().expect_eof();
        rig.assert_asleep();
        assert_eq!(server.connect().ask("in"), "in");
    });
}

#[test]
fn behind_a_gateway_the_headers_address_counts() {
    everywhere(|rig| {
        let listener = Listener::new(rig.address()).proxy_protocol();
        let server = Server::new().loops(2).max_connections_per_address(1);
        let server = rig.start(server.listen(listener, obliging().factory()));
        let mut admitted = Vec::new();
        for (header, is_admitted) in [
            ("TCP4 192.0.2.1 192.0.2.9 1 2", true),
            ("TCP4 192.0.2.2 192.0.2.9 1 2", true),
            ("TCP4 192.0.2.1 192.0.2.9 3 2", false),
            ("TCP6 ::ffff:192.0.2.2 ::1 1 2", false),
            ("TCP6 ::ffff:192.0.2.3 ::1 1 2", true),
            ("TCP6 2001:db8:0:1::1 ::1 1 2", true),
            ("TCP6 2001:db8:0:1:ffff::2 ::1 1 2", false),
            ("TCP6 2001:db8:0:2::1 ::1 1 2", true),
            ("UNKNOWN", true),
            ("UNKNOWN", true),
        ] {
            let mut client = server.connect();
            client.send(format!("PROXY {header}\r\nin\n"));
            if is_admitted {
                assert_eq!(client.line(), "in", "{header}");
                admitted.push(client);
            } else {
                assert_eq!(client.rest().0, b"", "{header}");
            }
        }
        assert_eq!(opens().len(), admitted.len());
        let stats = server.handle().stats();
        assert_eq!((stats.refused, stats.refused_by_address), (3, 3));

        admitted.remove(0);
        rig.until_closed(1);
        assert_eq!(server.connect().ask("PROXY TCP4 192.0.2.1 192.0.2.9 4 2\r\nagain"), "again");
    });
}

#[test]
fn clients_over_the_accept_rate_wait_and_are_all_served() {
    everywhere(|rig| {
        for (loops, balance) in [(1, Balance::RoundRobin), (2, Balance::ReusePort)] {
            if loops > 1 && !rig.is_tcp() {
                continue;
            }
            let server = Server::new().loops(loops).balance(balance);
            let server = server.accept_rate(Rate::per_second(100).burst(5));
            let server = rig.start(server.listen(rig.address(), obliging().factory()));
            rig.keeps_sockets(loops - 1);
            let (start, before) = (rig.now(), opens().len());
            let mut clients: Vec<_> =
                server.holding(|| (0..35).map(|_| server.connect()).collect());
            rig.until("all have opened", || {
                let opened = opens().len() - before;
                let earned = (rig.now() - start).as_millis() as usize / 10;
                assert!(opened <= 5 + earned + loops, "{opened} opened, and {earned} were earned");
                opened == 35
            });
            assert!(!rig.is_simulated() || rig.now() - start < ms(350));
            clients.iter_mut().for_each(|client| assert_eq!(client.ask("in"), "in"));
            let stats = server.handle().stats();
            assert!(stats.refused == 0 && stats.accept_pauses > 0);
        }
    });
}

#[test]
fn a_listener_that_is_added_during_a_pause_waits_too() {
    simulated(|rig| {
        let server = Server::new().loops(1).accept_rate(Rate::per_second(1));
        let server = rig.start(server.listen(rig.address(), obliging().factory()));
        let (_first, start, address) = (server.open().0, rig.now(), rig.address());
        let added = server.run(move |cx| cx.listen(address, obliging().factory()).unwrap());
        assert_eq!(rig.connect(added.address()).ask("in"), "in");
        assert!((ms(900)..ms(1100)).contains(&(rig.now() - start)));
    });
}

#[test]
fn a_drain_answers_the_clients_that_the_accept_rate_has_kept_waiting() {
    everywhere(|rig| {
        let server = Server::new().loops(2).accept_rate(Rate::per_second(1));
        let server = rig.start(server.listen(rig.address(), obliging().factory()));
        let mut clients: Vec<_> = (0..30).map(|_| server.connect()).collect();
        clients.iter_mut().for_each(|client| client.send("in\n"));
        rig.assert_asleep();
        server.handle().shutdown();
        clients.into_iter().for_each(|mut client| client.expect_last("in\n"));
        server.join();
    });
}
