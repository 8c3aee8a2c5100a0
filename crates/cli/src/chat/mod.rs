//! `spheromak chat`: rooms that browsers and telnet clients share.

mod event;
mod member;
mod telnet;
mod traffic;

use spheromak::backplane::{Backplane, Status};
use spheromak::http::{Http, Response, Router};
use spheromak::websocket::{Config, Message, WebSocket};
use spheromak::{CloseReason, Context, Handler, LoopContext, Result, Server};

use self::event::Event;
use self::member::{Member, NOTICES, tell};
use self::telnet::Telnet;
use self::traffic::Traffic;
use crate::options::Options;

#[derive(clap::Args)]
pub struct Args {
    /// Let telnet clients into the same rooms, at HOST:PORT or unix:PATH. This is never encrypted
    #[arg(long, value_name = "ADDR")]
    telnet: Option<String>,

    /// Share the rooms with other servers, through Redis or Valkey at a redis:// or rediss:// URL
    #[arg(long, value_name = "URL", env = "SPHEROMAK_BACKPLANE", hide_env_values = true)]
    backplane: Option<String>,
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let config = Config::new().message_limit(64 * 1024);
    let router = Router::new()
        .get("/", |_, _| Ok(Response::ok().html(include_str!("page.html"))))
        .get("/ws", move |request, cx| Ok(config.upgrade(&request, cx, Browser::default())));
    let mut server = Server::with_state(|_| Traffic::default())
        .listen(options.listener(8000)?, move || Http::new(router.clone()));
    if let Some(address) = args.telnet {
        options.warn_of_plain_port("--telnet");
        server = server.listen(address, Terminal::default);
    }
    if let Some(url) = args.backplane.filter(|url| !url.is_empty()) {
        server = server.backplane(Backplane::new(&url)?, report_reach);
    }
    options.run(server)
}

fn topic_of(room: &str) -> String {
    format!("chat:{room}")
}

fn report_reach(cx: &mut LoopContext<Traffic>, status: Status<'_>) {
    let note = match status {
        Status::Up => "The other servers are in reach again.",
        Status::Down(_) => "The other servers are out of reach; only people on this one hear you.",
    };
    // If the loops are too far behind to take it, the log still has it.
    _ = cx.publish_locally(NOTICES, Event::Note(note).to_payload());
}

#[derive(Default)]
struct Browser(Member);

impl Handler<Traffic> for Browser {
    type Codec = WebSocket;

    fn on_message(&mut self, cx: &mut Context<Self, Traffic>, message: Message<'_>) -> Result<()> {
        self.0.hear(cx, message.text()?);
        Ok(())
    }

    fn on_close(&mut self, cx: &mut Context<Self, Traffic>, _: &CloseReason) {
        self.0.leave(cx);
    }
}

#[derive(Default)]
struct Terminal(Member);

impl Handler<Traffic> for Terminal {
    type Codec = Telnet;

    fn on_open(&mut self, cx: &mut Context<Self, Traffic>) {
        tell(cx, Event::Note("Welcome to spheromak chat; /help lists the commands."));
        tell(cx, Event::Note("What is your name?"));
    }

    fn on_message(&mut self, cx: &mut Context<Self, Traffic>, line: String) -> Result<()> {
        self.0.hear(cx, &line);
        Ok(())
    }

    fn on_close(&mut self, cx: &mut Context<Self, Traffic>, _: &CloseReason) {
        self.0.leave(cx);
    }
}
