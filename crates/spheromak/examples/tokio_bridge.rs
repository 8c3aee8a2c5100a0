//! Awaits tokio-based code from a handler: a ticket holds the reply's place while a task runs.
//!
//! Each line is a delay in milliseconds. The delays overlap, and the replies keep their order:
//! try `printf '900\n10\n500\n' | nc -N 127.0.0.1 7000`.

use std::time::Duration;

use spheromak::codec::Lines;
use spheromak::{Context, Handler, Result, Server};
use tokio::runtime;

/// Any future that needs tokio goes here, such as a query with sqlx or a request with reqwest.
async fn slow_call(delay_ms: u16) -> String {
    tokio::time::sleep(Duration::from_millis(delay_ms.into())).await;
    format!("waited {delay_ms} ms")
}

struct Bridge;

impl Handler<runtime::Handle> for Bridge {
    type Codec = Lines;

    fn on_message(&mut self, cx: &mut Context<Self, runtime::Handle>, line: &str) -> Result<()> {
        let Ok(delay_ms) = line.trim().parse() else {
            cx.send("expected a number up to 65535");
            return Ok(());
        };
        let ticket = cx.ticket();
        cx.state().spawn(async move { ticket.reply(slow_call(delay_ms).await) });
        Ok(())
    }
}

fn main() -> std::io::Result<()> {
    let tokio = runtime::Builder::new_multi_thread().enable_all().build()?;
    let handle = tokio.handle().clone();
    Server::with_state(move |_| handle.clone()).listen("127.0.0.1:7000", || Bridge).run()
}
