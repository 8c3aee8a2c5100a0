//! A client that greets 127.0.0.1:7000, or the address that it is given, and prints the lines that
//! come back. Stop and start the server, and it returns.

use std::time::Duration;

use spheromak::codec::Lines;
use spheromak::{Backoff, CloseReason, Context, EventLoop, Handler, LoopContext, Result, Target};

struct Greeter;

impl Handler for Greeter {
    type Codec = Lines;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        cx.send("hello");
    }

    fn on_message(&mut self, _: &mut Context<Self>, line: &str) -> Result<()> {
        println!("{}", line.escape_debug());
        Ok(())
    }

    fn on_close(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        eprintln!("disconnected: {reason}");
    }

    fn on_connect_failed(&mut self, _: &mut LoopContext, reason: &CloseReason) {
        eprintln!("cannot connect: {reason}");
    }
}

fn main() -> std::io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7000".into());
    let target = Target::new(address).timeout(Duration::from_secs(3));
    let mut event_loop = EventLoop::new(())?;
    event_loop.context().reconnect(target, Backoff::default(), || Greeter);
    event_loop.run()
}
