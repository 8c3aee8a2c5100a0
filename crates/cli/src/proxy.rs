//! `spheromak proxy`: relays each client to one of several upstream servers.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use spheromak::codec::Raw;
use spheromak::proxy_protocol::{Header, Version};
use spheromak::{
    CloseReason, ConnId, Context, Endpoint, Handler, LoopContext, Result, Server, Target,
};

use crate::options::{Options, duration};

/// For this long after a failed connect, an upstream is tried last.
const PENALTY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The upstream servers, HOST:PORT or unix:PATH. They take turns; if a connect fails, the next is tried
    #[arg(long, required = true, num_args = 1.., value_delimiter = ',', value_name = "ADDR")]
    to: Vec<String>,

    /// Tell the upstream each client's address, in this version of the PROXY protocol: 1 or 2
    #[arg(long, value_name = "VERSION", value_parser = version)]
    send_proxy: Option<Version>,

    /// Give up on an upstream that does not accept within this time
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    connect_timeout: Duration,
}

fn version(text: &str) -> Result<Version, &'static str> {
    match text.trim_start_matches(['v', 'V']) {
        "1" => Ok(Version::V1),
        "2" => Ok(Version::V2),
        _ => Err("the versions are 1 and 2"),
    }
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let places = args.to.iter().filter(|place| !place.trim().is_empty());
    let targets = places.map(|place| target(place.into(), args.connect_timeout, options));
    let targets = targets.collect::<Result<Vec<_>>>()?;
    if targets.is_empty() {
        return Err("--to needs an address".into());
    }
    let turn = Arc::new(AtomicUsize::new(0));
    let server = Server::with_state(move |_| Upstreams {
        failed_at: vec![None; targets.len()],
        targets: targets.clone(),
        send_proxy: args.send_proxy,
        turn: turn.clone(),
    });
    options.run(server.listen(options.listener(7001)?, || Client))
}

/// A name is looked up for each connect, so one that is unknown at the start may yet work.
fn target(endpoint: Endpoint, timeout: Duration, options: &Options) -> Result<Target> {
    match endpoint.resolve() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            return Err(format!("cannot relay to {endpoint}: {error}").into());
        }
        Err(error) => log::warn!("cannot resolve {endpoint} at present: {error}"),
        Ok(_) => {}
    }
    Ok(Target::new(endpoint).timeout(timeout).options(options.socket_options()))
}

struct Upstreams {
    targets: Vec<Target>,
    failed_at: Vec<Option<Instant>>,
    send_proxy: Option<Version>,
    /// Shared by the loops.
    turn: Arc<AtomicUsize>,
}

impl Upstreams {
    fn is_shunned(&self, index: usize, now: Instant) -> bool {
        self.failed_at[index].is_some_and(|failed_at| now < failed_at + PENALTY)
    }

    /// The upstreams for the next client, the first to try at the end.
    fn order(&self, now: Instant) -> Vec<usize> {
        let (mut order, mut healthy): (Vec<_>, Vec<_>) =
            (0..self.targets.len()).rev().partition(|&index| self.is_shunned(index, now));
        let turn = self.turn.fetch_add(1, Relaxed) % healthy.len().max(1);
        healthy.rotate_right(turn);
        order.append(&mut healthy);
        order
    }
}

struct Client;

impl Handler<Upstreams> for Client {
    type Codec = Raw;

    fn on_open(&mut self, cx: &mut Context<Self, Upstreams>) {
        cx.pause();
        let (client, now) = (cx.id(), cx.now());
        let untried = cx.state().order(now);
        Upstream { client, untried }.connect(&mut cx.event_loop());
    }

    fn on_message(&mut self, _: &mut Context<Self, Upstreams>, _: &mut [u8]) -> Result<()> {
        unreachable!("a client is paused until it is linked")
    }

    /// The relay goes on until it ends or the drain does.
    fn on_shutdown(&mut self, _: &mut Context<Self, Upstreams>) {}
}

struct Upstream {
    client: ConnId,
    /// The last is the one being tried.
    untried: Vec<usize>,
}

impl Upstream {
    fn connect(self, cx: &mut LoopContext<Upstreams>) {
        let (upstreams, reactor) = cx.split();
        let Some(mut client) = reactor.connection(self.client) else {
            return;
        };
        let Some(&index) = self.untried.last() else {
            return client.abort();
        };
        let mut target = upstreams.targets[index].clone();
        if let Some(version) = upstreams.send_proxy {
            let ends = client.peer_addr().zip(client.local_addr());
            let header = ends.map_or_else(Header::default, |(from, to)| Header::new(from, to));
            target = target.proxy_header(&header, version);
        }
        cx.connect(target, self);
    }
}

impl Handler<Upstreams> for Upstream {
    type Codec = Raw;

    fn on_open(&mut self, cx: &mut Context<Self, Upstreams>) {
        if let Some(index) = std::mem::take(&mut self.untried).pop() {
            cx.state().failed_at[index] = None;
        }
        if cx.link(self.client).is_err() {
            cx.close();
        }
    }

    fn on_message(&mut self, _: &mut Context<Self, Upstreams>, _: &mut [u8]) -> Result<()> {
        unreachable!("an upstream is linked or closed when it opens")
    }

    fn on_connect_failed(&mut self, cx: &mut LoopContext<Upstreams>, reason: &CloseReason) {
        let (now, mut untried) = (cx.now(), std::mem::take(&mut self.untried));
        let Some(index) = untried.pop().filter(|_| !matches!(reason, CloseReason::Shutdown)) else {
            return;
        };
        // No upstream is to blame for that, and the next would fare no better.
        if matches!(reason, CloseReason::Io(error) if spheromak::is_out_of_descriptors(error)) {
            let line = "gave up on a client: no descriptor became free for its upstream";
            cx.log(log::Level::Warn, format_args!("{line}"));
            return Self { client: self.client, untried: Vec::new() }.connect(cx);
        }
        let upstreams = cx.state();
        if !upstreams.is_shunned(index, now) {
            log::warn!("cannot connect to {}: {reason}", upstreams.targets[index].endpoint());
            upstreams.failed_at[index] = Some(now);
        }
        Self { client: self.client, untried }.connect(cx);
    }
}
