//! Spheromak's side of the rows that use no socket: `spheromak-in-process post|job|timers|lateness`.
//! `peers/src/bin/tokio-in-process.rs` says what one operation of each is.

use std::hint::black_box;
use std::io;
use std::mem;
use std::net::TcpStream;
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use bench_common::Random;
use bench_common::slices::{Tally, serve};
use bench_common::work::{JOBS_IN_FLIGHT, POST_BATCH, SHORT_DELAY, TIMERS, long_delay};
use spheromak::codec::Raw;
use spheromak::{
    ConnId, Context, EventLoop, EventLoopThread, Handler, LoopContext, Server, Settings,
};

fn main() -> io::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("post") => post(),
        Some("job") => jobs(),
        Some("timers") => timers(),
        Some("lateness") => serve(lateness),
        mode => Err(io::Error::other(format!("unknown mode {mode:?}"))),
    }
}

fn post() -> io::Result<()> {
    let thread = EventLoopThread::spawn(Settings::default(), || 0u64)?;
    let (report, reports) = channel();
    let post_batch = || {
        for _ in 0..POST_BATCH {
            let step = black_box(1);
            thread.handle().post(move |cx| *cx.state() += step)?;
        }
        let report = report.clone();
        thread.handle().post(move |cx| _ = report.send(mem::take(cx.state())))
    };
    serve(|end| {
        let mut tally = Tally::default();
        post_batch().map_err(io::Error::other)?;
        while Instant::now() < end {
            post_batch().map_err(io::Error::other)?;
            tally.operations += reports.recv().map_err(io::Error::other)?;
        }
        tally.operations += reports.recv().map_err(io::Error::other)?;
        Ok(tally)
    })
}

/// A connection that carries nothing, and is there to own a chain of jobs.
struct Chain(Sender<ConnId>);

impl Handler for Chain {
    type Codec = Raw;

    fn on_open(&mut self, cx: &mut Context<Self>) {
        _ = self.0.send(cx.id());
    }

    fn on_message(&mut self, _: &mut Context<Self>, _: &mut [u8]) -> spheromak::Result<()> {
        Ok(())
    }
}

fn next_job(cx: &mut Context<Chain>, done: u64, end: Instant, report: Sender<u64>) {
    if !done.is_multiple_of(16) || Instant::now() < end {
        cx.offload(move || done + 1, move |_, cx, done| next_job(cx, done, end, report));
    } else {
        _ = report.send(done);
    }
}

/// Each of the jobs in flight belongs to another connection, as in a server.
fn jobs() -> io::Result<()> {
    let (opened, opens) = channel();
    let server = Server::new()
        .loops(1)
        .workers(1)
        .listen("127.0.0.1:0", move || Chain(opened.clone()))
        .start()?;
    let connect = |_| TcpStream::connect(server.address().to_string());
    let _clients = (0..JOBS_IN_FLIGHT).map(connect).collect::<io::Result<Vec<_>>>()?;
    let ids: Vec<_> = opens.iter().take(JOBS_IN_FLIGHT).collect();
    serve(|end| {
        let (report, reports) = channel();
        for &id in &ids {
            let report = report.clone();
            let start = move |_: &mut Chain, cx: &mut Context<Chain>| next_job(cx, 0, end, report);
            server.handle().call(id, start).map_err(io::Error::other)?;
        }
        Ok(Tally { operations: reports.iter().take(JOBS_IN_FLIGHT).sum(), ..Tally::default() })
    })
}

fn timers() -> io::Result<()> {
    const STEP: u64 = 256;
    let mut event_loop = EventLoop::new(())?;
    let (mut cx, mut random) = (event_loop.context(), Random::default());
    let due = |_: &mut LoopContext| panic!("a long timer came due");
    let mut timers: Vec<_> = (0..TIMERS).map(|_| cx.after(long_delay(&mut random), due)).collect();
    serve(|end| {
        let mut tally = Tally::default();
        while Instant::now() < end {
            let now = cx.now();
            for _ in 0..STEP {
                let replaced = &mut timers[random.below(TIMERS)];
                assert!(cx.cancel(*replaced));
                *replaced = cx.at(now + long_delay(&mut random), due);
                assert!(cx.reset_at(timers[random.below(TIMERS)], now + long_delay(&mut random)));
            }
            tally.operations += STEP;
        }
        Ok(tally)
    })
}

fn lateness(end: Instant) -> io::Result<Tally> {
    let mut event_loop = EventLoop::new(Tally::default())?;
    next_timer(&mut event_loop.context(), end);
    event_loop.run()
}

fn next_timer(cx: &mut LoopContext<Tally>, end: Instant) {
    if Instant::now() >= end {
        return cx.stop();
    }
    let due = Instant::now() + SHORT_DELAY;
    cx.at(due, move |cx| {
        let tally = cx.state();
        tally.latencies.push(due.elapsed());
        tally.operations += 1;
        next_timer(cx, end);
    });
}
