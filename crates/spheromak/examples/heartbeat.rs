//! Echoes lines, sends `ping` when it has been quiet for two seconds, and drops a client that has
//! been for ten. Try `nc 127.0.0.1 7000`.

use std::time::Duration;

use spheromak::codec::Lines;
use spheromak::{Context, Handler, Result, Server};

struct Peer;

impl Handler for Peer {
    type Codec = Lines;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        cx.on_write_idle(Duration::from_secs(2), |connection| connection.send("ping"));
        cx.on_read_idle(Duration::from_secs(10), |connection| connection.abort());
    }

    fn on_message(&mut self, cx: &mut Context<Self>, line: &str) -> Result<()> {
        if line != "pong" {
            cx.send(line);
        }
        Ok(())
    }
}

fn main() -> std::io::Result<()> {
    // Polling for a moment after each event saves a prompt answer the time of a wake-up.
    Server::new().busy_poll(Duration::from_micros(50)).listen("127.0.0.1:7000", || Peer).run()
}
