//! Runs the `spheromak` binary for a test.
#![allow(dead_code, reason = "each test program uses a part")]

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use spheromak::Backend;

/// How long a test waits for what should come at once.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A server on a free port, killed when this is dropped.
pub struct Server {
    pub process: Child,
    pub address: SocketAddr,
    /// What it logged until it listened.
    pub early_log: String,
}

impl Server {
    /// Runs `spheromak ARGUMENTS`, and waits until it listens.
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_at("127.0.0.1:0", arguments)
    }

    pub fn start_at(address: &str, arguments: &[&str]) -> Self {
        Self::spawn(Command::new(env!("CARGO_BIN_EXE_spheromak")), address, arguments)
    }

    /// Like [`start`](Self::start), under a hard limit on descriptors.
    pub fn start_with_descriptors(limit: usize, arguments: &[&str]) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!(r#"ulimit -n {limit} && exec "$0" "$@""#));
        shell.arg(env!("CARGO_BIN_EXE_spheromak"));
        Self::spawn(shell, "127.0.0.1:0", arguments)
    }

    fn spawn(mut command: Command, address: &str, arguments: &[&str]) -> Self {
        let mut process = command
            .args(arguments)
            .args(["--listen", address])
            .env_remove("RUST_LOG")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let log = BufReader::new(process.stderr.take().unwrap()).lines();
        let mut log = log.map_while(Result::ok).inspect(|line| eprintln!("{line}"));
        let mut early_log = String::new();
        let address = log.find_map(|line| {
            early_log += &format!("{line}\n");
            line.split_once("listening on ")?.1.split([' ', ',']).next()?.parse().ok()
        });
        thread::spawn(move || log.for_each(drop));
        Self { process, address: address.expect("the server ended before it listened"), early_log }
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The back ends that work here. One that does not is reported, and fails in CI.
pub fn backends() -> Vec<&'static str> {
    let works = |backend: &Backend| {
        let Err(error) = backend.open() else { return true };
        assert!(std::env::var_os("CI").is_none(), "CI must test every back end: {error}");
        // The test runner would hide `eprintln!`.
        std::io::stderr().write_all(format!("SKIPPED {backend}: {error}\n").as_bytes()).unwrap();
        false
    };
    Backend::native().into_iter().filter(works).map(|backend| backend.name()).collect()
}
