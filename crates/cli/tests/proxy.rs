//! `spheromak proxy`, through the binary.

mod support;

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener};

use support::Server;

const NOWHERE: &str = concat!("unix:", env!("CARGO_TARGET_TMPDIR"), "/nowhere");

fn ask(proxy: &Server, text: &str) -> String {
    let (mut client, mut answer) = (proxy.connect(), String::new());
    client.write_all(text.as_bytes()).and(client.shutdown(Shutdown::Write)).unwrap();
    client.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn the_upstreams_that_work_take_turns_and_no_client_notices_the_rest() {
    let upstreams = [Server::start(&["echo"]), Server::start(&["echo", "--upper"])];
    let [plain, upper] = upstreams.each_ref().map(|upstream| upstream.address.to_string());
    let proxy = Server::start(&["proxy", "--loops", "1", "--to", NOWHERE, &plain, &upper]);
    assert_eq!(ask(&proxy, "a"), "a");
    let answers: String = (0..8).map(|_| ask(&proxy, "a")).collect();
    assert!(answers.len() == 8 && answers.contains("aA") && answers.contains("Aa"), "{answers}");
}

#[test]
fn a_client_is_reset_when_no_upstream_is_in_reach() {
    let proxy = Server::start(&["proxy", "--to", NOWHERE]);
    let outcome = std::net::TcpStream::connect(proxy.address).and_then(|mut it| it.read(&mut [0]));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn the_clients_address_passes_through_two_gateways() {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let to = upstream.local_addr().unwrap().to_string();
    let back = Server::start(&["proxy", "--proxy-protocol", "--send-proxy", "1", "--to", &to]);
    let front = Server::start(&["proxy", "--send-proxy", "v2", "--to", &back.address.to_string()]);
    let (mut client, mut seen) = (front.connect(), String::new());
    client.write_all(b"hello").and(client.shutdown(Shutdown::Write)).unwrap();
    upstream.accept().unwrap().0.read_to_string(&mut seen).unwrap();
    let (from, to) = (client.local_addr().unwrap().port(), front.address.port());
    assert_eq!(seen, format!("PROXY TCP4 127.0.0.1 127.0.0.1 {from} {to}\r\nhello"));
}
