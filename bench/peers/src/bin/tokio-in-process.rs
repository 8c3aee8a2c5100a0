//! tokio's side of the rows that use no socket: `tokio-in-process post|job|timers|lateness`.

use std::cell::Cell;
use std::future::poll_fn;
use std::hint::black_box;
use std::io;
use std::pin::Pin;
use std::sync::mpsc::channel;
use std::task::Poll;
use std::time::Instant;

use bench_common::Random;
use bench_common::slices::{Tally, serve};
use bench_common::work::{JOBS_IN_FLIGHT, POST_BATCH, SHORT_DELAY, TIMERS, long_delay};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::{spawn_blocking, unconstrained};
use tokio::time::{self, Sleep};

fn main() -> io::Result<()> {
    let runtime = Builder::new_current_thread().max_blocking_threads(1).enable_all().build()?;
    match std::env::args().nth(1).as_deref() {
        Some("post") => post(runtime),
        Some("job") => serve(|end| runtime.block_on(jobs(end))),
        Some("timers") => timers(&runtime),
        Some("lateness") => serve(|end| Ok(runtime.block_on(lateness(end)))),
        mode => Err(io::Error::other(format!("unknown mode {mode:?}"))),
    }
}

/// One operation: a closure that captures a word is posted here and run on the loop's thread.
fn post(runtime: Runtime) -> io::Result<()> {
    thread_local!(static RAN: Cell<u64> = const { Cell::new(0) });
    let (sender, mut receiver) = unbounded_channel::<Box<dyn FnOnce() + Send>>();
    std::thread::spawn(move || {
        runtime.block_on(async {
            let mut closures = Vec::new();
            while receiver.recv_many(&mut closures, POST_BATCH as usize).await > 0 {
                closures.drain(..).for_each(|closure| closure());
            }
        });
    });
    let (report, reports) = channel();
    let post_batch = || {
        for _ in 0..POST_BATCH {
            let step = black_box(1);
            _ = sender.send(Box::new(move || RAN.set(RAN.get() + step)));
        }
        let report = report.clone();
        _ = sender.send(Box::new(move || _ = report.send(RAN.take())));
    };
    serve(|end| {
        let mut tally = Tally::default();
        post_batch();
        while Instant::now() < end {
            post_batch();
            tally.operations += reports.recv().map_err(io::Error::other)?;
        }
        tally.operations += reports.recv().map_err(io::Error::other)?;
        Ok(tally)
    })
}

/// One operation: a job goes to the pool's one thread, and its result comes back to the loop.
async fn jobs(end: Instant) -> io::Result<Tally> {
    let chain = || async move {
        let mut done = 0u64;
        while !done.is_multiple_of(16) || Instant::now() < end {
            done = spawn_blocking(move || done + 1).await?;
        }
        io::Result::Ok(done)
    };
    let chains: Vec<_> = (0..JOBS_IN_FLIGHT).map(|_| tokio::spawn(chain())).collect();
    let mut tally = Tally::default();
    for chain in chains {
        tally.operations += chain.await??;
    }
    Ok(tally)
}

/// One operation: a random timer is cancelled, a new one armed, and another random one reset.
fn timers(runtime: &Runtime) -> io::Result<()> {
    const STEP: u64 = 256;
    let _context = runtime.enter();
    let mut random = Random::default();
    let mut timers: Vec<_> =
        (0..TIMERS).map(|_| Box::pin(time::sleep(long_delay(&mut random)))).collect();
    runtime.block_on(unconstrained(async {
        for timer in &mut timers {
            arm(timer.as_mut()).await;
        }
    }));
    serve(|end| {
        let mut tally = Tally::default();
        runtime.block_on(unconstrained(async {
            while Instant::now() < end {
                let now = time::Instant::now();
                for _ in 0..STEP {
                    let replaced = &mut timers[random.below(TIMERS)];
                    replaced.set(time::sleep_until(now + long_delay(&mut random)));
                    arm(replaced.as_mut()).await;
                    timers[random.below(TIMERS)].as_mut().reset(now + long_delay(&mut random));
                }
                tally.operations += STEP;
            }
        }));
        Ok(tally)
    })
}

/// A `Sleep` enters the timer wheel when it is first polled.
async fn arm(mut timer: Pin<&mut Sleep>) {
    let state = poll_fn(|cx| Poll::Ready(timer.as_mut().poll(cx))).await;
    assert!(state.is_pending(), "a long timer came due");
}

/// One operation: a short timer fires. Its latency is how long after its deadline.
async fn lateness(end: Instant) -> Tally {
    let mut tally = Tally::default();
    while Instant::now() < end {
        let due = Instant::now() + SHORT_DELAY;
        time::sleep_until(due.into()).await;
        tally.latencies.push(due.elapsed());
        tally.operations += 1;
    }
    tally
}
