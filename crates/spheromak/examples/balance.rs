//! Tells each client which of four loops serves it. Try `nc 127.0.0.1 7000` several times, with
//! `least-busy`, `hash` or another name as the argument, or with none for a function of its own.

use spheromak::codec::Lines;
use spheromak::{Balance, Result, Server, from_fn};

const CLIENTS_PER_LOOP: usize = 2;

fn main() -> Result<()> {
    let balance = match std::env::args().nth(1) {
        Some(name) => name.parse()?,
        // Fills one loop before it starts on the next.
        None => Balance::custom(|arrival| {
            arrival.connections().position(|count| count < CLIENTS_PER_LOOP).unwrap_or(0)
        }),
    };
    let tell = from_fn(Lines::default(), |connection, _| {
        let index = connection.loop_index();
        connection.send(format!("loop {index}"));
    });
    Ok(Server::new().loops(4).balance(balance).listen("127.0.0.1:7000", tell).run()?)
}
