//! Transactions between several clients, and at their limits. `conversation.txt` has the replies
//! that one client gets.

use std::io::{self, Read};
use std::thread;

use super::{Client, Server, bulk, in_each_model};

#[test]
fn writes_land_at_exec_and_never_if_the_client_goes_first() {
    in_each_model(|server| {
        let (mut client, mut other) = (Client::new(server), Client::new(server));
        client.send("MULTI\nINCR t\n").expect("+OK~+QUEUED~");
        other.send("GET t\n").expect("$-1~");
        client.send("EXEC\n").expect("*1~:1~");
        client.send("MULTI\nINCR t\nQUIT\nEXEC\n").expect("+OK~+QUEUED~+OK~").expect_eof();
        other.send("GET t\n").expect("$1~1~");
    });
}

#[test]
fn no_other_client_gets_between_the_commands_of_a_transaction() {
    const ROUNDS: usize = 300;
    in_each_model(|server| {
        // In each transaction the number leaves zero and comes back to it.
        let transact = || {
            let mut client = Client::new(server);
            let commands = format!("MULTI\n{}INCRBY n -20\nEXEC\n", "INCR n\n".repeat(20));
            let counts = String::from_iter((1..=20).map(|count| format!(":{count}~")));
            let replies = format!("+OK~{}*21~{counts}:0~", "+QUEUED~".repeat(21));
            client.send(commands.repeat(ROUNDS)).expect(&replies.repeat(ROUNDS));
        };
        let look = || {
            let mut client = Client::new(server);
            client.send("INCRBY n 0\n".repeat(20 * ROUNDS)).expect(&":0~".repeat(20 * ROUNDS));
        };
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(transact);
                scope.spawn(look);
            }
        });
    });
}

#[test]
fn a_write_by_another_client_stops_everyone_who_still_watches_the_key() {
    in_each_model(|server| {
        let [mut first, mut second, mut writer] = [(); 3].map(|()| Client::new(server));
        first.send("WATCH k\n").expect("+OK~");
        second.send("WATCH k\nMULTI\nSET k second\n").expect("+OK~+OK~+QUEUED~");
        first.send("UNWATCH\n").expect("+OK~");
        writer.send("SET k writer\n").expect("+OK~");
        second.send("EXEC\nGET k\n").expect("*-1~$6~writer~");
        first.send("MULTI\nDEL k\nEXEC\n").expect("+OK~+QUEUED~*1~:1~");
    });
}

#[test]
fn clients_that_watch_and_retry_lose_no_update() {
    in_each_model(|server| {
        Client::new(server).send("SET n 0\n").expect("+OK~");
        let add_a_hundred = || {
            let (mut client, mut added) = (Client::new(server), 0);
            while added < 100 {
                client.send("WATCH n\nGET n\n").expect("+OK~").line();
                let next = client.line().parse::<u32>().unwrap() + 1;
                client.send(format!("MULTI\nSET n {next}\nEXEC\n")).expect("+OK~+QUEUED~");
                if client.line() != "*-1" {
                    client.expect("+OK~");
                    added += 1;
                }
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(add_a_hundred)));
        Client::new(server).send("GET n\n").expect("$3~400~");
    });
}

#[test]
fn a_subscriber_gets_its_own_message_behind_the_reply_and_reset_brings_back_resp2() {
    in_each_model(|server| {
        let mut client = Client::resp3(server);
        client.send("SUBSCRIBE a\n").expect(">3~$9~subscribe~$1~a~:1~");
        client.send("MULTI\nPUBLISH a own\nGET none\nEXEC\n").expect("+OK~+QUEUED~+QUEUED~");
        client.expect("*2~:1~_~>3~$7~message~$1~a~$3~own~");
        client.send("RESET\nGET none\nSUBSCRIBE b\n");
        client.expect("+RESET~$-1~*3~$9~subscribe~$1~b~:1~");
        Client::new(server).send("PUBLISH a x\nPUBLISH b y\n").expect(":0~:1~");
        client.expect("*3~$7~message~$1~b~$1~y~");
    });
}

#[test]
fn a_transaction_that_would_pass_the_memory_limit_writes_nothing() {
    let server = Server::start(&["redis", "--max-memory", "100kb"]);
    let (mut client, value) = (Client::new(&server), "x".repeat(60_000));
    client.send("MULTI\n").set("a", &value).set("b", &value).send("EXEC\nDBSIZE\n");
    client.expect("+OK~+QUEUED~+QUEUED~-EXECABORT Transaction discarded because of: ");
    client.expect("OOM command not allowed when used memory > 'maxmemory'.~:0~");
    client.send("MULTI\n").set("a", &value).send("EXEC\n").expect("+OK~+QUEUED~*1~+OK~");
}

#[test]
fn a_queue_past_its_limit_spoils_the_transaction() {
    let server = Server::start(&["redis"]);
    let (mut client, value) = (Client::new(&server), "x".repeat(1 << 20));
    client.send("MULTI\n").expect("+OK~");
    for _ in 0..255 {
        client.set("k", &value).expect("+QUEUED~");
    }
    client.set("k", &value).expect("-ERR this transaction's commands would be over 256 MiB~");
    client.send("INCR n\nEXEC\nDBSIZE\n");
    client.expect("+QUEUED~-EXECABORT Transaction discarded because of previous errors.~:0~");
}

#[test]
fn past_the_limit_of_the_reply_reads_are_refused_and_writes_still_run() {
    let server = Server::start(&["redis"]);
    let (mut client, value) = (Client::new(&server), "x".repeat(1 << 20));
    client.set("k", &value).expect("+OK~");
    client.send(format!("MULTI\n{}INCR n\nEXEC\n", "GET k\n".repeat(513)));
    client.expect(&format!("+OK~{}*514~", "+QUEUED~".repeat(514)));
    let mut values = (&mut client.0).take(512 * bulk(&value).len() as u64);
    io::copy(&mut values, &mut io::sink()).unwrap();
    client.expect("-ERR the reply to EXEC is over 512 MiB~:1~");
}

#[test]
fn a_watch_that_was_refused_stops_the_transaction() {
    let server = Server::start(&["redis"]);
    let keys = String::from_iter((0..100_001).map(|key| bulk(&key.to_string())));
    Client::new(&server)
        .send(format!("*100002\r\n$5\r\nWATCH\r\n{keys}MULTI\nINCR n\nEXEC\nDBSIZE\n"))
        .expect("-ERR this connection would watch over 100000 keys~+OK~+QUEUED~*-1~:0~");
}
