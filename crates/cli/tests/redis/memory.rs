//! What clients can make the server hold.

use std::fs;
use std::io::BufRead;

use crate::support::Server;
use crate::{Client, bulk, in_each_model};

const MIB: usize = 1 << 20;

/// The most memory that the server's process has had.
fn peak_bytes(server: &Server) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
}

#[test]
fn replies_that_nobody_reads_share_a_large_value() {
    let many_keys = format!("MGET{}\n", " k".repeat(100));
    let transaction = format!("MULTI\n{}EXEC\n", "GET k\n".repeat(100));
    let queued = format!("+OK~{}", "+QUEUED~".repeat(100));
    in_each_model(|server| {
        Client::new(server).set("k", &"x".repeat(MIB)).expect("+OK~");
        let before = peak_bytes(server);
        let mut clients = [(); 3].map(|()| Client::new(server));
        clients[0].send(&many_keys).expect("*100~");
        clients[1].send(&transaction).expect(&queued).expect("*100~");
        clients[2].send("GET k\n".repeat(100)).0.fill_buf().unwrap();
        let growth = peak_bytes(server) - before;
        assert!(growth < 16 * MIB, "the server grew by {growth} bytes");
    });
}

#[test]
fn a_reply_keeps_the_value_that_its_key_had_when_the_command_ran() {
    let (old, new) = ("o".repeat(9 * MIB), "n".repeat(9 * MIB));
    let server = Server::start(&["redis"]);
    let (mut reader, mut writer) = (Client::new(&server), Client::new(&server));
    writer.set("k", &old).set("small", "s").expect("+OK~+OK~");
    reader.send("MGET k small none k\n").expect("*4~");
    writer.set("k", &new).send("FLUSHALL ASYNC\nDBSIZE\n").expect("+OK~+OK~:0~");
    assert_eq!(writer.used_memory(), 0);
    reader.expect(&bulk(&old)).expect("$1~s~$-1~").expect(&bulk(&old));
}
