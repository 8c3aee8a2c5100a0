//! Drains of the real command under load, on each back end, plain and with TLS.
//!
//! A request has *reached the server* if the client's write of its last byte had returned before SIGTERM
//! was sent. On loopback, and with so little unanswered, the server's kernel has it by then. A client
//! whose TLS handshake has begun by then is owed its first request too. All of these must be answered,
//! and the server must exit with status 0 before its deadline.

#[path = "../support/mod.rs"]
mod support;

mod client;
mod protocol;

use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, kill_process, setrlimit, waitpid,
};
use spheromak::Limits;

use client::{Client, Tls};
use protocol::{PROTOCOLS, Protocol};
use support::{PATIENCE, Server};

/// The clients that keep the server busy. Each asks again as soon as it has its answers.
const BUSY_CLIENTS: usize = 8;
const LOOPS: [&[&str]; 3] =
    [&["--loops", "1"], &["--loops", "2"], &["--loops", "2", "--balance", "reuseport"]];

#[test]
fn a_drain_under_load_loses_no_request_that_has_reached_the_server() {
    drain_everywhere(2);
}

#[test]
#[ignore = "it takes about a minute, so .ci/run asks for it"]
fn twenty_drains_lose_none_either() {
    drain_everywhere(20);
}

fn drain_everywhere(rounds: usize) {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most.or(Some(10_000)), maximum: most }).unwrap();
    let tls = &Tls::new(&format!("drain-{rounds}"));
    thread::scope(|scope| {
        for backend in support::backends() {
            scope.spawn(move || {
                for (tls, name) in [(None, "plain"), (Some(tls), "TLS")] {
                    let owed: usize = (0..rounds).map(|round| drain(backend, tls, round)).sum();
                    let line = format!(
                        "{backend}, {name}: {rounds} drains, all {owed} requests answered\n"
                    );
                    // The test runner would hide `eprintln!`.
                    std::io::stderr().write_all(line.as_bytes()).unwrap();
                }
            });
        }
    });
}

/// What the threads of one drain share.
struct Round<'a> {
    name: String,
    server: &'a Server,
    protocol: &'a Protocol,
    tls: Option<&'a Tls>,
    is_signalled: AtomicBool,
    /// The busy clients that have had an answer.
    warm_clients: AtomicUsize,
}

/// Starts a server and drains it. In every other round it is frozen when the signal comes. Returns
/// how many requests had reached it.
fn drain(backend: &str, tls: Option<&Tls>, round: usize) -> usize {
    /// The largest crowds take turns, so that the descriptors suffice.
    static LARGE_CROWD: Mutex<()> = Mutex::new(());
    let (is_frozen, protocol) = (round.is_multiple_of(2), &PROTOCOLS[round / 2 % PROTOCOLS.len()]);
    let is_large = round == 0 && tls.is_none() && cfg!(target_os = "linux");
    let _turn = is_large.then(|| LARGE_CROWD.lock());

    let upstream = protocol.is_relayed.then(|| Server::start(&["echo", "--loops", "1"]));
    let upstream_address = upstream.as_ref().map(|upstream| upstream.address.to_string());
    let mut arguments = [protocol.arguments, LOOPS[round % 3], &["--backend", backend]].concat();
    arguments.extend(upstream_address.iter().flat_map(|address| ["--to", address]));
    arguments.extend(tls.iter().flat_map(|tls| tls.arguments()));
    let mut server = Server::start(&arguments);
    let name = format!("round {round}, {}", arguments.join(" "));
    let (is_signalled, warm_clients) = Default::default();
    let round = Round { name, server: &server, protocol, tls, is_signalled, warm_clients };
    let (owed, signalled_at) = match (is_frozen, is_large) {
        (true, true) => round.play(Some((3000, 900))),
        (true, false) => round.play(Some((50, 50))),
        (false, _) => round.play(None),
    };

    let name = round.name;
    assert_eq!(server.process.wait().unwrap().code(), Some(0), "{name}");
    assert!(
        signalled_at.elapsed() < Limits::default().drain_timeout,
        "{name} took until its deadline"
    );
    owed
}

impl Round<'_> {
    /// With a `crowd`, the server is frozen. Then so many open connections send a request, and so many
    /// new ones wait in its accept queue. Returns the requests that were owed, and the signal's time.
    fn play(&self, crowd: Option<(usize, usize)>) -> (usize, Instant) {
        let (open, queued) = crowd.unwrap_or_default();
        let mut clients: Vec<_> = (0..open).map(|_| self.connect()).collect();
        clients.iter_mut().for_each(|client| client.ask(1).unwrap());
        clients.iter_mut().for_each(|client| client.await_answers().unwrap());
        thread::scope(|scope| {
            let busy: Vec<_> = (0..BUSY_CLIENTS)
                .map(|number| scope.spawn(move || self.keep_busy(number)))
                .collect();
            let start = Instant::now();
            while self.warm_clients.load(SeqCst) < BUSY_CLIENTS && start.elapsed() < PATIENCE {
                thread::sleep(Duration::from_millis(10));
            }
            let pid = Pid::from_child(&self.server.process);
            if crowd.is_some() {
                kill_process(pid, Signal::STOP).unwrap();
                waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
                clients.extend((0..queued).map(|_| self.connect()));
                clients.iter_mut().for_each(|client| client.ask(1).unwrap());
            }
            self.is_signalled.store(true, SeqCst);
            kill_process(pid, Signal::TERM).unwrap();
            kill_process(pid, Signal::CONT).unwrap();
            let signalled_at = Instant::now();

            let answers = clients.into_iter().map(|mut client| client.await_answers());
            let lost: Vec<_> = answers.filter_map(Result::err).collect();
            assert!(lost.is_empty(), "{}: {} lost, such as by {}", self.name, lost.len(), lost[0]);
            let owed: usize = busy.into_iter().map(|client| client.join().unwrap()).sum();
            (owed + open + queued, signalled_at)
        })
    }

    fn connect(&self) -> Client<'_> {
        Client::connect(self.server.address, self.protocol, self.tls).unwrap()
    }

    /// Asks until the server ends the connection. Some clients pipeline, and some connect anew for
    /// each request. Returns how many requests had reached the server.
    fn keep_busy(&self, number: usize) -> usize {
        let (depth, reconnects) = ([1, 16][number % 2], number % 4 == 2);
        let (mut client, mut owed) = (self.connect(), 0);
        for batch in 0.. {
            let written = client.ask(depth);
            let has_reached = !self.is_signalled.load(SeqCst);
            match written.and_then(|()| client.await_answers()) {
                Ok(()) if has_reached => owed += depth,
                Err(error) if has_reached => panic!("{}: a request was lost: {error}", self.name),
                // A relay goes on for as long as its client does.
                Ok(()) if !self.protocol.is_relayed => {}
                _ => break,
            }
            self.warm_clients.fetch_add(usize::from(batch == 10), SeqCst);
            // Each connect uses up a port for a minute.
            if reconnects && batch < 200 {
                match Client::connect(self.server.address, self.protocol, self.tls) {
                    Ok(next) => client = next,
                    Err(error) => assert!(self.is_signalled.load(SeqCst), "{}: {error}", self.name),
                }
            }
        }
        owed
    }
}
