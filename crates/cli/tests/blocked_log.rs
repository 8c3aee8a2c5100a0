//! The command with a standard error that is full.

mod support;

use std::io::{self, BufRead, BufReader, Lines, PipeReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::set_socket_linger;
use rustix::process::{Pid, Signal, kill_process};
use support::{PATIENCE, Server};

/// An echo server whose standard error is a pipe, which is full until the test reads it.
struct Clogged {
    server: Server,
    metrics: SocketAddr,
    log: Lines<BufReader<PipeReader>>,
}

impl Clogged {
    fn start(arguments: &[&str]) -> Self {
        let (reader, mut writer) = io::pipe().unwrap();
        let process = Command::new(env!("CARGO_BIN_EXE_spheromak"))
            .args(["echo", "--loops", "1", "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"])
            .args(arguments)
            .env("RUST_LOG", "debug")
            .stderr(writer.try_clone().unwrap())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(reader).lines();
        let [metrics, address] = ["metrics at ", "listening on "].map(|words| {
            let parse = |line: String| line.split_once(words)?.1.split(' ').next()?.parse().ok();
            log.by_ref().map_while(Result::ok).find_map(parse).unwrap()
        });
        let at_once = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });
        while poll(&mut [PollFd::new(&writer, PollFlags::OUT)], at_once).unwrap() > 0 {
            writer.write_all(&[b'\n'; 4096]).unwrap();
        }
        Self { server: Server { process, address, early_log: String::new() }, metrics, log }
    }

    /// Has a client served and then reset, which the loop logs.
    fn cause_line(&self) {
        let mut client = self.server.connect();
        client.write_all(b"!").unwrap();
        client.read_exact(&mut [0]).unwrap();
        set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
        drop(client);
        until("the reset is seen", || self.metric("spheromak_connections{loop=\"0\"}") == 0);
    }

    fn metric(&self, name: &str) -> u64 {
        let mut client = TcpStream::connect(self.metrics).unwrap();
        client.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let page = io::read_to_string(client).unwrap();
        page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.server.process), signal).unwrap();
    }
}

#[track_caller]
fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_full_standard_error_holds_up_neither_a_loop_nor_the_exit() {
    let mut clogged = Clogged::start(&[]);
    clogged.cause_line();
    clogged.cause_line();
    clogged.signal(Signal::TERM);
    until("it exits", || clogged.server.process.try_wait().unwrap().is_some());
    assert_eq!(clogged.server.process.wait().unwrap().code(), Some(0));
}

#[test]
fn the_exit_waits_for_a_standard_error_that_is_only_slow() {
    let clogged = Clogged::start(&[]);
    clogged.cause_line();
    clogged.cause_line();
    clogged.signal(Signal::TERM);
    until("the servers have stopped", || TcpStream::connect(clogged.metrics).is_err());
    let lines = clogged.log.map(Result::unwrap).filter(|line| line.contains(" closed: "));
    assert!(lines.count() >= 2);
}

#[test]
fn lines_that_standard_error_has_no_room_for_are_counted_on_the_page_and_in_the_log() {
    // Each reload that fails logs the file's path, which is long so that few of them fill the queue.
    let name = format!("{}blocked-log-{}.pem", "./".repeat(400), std::process::id());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(&path, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let file = path.to_str().unwrap();
    let mut clogged = Clogged::start(&["--tls-cert", file, "--tls-key", file]);
    fs::remove_file(file).unwrap();
    until("a line is dropped", || {
        for _ in 0..20 {
            clogged.signal(Signal::HUP);
            thread::sleep(Duration::from_micros(200));
        }
        clogged.metric("log_dropped_lines_total") > 0
    });
    let parse = |line: String| line.split_once("warn: dropped ")?.1.split(' ').next()?.parse().ok();
    let told = clogged.log.by_ref().map(Result::unwrap).find_map(parse).unwrap();
    assert!((1..=clogged.metric("log_dropped_lines_total")).contains(&told));
}
