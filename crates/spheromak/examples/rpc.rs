//! A counting service whose requests go to a blocking database, a client that keeps calling it, and
//! tests of both in a simulation.
//!
//! Run `rpc serve` and `rpc`, and restart the first. `cargo test --example rpc` runs the tests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use spheromak::codec::LengthPrefixed;
use spheromak::{Backoff, Context, Handler, Result, Server};

const ADDRESS: &str = "127.0.0.1:7000";

/// Stands for a database with a blocking driver.
#[derive(Default)]
struct Database(Mutex<HashMap<u8, u64>>);

impl Database {
    fn increment(&self, key: &[u8]) -> Result<u64> {
        let &[key] = key else { return Err("a key is one byte".into()) };
        let mut rows = self.0.lock().map_err(|_| "the database is broken")?;
        Ok(*rows.entry(key).and_modify(|count| *count += 1).or_insert(1))
    }
}

struct Counter(Arc<Database>);

impl Handler for Counter {
    type Codec = LengthPrefixed;

    fn on_message(&mut self, cx: &mut Context<Self>, key: &[u8]) -> Result<()> {
        let (database, key) = (self.0.clone(), key.to_vec());
        cx.offload(
            move || database.increment(&key),
            |_, cx, result| match result {
                Ok(count) => cx.send(count.to_be_bytes()),
                Err(error) => cx.close_with(error),
            },
        );
        Ok(())
    }
}

fn server() -> Server {
    let database = Arc::new(Database::default());
    Server::new().listen(ADDRESS, move || Counter(database.clone()))
}

/// Each connection has a new one, so the last count is kept in the loop's state.
struct Caller;

impl Handler<u64> for Caller {
    type Codec = LengthPrefixed;

    fn on_open(&mut self, cx: &mut Context<Self, u64>) {
        cx.every(Duration::from_secs(1), |_, cx| cx.send("a"));
    }

    fn on_message(&mut self, cx: &mut Context<Self, u64>, reply: &[u8]) -> Result<()> {
        *cx.state() = u64::from_be_bytes(reply.try_into()?);
        println!("{}", cx.state());
        Ok(())
    }
}

/// A server without a listener, since that is what a simulation can start.
fn client() -> Server<u64> {
    Server::with_state(|_| 0).loops(1).on_start(|cx| {
        cx.reconnect(ADDRESS, Backoff::default(), || Caller);
        Ok(())
    })
}

fn main() -> std::io::Result<()> {
    if std::env::args().any(|word| word == "serve") { server().run() } else { client().run() }
}

#[cfg(test)]
mod tests {
    use spheromak::testing::simulate;

    use super::{client, server};

    #[test]
    fn a_failed_query_closes_after_the_earlier_replies() {
        simulate(|sim| {
            let server = sim.start(server()).unwrap();
            let mut peer = server.connect();
            peer.send(b"\0\0\0\x01a\0\0\0\x03bad\0\0\0\x01a");
            peer.expect(b"\0\0\0\x08\0\0\0\0\0\0\0\x01");
            peer.expect_eof();
        });
    }

    #[test]
    fn the_client_returns_to_a_restarted_server() {
        simulate(|sim| {
            let client = sim.start(client()).unwrap();
            let count = || client.on_loop(0, |cx| *cx.state());
            let first = sim.start(server()).unwrap();
            sim.advance(std::time::Duration::from_secs(5));
            assert!(count() >= 3);

            drop(first);
            let _second = sim.start(server()).unwrap();
            sim.advance(std::time::Duration::from_secs(2));
            assert_eq!(count(), 1);
        });
    }
}
