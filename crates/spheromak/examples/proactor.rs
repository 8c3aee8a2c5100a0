//! Proactor style: each step starts an operation and names the callback for its completion.
//!
//! It uploads a file, behind a line with its length, to 127.0.0.1:7000 or to a second argument.
//! Try `nc -l 127.0.0.1 7000`, then `cargo run --example proactor Cargo.toml`.

use std::fs::File;

use spheromak::codec::Raw;
use spheromak::{CloseReason, Context, EventLoop, Handler, Result};

/// The loop's state: how the upload went.
type Outcome = Result<()>;

struct Upload;

impl Handler<Outcome> for Upload {
    type Codec = Raw;

    fn on_message(&mut self, _: &mut Context<Self, Outcome>, _: &mut [u8]) -> Result<()> {
        Ok(())
    }

    fn on_close(&mut self, cx: &mut Context<Self, Outcome>, reason: &CloseReason) {
        if !reason.is_orderly() {
            *cx.state() = Err(reason.to_string().into());
        }
        cx.stop_server();
    }
}

fn upload(cx: &mut Context<Upload, Outcome>, file: File, length: u64) {
    cx.write(format!("{length}\n"));
    cx.when_sent(|_, _, result| println!("header: {result:?}"));
    cx.send_file(file, 0..length);
    cx.when_sent(|_, cx, result| {
        println!("file: {result:?}");
        *cx.state() = result.map_err(Into::into);
        cx.close();
    });
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let file = File::open(arguments.next().ok_or("usage: proactor FILE [ADDRESS]")?)?;
    let (length, address) =
        (file.metadata()?.len(), arguments.next().unwrap_or("127.0.0.1:7000".into()));

    let mut event_loop = EventLoop::<Outcome>::new(Err("the connection closed early".into()))?;
    event_loop.context().connect_then(address, Upload, move |cx, result| match result {
        Ok(id) => _ = cx.call(id, move |_, cx| upload(cx, file, length)),
        Err(reason) => {
            *cx.state() = Err(format!("cannot connect: {reason}").into());
            cx.stop();
        }
    });
    event_loop.run()?
}
