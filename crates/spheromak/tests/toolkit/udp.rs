use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};

use spheromak::{
    Datagram, DatagramHandler, Limits, LoopContext, Result, SendError, Server, Udp, UdpId,
};

use crate::bare;
use crate::rig::{self, UdpClient, count, note, notes, pattern};

const LARGEST: usize = 65_507;

/// Echoes, but for a few commands, and notes its errors.
struct Echo;

impl DatagramHandler for Echo {
    fn on_datagram(&mut self, cx: &mut LoopContext, datagram: Datagram) -> Result<()> {
        let Datagram { socket, from, bytes, .. } = datagram;
        match &*bytes {
            b"panic" => panic!("on purpose"),
            b"fail" => return Err("on purpose".into()),
            b"too much" => cx.send_datagram(socket, from, vec![0; LARGEST + 1])?,
            b"which loop" => {
                let index = cx.loop_index();
                cx.send_datagram(socket, from, [index as u8])?;
            }
            b"close" => note(cx.close_udp(socket)),
            _ => cx.send_datagram(socket, from, bytes)?,
        }
        Ok(())
    }

    fn on_error(&mut self, _: &mut LoopContext, _: UdpId, error: io::Error) {
        note(if error.kind() == ErrorKind::ConnectionRefused {
            "refused".into()
        } else {
            error.to_string()
        });
    }

    fn on_drain(&mut self, _: &mut LoopContext, _: UdpId) {
        note("drain");
    }
}

fn socket(rig: &rig::Rig) -> UdpClient {
    rig.udp(([127, 0, 0, 1], 0))
}

fn client_of(rig: &rig::Rig, server: &rig::Served) -> UdpClient {
    let address = server.address().ip().unwrap();
    let client = rig.udp((address.ip(), 0));
    client.connect(address);
    client
}

fn serve(rig: &rig::Rig, udp: impl Into<Udp>) -> rig::Served<'_> {
    rig.start(Server::new().loops(1).udp(udp, || Echo))
}

#[test]
fn datagrams_from_empty_to_the_largest_come_back_whole() {
    rig::on_udp(|rig| {
        let client = client_of(rig, &serve(rig, "127.0.0.1:0"));
        let around_powers = (11..16).flat_map(|power| (1 << power) - 1..=(1 << power) + 1);
        let sizes =
            (0..1600).chain((1600..LARGEST).step_by(997)).chain(around_powers).chain([LARGEST]);
        for bytes in sizes.map(|size| pattern(size..2 * size)) {
            client.send(&bytes);
            assert!(client.receive() == bytes, "{} bytes", bytes.len());
        }
        assert!(notes().is_empty());
    });
}

#[test]
fn a_drain_answers_the_datagrams_that_wait() {
    rig::on_udp(|rig| {
        let server = serve(rig, "127.0.0.1:0");
        let client = client_of(rig, &server);
        server.holding(|| {
            (0..200).for_each(|number| client.send(&[number]));
            rig.assert_asleep();
            server.handle().shutdown();
        });
        (0..200).for_each(|number| assert_eq!(client.receive(), [number]));
        server.join();
    });
}

#[test]
fn datagrams_that_keep_coming_do_not_keep_a_drain_going() {
    rig::simulated(|rig| {
        let server = serve(rig, "127.0.0.1:0");
        let (client, start) = (client_of(rig, &server), rig.now());
        client.send(b"hello");
        rig.assert_asleep();
        server.handle().shutdown();
        while server.handle().post(|_| {}).is_ok() {
            assert!(rig.now() - start < rig::ms(1100), "the drain goes on");
            client.send(b"more");
            rig.pass(rig::ms(5));
        }
        assert!(rig.now() - start >= rig::ms(1000));
    });
}

#[test]
fn an_ipv6_sender_is_answered() {
    if let Err(error) = UdpSocket::bind("[::1]:0") {
        return io::Write::write_fmt(&mut io::stderr(), format_args!("SKIPPED IPv6: {error}\n"))
            .unwrap();
    }
    rig::on_udp(|rig| {
        let client = client_of(rig, &serve(rig, "[::1]:0"));
        let largest = pattern(0..LARGEST + 20);
        client.send(&largest);
        assert!(client.receive() == largest);
    });
}

#[test]
fn a_burst_of_several_batches_goes_back_to_each_sender_in_order() {
    rig::on_udp(|rig| {
        let server = serve(rig, "127.0.0.1:0");
        let clients = [(); 3].map(|()| client_of(rig, &server));
        let burst = || (0..50).flat_map(|round| (0..3).map(move |sender| [round, sender]));
        server.holding(|| burst().for_each(|bytes| clients[bytes[1] as usize].send(&bytes)));
        burst().for_each(|bytes| assert_eq!(clients[bytes[1] as usize].receive(), bytes));
    });
}

#[test]
fn a_bad_datagram_in_a_batch_costs_one_error_and_the_rest_arrive() {
    rig::on_udp(|rig| {
        let server = serve(rig, Udp::bind("127.0.0.1:0").limit(1000));
        let client = client_of(rig, &server);
        let batch: [&[u8]; 9] =
            [b"a", &[1; 1001], &[2; 1000], b"too much", b"b", b"panic", b"fail", &[3; 5000], b"c"];
        server.holding(|| batch.map(|bytes| client.send(bytes)));
        for expected in [&b"a"[..], &[2; 1000], b"b", b"c"] {
            assert_eq!(client.receive(), expected);
        }
        let own = client.address();
        assert_eq!(count(&format!("a datagram from {own} is over the limit of 1000 bytes")), 2);
        assert!(
            notes().len() == 3 && notes()[2].starts_with(&format!("cannot send to {own}: ")),
            "{:?}",
            notes()
        );
        assert_eq!(rig::logged().iter().filter(|line| line.contains("on purpose")).count(), 2);
    });
}

#[test]
fn a_refused_connected_socket_gets_one_error_and_lives_on() {
    rig::on_udp(|rig| {
        let server = bare(rig);
        // Connected elsewhere, it keeps its port and has the kernel refuse others.
        let peer = socket(rig);
        let address = peer.address();
        peer.connect(address);
        let id = server.run(move |cx| cx.udp(Udp::connect(address), Echo)).unwrap();
        server.run(move |cx| cx.send_datagram(id, None, "anyone?")).unwrap();
        rig.until_noted("refused");
        rig.assert_asleep();

        peer.connect(server.run(move |cx| cx.udp_addr(id)).unwrap());
        server.run(move |cx| cx.send_datagram(id, address, "again")).unwrap();
        assert_eq!(peer.receive(), b"again");
        peer.send(b"close");
        rig.until_noted("true");
        assert_eq!(notes(), ["refused", "true"]);
        assert_eq!(server.run(move |cx| cx.send_datagram(id, None, "late")), Err(SendError::Gone));
    });
}

#[test]
fn the_send_queue_is_bounded_and_full_is_followed_by_one_drain() {
    rig::on_udp(|rig| {
        let limits = Limits { backlog_bytes: 200_000, ..Limits::default() };
        let server = rig.start(Server::new().loops(1).limits(limits));
        let peer = socket(rig);
        let to: SocketAddr = peer.address();
        let id = server.run(|cx| cx.udp("127.0.0.1:0", Echo)).unwrap();
        // Empty datagrams count too, and these are more than one turn sends.
        let taken = server.run(move |cx| {
            (0..200_000).take_while(|_| cx.send_datagram(id, to, []).is_ok()).count()
        });
        assert!((2000..200_000).contains(&taken), "{taken}");
        rig.until_noted("drain");
        rig.assert_asleep();
        assert_eq!(notes(), ["drain"]);
        assert!(server.run(move |cx| cx.close_udp(id)));
    });
}

#[test]
fn what_is_queued_leaves_when_the_socket_closes_or_the_loop_stops() {
    rig::on_udp(|rig| {
        let (server, peer) = (bare(rig), socket(rig));
        let to = peer.address();
        let is_simulated = rig.is_simulated();
        let open = move || match is_simulated {
            true => Udp::bind("127.0.0.1:0"),
            false => Udp::adopt(UdpSocket::bind("127.0.0.1:0").unwrap()),
        };
        server.run(move |cx| {
            let [closed, left] = [(); 2].map(|()| cx.udp(open(), Echo).unwrap());
            cx.send_datagram(closed, to, "closed").unwrap();
            cx.close_udp(closed);
            cx.send_datagram(left, to, "stopped").unwrap();
            cx.stop();
        });
        assert_eq!([peer.receive(), peer.receive()], [&b"closed"[..], b"stopped"]);
    });
}

#[test]
fn another_loop_and_another_thread_send_from_the_socket_in_their_order() {
    rig::on_udp(|rig| {
        let (server, peer) =
            (rig.start(Server::new().loops(2).udp("127.0.0.1:0", || Echo)), socket(rig));
        let (to, from) = (peer.address(), server.address().ip().unwrap());
        let [handle] = server.handle().udp_handles().try_into().unwrap();
        assert_eq!(handle.local_addr(), from);
        let id = handle.id();
        for _ in 0..3 {
            let send = move |cx: &mut LoopContext| {
                (0..70).for_each(|number| cx.send_datagram(id, to, [0, number]).unwrap());
            };
            server.loops[1].post(send).unwrap();
            (0..70).for_each(|number| handle.send(to, [1, number]).unwrap());
            let mut next = [0; 2];
            while next != [70; 2] {
                let (bytes, sender) = peer.receive_from();
                assert_eq!((bytes[1], sender), (next[bytes[0] as usize], from));
                next[bytes[0] as usize] += 1;
            }
        }
        handle.send(to, vec![0; LARGEST + 1]).unwrap();
        rig.until("the handler is told", || notes().len() == 1);
        assert!(notes()[0].starts_with(&format!("cannot send to {to}: ")));
    });
}

#[test]
fn a_handle_is_bounded_is_told_of_room_and_leaves_the_loop_its_own() {
    rig::on_udp(|rig| {
        let limits = Limits { backlog_bytes: 10_000, ..Limits::default() };
        let server = rig.start(Server::new().loops(1).limits(limits).udp("127.0.0.1:0", || Echo));
        let (client, sink) = (client_of(rig, &server), socket(rig));
        let handle = server.handle().udp_handles().remove(0);
        let vacancy = server.holding(|| {
            client.send(b"own");
            let refusal = (0..100).find_map(|_| handle.send(sink.address(), [0; 1000]).err());
            assert_eq!(refusal, Some(SendError::Full));
            let vacancy = handle.vacancy();
            assert!(!vacancy.is_ready());
            vacancy
        });
        assert_eq!(client.receive(), b"own");
        rig.until("there is room", || vacancy.is_ready());
        assert!(handle.vacancy().is_ready());
        handle.send(client.address(), "again").unwrap();
        assert_eq!(client.receive(), b"again");
    });
}

#[test]
fn another_loop_closes_a_socket_behind_what_it_has_sent() {
    rig::on_udp(|rig| {
        let (server, peer) = (rig.start(Server::new().loops(2)), socket(rig));
        let (id, to) = (server.run(|cx| cx.udp("127.0.0.1:0", Echo)).unwrap(), peer.address());
        let handle = server.handle().udp_handle(id).unwrap();
        let address = handle.local_addr();
        let close = move |cx: &mut LoopContext| {
            assert_eq!(cx.udp_addr(id), Some(address));
            cx.send_datagram(id, to, "last").unwrap();
            note(format!(
                "{:?}",
                (cx.close_udp(id), cx.close_udp(id), cx.send_datagram(id, to, "late"))
            ));
        };
        server.loops[1].post(close).unwrap();
        assert_eq!(peer.receive(), b"last");
        rig.until_noted("(true, false, Err(Gone))");
        assert_eq!(server.run(move |cx| cx.send_datagram(id, to, "late")), Err(SendError::Gone));
        assert!(handle.is_closed() && server.handle().udp_handles().is_empty());
    });
}

#[test]
fn what_a_handle_and_an_on_stop_hook_have_sent_leaves_when_the_server_stops() {
    rig::on_udp(|rig| {
        let peer = socket(rig);
        let to = peer.address();
        let server = Server::new().loops(1).udp("127.0.0.1:0", || Echo).on_stop(move |cx| {
            let socket = cx.udp_handles()[0].id();
            cx.send_datagram(socket, to, "hook").map_err(io::Error::other)
        });
        let server = rig.start(server);
        let handle = server.handle().udp_handles().remove(0);
        server.holding(|| {
            server.handle().stop();
            handle.send(to, "handle").unwrap();
        });
        server.join();
        assert_eq!([peer.receive(), peer.receive()], [&b"handle"[..], b"hook"]);
        assert_eq!(handle.send(to, "late"), Err(SendError::Gone));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn under_reuseport_every_loop_serves_the_port() {
    rig::on_tcp(|rig| {
        let server = rig.start(
            Server::new()
                .loops(2)
                .balance(spheromak::Balance::ReusePort)
                .udp("127.0.0.1:0", || Echo),
        );
        let mut has_served = [false; 2];
        rig.keeps_sockets(1);
        rig.until("both loops have answered", || {
            let client = client_of(rig, &server);
            client.send(b"which loop");
            has_served[client.receive()[0] as usize] = true;
            has_served == [true; 2]
        });
    });
}
