//! An echo server on a poller of its own, which wraps `poll` and reports what each wait finds.
//! Try `nc 127.0.0.1 7000`.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use spheromak::codec::Raw;
use spheromak::poller::Poll;
use spheromak::{Backend, Interest, Poller, Ready, Server, Trigger, from_fn};

struct Tracing<P>(P);

impl<P: Poller> Poller for Tracing<P> {
    fn name(&self) -> &'static str {
        "tracing"
    }

    fn add(
        &mut self,
        fd: BorrowedFd<'_>,
        token: u64,
        interest: Interest,
        trigger: Trigger,
    ) -> io::Result<()> {
        self.0.add(fd, token, interest, trigger)
    }

    fn remove(&mut self, fd: BorrowedFd<'_>, token: u64) -> io::Result<()> {
        self.0.remove(fd, token)
    }

    fn wait(
        &mut self,
        events: &mut Vec<(u64, Ready)>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let start = Instant::now();
        self.0.wait(events, timeout)?;
        println!("{} ready after {:?}", events.len(), start.elapsed());
        Ok(())
    }
}

fn main() -> io::Result<()> {
    Server::new()
        .loops(1)
        .backend(Backend::custom(|| Ok(Tracing(Poll::new()))))
        .listen("127.0.0.1:7000", from_fn(Raw, |connection, bytes| connection.send(bytes)))
        .run()
}
