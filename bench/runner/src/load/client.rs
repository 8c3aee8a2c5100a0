//! One connection, working through its script.

use std::io;
use std::time::{Duration, Instant};

use super::check::Checker;
use super::script::{Exchange, Script};
use super::wire::Wire;

/// How long a server may take to finish what it was sent.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub struct Client {
    pub wire: Wire,
    /// When the exchange in progress began, if there is one.
    pub began: Option<Instant>,
    /// What that exchange counts as.
    pub operations: usize,
    /// Whether some of its request is still to be written.
    pub writing: bool,
    /// Whether epoll reports room to write.
    pub watches_output: bool,
    cycle: &'static [Exchange],
    position: usize,
    unsent: &'static [u8],
    checker: Checker,
}

impl Client {
    /// Goes through the script's opening.
    pub fn open(wire: Wire, script: Script, buffer: &mut [u8]) -> io::Result<Self> {
        let mut client = Self {
            wire,
            began: None,
            operations: 0,
            writing: false,
            watches_output: false,
            cycle: script.cycle,
            position: script.start,
            unsent: &[],
            checker: Checker::default(),
        };
        for exchange in script.opening {
            client.begin(exchange, Instant::now())?;
            client.finish(buffer)?;
        }
        Ok(client)
    }

    pub fn begin_next(&mut self, now: Instant) -> io::Result<()> {
        self.position = (self.position + 1) % self.cycle.len();
        self.begin(self.cycle[self.position], now)
    }

    fn begin(&mut self, exchange: Exchange, now: Instant) -> io::Result<()> {
        self.began = Some(now);
        self.operations = exchange.operations;
        self.unsent = exchange.request;
        self.checker.expect(exchange.reply);
        self.write()
    }

    pub fn write(&mut self) -> io::Result<()> {
        self.writing = self.wire.send(&mut self.unsent)?;
        Ok(())
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.wire.receive(buffer, &mut self.checker)
    }

    /// If the exchange in progress is complete, ends it and returns when it began.
    pub fn take_completed(&mut self) -> Option<Instant> {
        self.began.take_if(|_| !self.writing && self.checker.is_done())
    }

    /// Works on this connection alone until its exchange is complete.
    pub fn finish(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while self.take_completed().is_none() {
            if Instant::now() > deadline {
                return Err(io::Error::other("the server did not answer a new connection"));
            }
            std::thread::yield_now();
            self.read(buffer)?;
            self.write()?;
        }
        Ok(())
    }
}
