//! `spheromak echo` under the options that choose how it listens.

mod support;

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::process::Command;

use support::{PATIENCE, Server};

#[test]
fn datagrams_come_back_from_the_loop_and_from_the_pool() {
    for workers in ["0", "2"] {
        let server = Server::start(&["echo", "--udp", "--upper", "--workers", workers]);
        let (client, mut reply) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 16]);
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.send_to(b"hello", server.address).unwrap();
        let length = client.recv(&mut reply).unwrap();
        assert_eq!(&reply[..length], b"HELLO");
    }
}

#[test]
fn every_way_to_balance_serves() {
    for name in ["round-robin", "least-connections", "Least-Busy", "hash", "reuseport"] {
        let server = Server::start(&["echo", "--loops", "2", "--balance", name]);
        let (mut client, mut reply) = (server.connect(), [0; 5]);
        client.write_all(b"hello").unwrap();
        client.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"hello");
    }
}

#[test]
fn options_that_cannot_work_get_one_clear_line() {
    let cases: [(&[&str], &str); 3] = [
        (&["--balance", "random"], "the ways to balance are round-robin, "),
        (&["--udp", "--listen", "unix:echo.sock"], "UDP needs an IP address"),
        (&["--udp", "--tls-cert", "a.pem", "--tls-key", "a.pem"], "does not go with --udp"),
    ];
    for (options, expected) in cases {
        let output = Command::new(env!("CARGO_BIN_EXE_spheromak"))
            .arg("echo")
            .args(options)
            .output()
            .unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && errors.contains(expected), "{errors}");
        assert_eq!(errors.lines().count(), 1, "{errors}");
    }
}
