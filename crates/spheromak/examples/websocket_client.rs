//! Sends one message to a WebSocket server, and prints the answer. Try it on `spheromak http`:
//!
//! `cargo run --features websocket --example websocket_client -- ws://127.0.0.1:8080/ws hello`

use spheromak::websocket::{Client, Config, Message, WebSocket};
use spheromak::{CloseReason, Context, Handler, LoopContext, Result, Server};

struct Ask(String);

impl Handler for Ask {
    type Codec = WebSocket;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        cx.send(&self.0);
    }

    fn on_message(&mut self, cx: &mut Context<Self>, answer: Message<'_>) -> Result<()> {
        println!("{answer:?}");
        cx.close();
        Ok(())
    }

    fn on_close(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        eprintln!("{reason}");
        cx.shutdown_server();
    }

    fn on_connect_failed(&mut self, cx: &mut LoopContext, reason: &CloseReason) {
        eprintln!("cannot connect: {reason}");
        cx.shutdown();
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, question] =
        <[String; 2]>::try_from(arguments).map_err(|_| "give a URL and a message")?;
    let client = Client::new(&url, Config::new().deflate(true))?;
    let host = Server::new().loops(1).on_start(move |cx| {
        cx.connect(client.target(), client.handshake(Ask(question.clone())));
        Ok(())
    });
    Ok(host.run()?)
}
