//! The PROXY protocol: its parser, and listeners and targets that speak it.

use std::net::SocketAddr;

use proptest::prelude::*;
use spheromak::proxy_protocol::{Header, Version};
use spheromak::{Limits, Listener, Server, Target};

use crate::rig::{self, Rig, Served, everywhere, ms};
use crate::secure::{Authority, over, records, seal, shake_hands};

const TEXT: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 50000 443\r\n";
const ADDRESSES: &[u8] = b"\xc0\x00\x02\x07\xc0\x00\x02\x01\xc3\x50\x01\xbb";
const TOLD: &str = "192.0.2.7:50000 192.0.2.1:443";

fn binary(command: u8, kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let length = (body.len() as u16).to_be_bytes();
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, kind], &length, &body].concat()
}

fn ends(source: Option<SocketAddr>, destination: Option<SocketAddr>) -> String {
    source.zip(destination).map_or("none".into(), |(from, to)| format!("{from} {to}"))
}

#[test]
fn each_kind_of_header_is_read_once_it_is_whole_and_no_sooner() {
    let longest = format!("PROXY UNKNOWN {}\r\n", "f".repeat(91));
    for (input, expected) in [
        (TEXT.to_vec(), TOLD),
        (b"PROXY TCP6 2001:DB8::7 ::1 0 65535\r\n".into(), "[2001:db8::7]:0 [::1]:65535"),
        (b"PROXY UNKNOWN\r\n".into(), "none"),
        (longest.into(), "none"),
        (binary(0x21, 0x11, &[ADDRESSES]), TOLD),
        (binary(0x21, 0x11, &[ADDRESSES, b"\x04\xff\xf0", &[0; 0xfff0]]), TOLD),
        (binary(0x21, 0x21, &[&[0; 15], &[1], &[0; 16], &[0, 2, 0, 3]]), "[::1]:2 [::]:3"),
        (binary(0x21, 0x31, &[&[0; 216]]), "none"),
        (binary(0x21, 0x00, &[b"junk"]), "none"),
        (binary(0x20, 0x11, &[ADDRESSES]), "none"),
    ] {
        assert!((0..input.len()).all(|cut| Header::parse(&input[..cut]) == Ok(None)));
        let (header, length) = Header::parse(&[&input[..], b"\r\nmore"].concat()).unwrap().unwrap();
        assert_eq!(
            (&*ends(header.source(), header.destination()), length),
            (expected, input.len())
        );
    }
}

#[test]
fn extensions_are_kept_and_can_be_passed_on() {
    let input = binary(0x21, 0x11, &[ADDRESSES, b"\x02\x00\x06a.test\x04\x00\x00"]);
    let header = Header::parse(&input).unwrap().unwrap().0;
    assert!(header.extensions().eq([(2, &b"a.test"[..]), (4, b"")]));
    assert_eq!(header.encode(Version::V2), input);
    assert_eq!(header.encode(Version::V1), TEXT);
}

#[test]
fn anything_else_is_refused() {
    for input in [
        b"G".to_vec(),
        b"PROXY \r\n".into(),
        b"PROXY UNKNOWN\n".into(),
        format!("PROXY UNKNOWN {}\r\n", "f".repeat(92)).into(),
        b"PROXY TCP4 ::1 ::1 1 2\r\n".into(),
        b"PROXY TCP6 192.0.2.7 192.0.2.1 1 2\r\n".into(),
        b"PROXY TCP4 192.0.2.07 192.0.2.1 1 2\r\n".into(),
        b"PROXY TCP4 192.0.2.7 192.0.2.1 01 2\r\n".into(),
        b"PROXY TCP4 192.0.2.7 192.0.2.1 +1 2\r\n".into(),
        b"PROXY TCP4 192.0.2.7 192.0.2.1 1 65536\r\n".into(),
        b"PROXY TCP4 192.0.2.7 192.0.2.1 1 2 \r\n".into(),
        binary(0x31, 0x11, &[ADDRESSES]),
        binary(0x22, 0x11, &[ADDRESSES]),
        binary(0x21, 0x41, &[ADDRESSES]),
        binary(0x21, 0x13, &[ADDRESSES]),
        binary(0x21, 0x21, &[ADDRESSES]),
        binary(0x21, 0x11, &[ADDRESSES, b"\x02\x00\x06cut"]),
    ] {
        assert!(Header::parse(&input).is_err(), "{}", input.escape_ascii());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_encoded_is_read_back(from: SocketAddr, to: SocketAddr) {
        let header = Header::new(from, to);
        prop_assert_eq!(header.source().unwrap().ip().to_canonical(), from.ip().to_canonical());
        for bytes in [Version::V1, Version::V2].map(|version| header.encode(version)) {
            prop_assert_eq!(Header::parse(&bytes), Ok(Some((header.clone(), bytes.len()))));
        }
    }
}

/// Greets with the addresses, then echoes lines.
fn serve(rig: &Rig, listener: Listener, limits: Limits) -> Served<'_> {
    let script = rig::lines(|cx, line| cx.send(line)).on_open(|_, cx| {
        let told = ends(cx.peer_addr(), cx.local_addr());
        cx.send(told);
    });
    rig.start(Server::new().loops(1).limits(limits).listen(listener, script.factory()))
}

#[test]
fn a_header_split_anywhere_gives_the_address_and_leaves_what_follows() {
    everywhere(|rig| {
        let server = serve(rig, Listener::new(rig.address()).proxy_protocol(), Limits::default());
        for header in [TEXT, &binary(0x21, 0x11, &[ADDRESSES])] {
            let input = [header, b"hi\n"].concat();
            for cut in 0..input.len() {
                let mut client = server.connect();
                client.send(&input[..cut]);
                (0..2).for_each(|_| server.run(|_| ()));
                client.send(&input[cut..]);
                client.half_close();
                client.expect_last(&format!("{TOLD}\nhi\n"));
            }
        }
    });
}

#[test]
fn a_header_is_plain_data_unless_it_is_switched_on() {
    everywhere(|rig| {
        let mut client = serve(rig, rig.address().into(), Limits::default()).connect();
        client.send(TEXT);
        assert_ne!(client.line(), TOLD);
        assert!(client.line().starts_with("PROXY TCP4"));
    });
}

#[test]
fn a_bad_missing_or_unfinished_header_opens_no_handler() {
    everywhere(|rig| {
        let limits = Limits { handshake_timeout: ms(100), ..Limits::default() };
        let server = serve(rig, Listener::new(rig.address()).proxy_protocol(), limits);
        for input in [&b"hello\n"[..], b"", &TEXT[..20]] {
            let mut client = server.connect();
            _ = client.offer(input);
            assert_eq!(client.rest().0, b"");
            _ = server.connect().offer(input);
        }
        assert!(rig::opens().is_empty());
    });
}

#[test]
fn a_tls_hello_in_the_same_read_as_the_header_is_answered() {
    everywhere(|rig| {
        let authority = Authority::new();
        let server = serve(rig, authority.listener(rig).proxy_protocol(), Limits::default());
        let (mut client, mut tls) = (server.connect(), authority.session());
        client.send([TEXT, &records(&mut tls)].concat());
        shake_hands(&mut tls, &mut client);
        client.send(seal(&mut tls, "hi\n"));
        over(tls, client).expect(&format!("{TOLD}\nhi\n"));
    });
}

#[test]
fn a_target_sends_its_header_ahead_of_tls_and_of_queued_output() {
    everywhere(|rig| {
        let (authority, header) = (Authority::new(), Header::parse(TEXT).unwrap().unwrap().0);
        for (is_secure, version) in [(false, Version::V1), (true, Version::V2)] {
            let listener = if is_secure { authority.listener(rig) } else { rig.address().into() };
            let server = serve(rig, listener.proxy_protocol(), Limits::default());
            let mut target = Target::new(server.address()).proxy_header(&header, version);
            if is_secure {
                target = target.tls(authority.client_tls("localhost"));
            }
            server.run(move |cx| {
                let id = cx.connect(target, rig::lines(|_, line| rig::note(line)).probe());
                cx.send_to(id, "hi").unwrap();
                cx.connection(id).unwrap().shutdown_write();
            });
            rig.until("both lines are back", || rig::notes().len() > 1 + 2 * is_secure as usize);
        }
        assert_eq!(rig::notes(), [TOLD, "hi", TOLD, "hi"]);
    });
}
