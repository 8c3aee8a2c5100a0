//! What signals do to the command.

mod support;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use support::{PATIENCE, Server};

/// A client of `spheromak http` in the middle of a request, which a drain waits for.
fn begin_request(mut client: TcpStream) -> TcpStream {
    let head =
        "POST /echo HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    client.write_all(head.as_bytes()).unwrap();
    client.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    client
}

/// Sends the signal again and again, until `process` has ended.
fn insist(process: &mut Child, target: Pid, signal: Signal) -> ExitStatus {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(status) = process.try_wait().unwrap() {
            return status;
        }
        _ = kill_process(target, signal);
        thread::sleep(Duration::from_millis(100));
    }
    panic!("the process did not end");
}

#[test]
fn signals_in_quick_succession_are_one_request_to_drain() {
    let mut server = Server::start(&["http"]);
    let (mut client, pid) = (begin_request(server.connect()), Pid::from_child(&server.process));
    // Two different signals, since the kernel may merge two of one kind.
    kill_process(pid, Signal::TERM).unwrap();
    kill_process(pid, Signal::INT).unwrap();
    while TcpStream::connect(server.address).is_ok() {
        thread::yield_now();
    }
    client.write_all(b"last").unwrap();
    assert!(io::read_to_string(client).unwrap().contains("last"));
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
}

#[test]
fn a_later_signal_ends_a_drain_at_once() {
    let mut server = Server::start(&["http"]);
    let (_client, pid) = (begin_request(server.connect()), Pid::from_child(&server.process));
    let began = Instant::now();
    let status = insist(&mut server.process, pid, Signal::TERM);
    assert_eq!(status.signal(), Some(Signal::TERM.as_raw()));
    assert!(began.elapsed() >= Duration::from_millis(500));
}

#[test]
fn sighup_without_a_certificate_is_ignored() {
    let mut server = Server::start(&["http"]);
    let pid = Pid::from_child(&server.process);
    kill_process(pid, Signal::HUP).unwrap();
    drop(begin_request(server.connect()));
    kill_process(pid, Signal::TERM).unwrap();
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
}

#[test]
fn the_first_process_of_a_container_exits_with_130_on_a_second_sigint() {
    let in_namespace = |program: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--pid", "--kill-child", program]);
        command
    };
    let can_unshare = in_namespace("true").output().is_ok_and(|output| output.status.success());
    if !can_unshare || !fs::exists("/proc/thread-self/children").unwrap_or(false) {
        // The test runner would hide `eprintln!`.
        return io::stderr().write_all(b"SKIPPED PID 1: no PID namespace can be made\n").unwrap();
    }
    let mut process = in_namespace(env!("CARGO_BIN_EXE_spheromak"))
        .args(["http", "--listen", "127.0.0.1:0"])
        .env_remove("RUST_LOG")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address =
        log.find_map(|line| line.split_once("listening on ")?.1.split(' ').next()?.parse().ok());
    let mut server = Server { process, address: address.unwrap(), early_log: String::new() };
    let _client = begin_request(server.connect());

    let children = format!("/proc/{0}/task/{0}/children", server.process.id());
    let first = Pid::from_raw(fs::read_to_string(children).unwrap().trim().parse().unwrap());
    assert_eq!(insist(&mut server.process, first.unwrap(), Signal::INT).code(), Some(130));
}
