use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use spheromak::{
    Datagram, DatagramHandler, Limits, LoopContext, Result, SendError, Server, Udp, UdpId,
};

use crate::bare;
use crate::rig::{self, count, note, notes, pattern};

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

fn socket(address: impl std::net::ToSocketAddrs) -> UdpSocket {
    let socket = UdpSocket::bind(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(40))).unwrap();
    socket
}

fn client_of(server: &rig::Served) -> UdpSocket {
    let address = server.address().ip().unwrap();
    let client = socket((address.ip(), 0));
    client.connect(address).unwrap();
    client
}

fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut buffer = vec![0; 1 << 16];
    let length = socket.recv(&mut buffer).unwrap();
    buffer.truncate(length);
    buffer
}

fn serve(rig: &rig::Rig, udp: impl Into<Udp>) -> rig::Served<'_> {
    rig.start(Server::new().loops(1).udp(udp, || Echo))
}

#[test]
fn datagrams_from_empty_to_the_largest_come_back_whole() {
    rig::on_tcp(|rig| {
        let client = client_of(&serve(rig, "127.0.0.1:0"));
        let around_powers = (11..16).flat_map(|power| (1 << power) - 1..=(1 << power) + 1);
        let sizes =
            (0..1600).chain((1600..LARGEST).step_by(997)).chain(around_powers).chain([LARGEST]);
        for bytes in sizes.map(|size| pattern(size..2 * size)) {
            client.send(&bytes).unwrap();
            assert!(receive(&client) == bytes, "{} bytes", bytes.len());
        }
        assert!(notes().is_empty());
    });
}

#[test]
fn an_ipv6_sender_is_answered() {
    if let Err(error) = UdpSocket::bind("[::1]:0") {
        return io::Write::write_fmt(&mut io::stderr(), format_args!("SKIPPED IPv6: {error}\n"))
            .unwrap();
    }
    rig::on_tcp(|rig| {
        let client = client_of(&serve(rig, "[::1]:0"));
        let largest = pattern(0..LARGEST + 20);
        client.send(&largest).unwrap();
        assert!(receive(&client) == largest);
    });
}

#[test]
fn a_burst_of_several_batches_goes_back_to_each_sender_in_order() {
    rig::on_tcp(|rig| {
        let server = serve(rig, "127.0.0.1:0");
        let clients = [(); 3].map(|()| client_of(&server));
        let burst = || (0..50).flat_map(|round| (0..3).map(move |sender| [round, sender]));
        server.holding(|| {
            burst().for_each(|bytes| _ = clients[bytes[1] as usize].send(&bytes).unwrap())
        });
        burst().for_each(|bytes| assert_eq!(receive(&clients[bytes[1] as usize]), bytes));
    });
}

#[test]
fn a_bad_datagram_in_a_batch_costs_one_error_and_the_rest_arrive() {
    rig::on_tcp(|rig| {
        let server = serve(rig, Udp::bind("127.0.0.1:0").limit(1000));
        let client = client_of(&server);
        let batch: [&[u8]; 9] =
            [b"a", &[1; 1001], &[2; 1000], b"too much", b"b", b"panic", b"fail", &[3; 5000], b"c"];
        server.holding(|| batch.map(|bytes| client.send(bytes).unwrap()));
        for expected in [&b"a"[..], &[2; 1000], b"b", b"c"] {
            assert_eq!(receive(&client), expected);
        }
        let own = client.local_addr().unwrap();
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
    rig::on_tcp(|rig| {
        let server = bare(rig);
        // Connected elsewhere, it keeps its port and has the kernel refuse others.
        let peer = socket("127.0.0.1:0");
        let address = peer.local_addr().unwrap();
        peer.connect(address).unwrap();
        let id = server.run(move |cx| cx.udp(Udp::connect(address), Echo)).unwrap();
        server.run(move |cx| cx.send_datagram(id, None, "anyone?")).unwrap();
        rig.until_noted("refused");
        rig.assert_asleep();

        peer.connect(server.run(move |cx| cx.udp_addr(id)).unwrap()).unwrap();
        server.run(move |cx| cx.send_datagram(id, address, "again")).unwrap();
        assert_eq!(receive(&peer), b"again");
        peer.send(b"close").unwrap();
        rig.until_noted("true");
        assert_eq!(notes(), ["refused", "true"]);
        assert_eq!(server.run(move |cx| cx.send_datagram(id, None, "late")), Err(SendError::Gone));
    });
}

#[test]
fn the_send_queue_is_bounded_and_full_is_followed_by_one_drain() {
    rig::on_tcp(|rig| {
        let limits = Limits { backlog_bytes: 200_000, ..Limits::default() };
        let server = rig.start(Server::new().loops(1).limits(limits));
        let peer = socket("127.0.0.1:0");
        let to: SocketAddr = peer.local_addr().unwrap();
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
    rig::on_tcp(|rig| {
        let (server, peer) = (bare(rig), socket("127.0.0.1:0"));
        let to = peer.local_addr().unwrap();
        server.run(move |cx| {
            let [closed, left] =
                [(); 2].map(|()| cx.udp(Udp::adopt(socket("127.0.0.1:0")), Echo).unwrap());
            cx.send_datagram(closed, to, "closed").unwrap();
            cx.close_udp(closed);
            cx.send_datagram(left, to, "stopped").unwrap();
            cx.stop();
        });
        assert_eq!([receive(&peer), receive(&peer)], [&b"closed"[..], b"stopped"]);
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
            let client = client_of(&server);
            client.send(b"which loop").unwrap();
            has_served[receive(&client)[0] as usize] = true;
            has_served == [true; 2]
        });
    });
}
