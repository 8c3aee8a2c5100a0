//! A WebSocket server whose connections each have a repeating timer and are in one of 100 rooms.
//! The shipped binary serves no such connection, and the benchmark measures the memory of one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use spheromak::http::{Http, Router};
use spheromak::websocket::{Config, Message, SendMessage, WebSocket};
use spheromak::{Context, Handler, Result, Server};

const ROOMS: usize = 100;
const MESSAGES_PER_SECOND: u32 = 1_000_000;

/// Echoes messages, up to an allowance that its timer renews.
struct Member {
    allowance: u32,
}

impl Handler for Member {
    type Codec = WebSocket;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        static JOINED: AtomicUsize = AtomicUsize::new(0);
        cx.subscribe(format!("room:{}", JOINED.fetch_add(1, Relaxed) % ROOMS));
        cx.every(Duration::from_secs(1), |member, _| member.allowance = MESSAGES_PER_SECOND);
    }

    fn on_message(&mut self, cx: &mut Context<Self>, message: Message<'_>) -> Result<()> {
        self.allowance = self.allowance.checked_sub(1).ok_or("too many messages")?;
        cx.send_message(message);
        Ok(())
    }
}

fn main() -> Result<()> {
    let config = Config::new();
    let router = Router::new().get("/ws", move |request, cx| {
        Ok(config.upgrade(&request, cx, Member { allowance: MESSAGES_PER_SECOND }))
    });
    let server =
        Server::new().loops(1).listen("127.0.0.1:0", move || Http::new(router.clone())).start()?;
    bench_common::announce(server.address().to_string().parse()?);
    Ok(server.join()?)
}
