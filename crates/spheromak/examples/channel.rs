//! A loop with no server: it counts the bytes of standard input, reports on SIGUSR1, and ends with
//! the input or on SIGINT.

use std::io::{self, Read};

use spheromak::signal::{SIGINT, SIGUSR1};
use spheromak::{Channel, EventLoop};

fn main() -> io::Result<()> {
    let mut event_loop = EventLoop::new(0)?;
    let mut cx = event_loop.context();
    // A read this large passes by the buffer of `Stdin`, whose contents the loop cannot see.
    let mut buffer = vec![0; 64 * 1024];
    let input = Channel::new(io::stdin())
        .on_read(move |cx, stdin, _| stdin.read(&mut buffer).inspect(|count| *cx.state() += count))
        .on_error(|_, error| eprintln!("cannot read: {error}"))
        .on_close(|cx, _| cx.stop());
    cx.watch(input)?;
    cx.on_signal(SIGUSR1, |cx| println!("{} bytes so far", cx.state()))?;
    cx.on_signal(SIGINT, |cx| cx.stop())?;
    println!("{} bytes", event_loop.run()?);
    Ok(())
}
