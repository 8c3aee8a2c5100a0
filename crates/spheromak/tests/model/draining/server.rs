//! The server that drains, and the upstream that some of its requests need.
//!
//! A request is a line with a number and a [`Kind`]. Its reply starts with the same number.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use spheromak::codec::Lines;
use spheromak::{ConnId, Context, Handler, Result, Ticket};

pub const UPSTREAM: &str = "127.0.0.1:7001";
/// Longer than any moment for which a drain waits for a quiet connection.
const LONG: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// Its reply takes the connection over the high-water mark.
    Large,
    Job,
    /// The connection pauses for a long time behind it.
    Pause,
    Move,
    /// It is answered by the upstream, through a connection that all loops share.
    Pooled,
    /// It is answered by the upstream, through a connection of its own.
    Dialled,
}

pub const KINDS: [Kind; 7] = {
    use Kind::*;
    [Plain, Large, Job, Pause, Move, Pooled, Dialled]
};

/// What the handlers of all loops share.
#[derive(Default)]
pub struct Common {
    pub pooled: Option<ConnId>,
    /// The requests that wait for the upstream, by the line that it was sent.
    waiting: BTreeMap<String, Ticket<Responder>>,
}

pub struct Responder(pub Arc<Mutex<Common>>);

impl Handler for Responder {
    type Codec = Lines;

    fn on_message(&mut self, cx: &mut Context<Self>, line: &str) -> Result<()> {
        let (number, kind) = line.split_once(' ').unwrap();
        let (reply, kind) = (format!("{number} "), KINDS[kind.parse::<usize>().unwrap()]);
        match kind {
            Kind::Plain => cx.send(reply),
            Kind::Large => cx.send(reply + &"x".repeat(3000)),
            Kind::Job => cx.offload(|| reply, |_, cx, reply| cx.send(reply)),
            Kind::Pause => {
                cx.send(reply);
                cx.pause();
                cx.after(LONG, |_, cx| cx.resume());
            }
            Kind::Move => {
                cx.send(reply);
                let next = (cx.loop_index() + 1) % cx.event_loop().loops().len();
                cx.move_to(next);
            }
            Kind::Pooled | Kind::Dialled => {
                let question = format!("{reply}{}", cx.id());
                let common = &mut *self.0.lock().unwrap();
                common.waiting.insert(question.clone(), cx.ticket());
                let uplink = match common.pooled {
                    Some(pooled) if kind == Kind::Pooled => pooled,
                    _ => cx.connect(UPSTREAM, Uplink(self.0.clone())),
                };
                // If this fails though the server was not stopped, the client misses its reply.
                _ = cx.send_to(uplink, question);
            }
        }
        Ok(())
    }
}

/// Passes the upstream's answers on. It leaves `on_shutdown` as it is.
pub struct Uplink(pub Arc<Mutex<Common>>);

impl Handler for Uplink {
    type Codec = Lines;

    fn on_message(&mut self, _: &mut Context<Self>, line: &str) -> Result<()> {
        self.0.lock().unwrap().waiting.remove(line).unwrap().reply(line.to_owned());
        Ok(())
    }
}

/// Echoes each line a long time later.
pub struct Upstream;

impl Handler for Upstream {
    type Codec = Lines;

    fn on_message(&mut self, cx: &mut Context<Self>, line: &str) -> Result<()> {
        let line = line.to_owned();
        cx.after(LONG, move |_, cx| cx.send(line));
        Ok(())
    }
}
