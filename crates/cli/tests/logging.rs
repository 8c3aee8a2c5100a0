//! What the command logs under a `RUST_LOG` filter.

mod support;

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use support::PATIENCE;

#[test]
fn a_filter_that_names_spheromak_selects_the_lines_of_its_crates() {
    let mut process = Command::new(env!("CARGO_BIN_EXE_spheromak"))
        .args(["echo", "--listen", "127.0.0.1:0", "--idle-timeout", "10ms"])
        .env("RUST_LOG", "spheromak=debug")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let log = BufReader::new(process.stderr.take().unwrap()).lines();
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || log.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let text_after = |words: &str| loop {
        let line = lines.recv_timeout(PATIENCE).ok()?;
        if let Some((_, rest)) = line.split_once(words) {
            return Some(rest.to_owned());
        }
    };

    let reason = text_after("listening on ").and_then(|rest| {
        let mut silent_client = TcpStream::connect(rest.split(' ').next()?).ok()?;
        silent_client.set_read_timeout(Some(PATIENCE)).ok()?;
        silent_client.read_to_end(&mut Vec::new()).ok()?;
        drop(silent_client);
        text_after(" closed: ")
    });
    process.kill().unwrap();
    process.wait().unwrap();
    assert_eq!(reason.as_deref(), Some("\"idle for too long\""));
}
