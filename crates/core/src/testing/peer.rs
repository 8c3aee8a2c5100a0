//! The sockets that a test holds.

use std::io::{self, ErrorKind, Read, Write};
use std::rc::Rc;
use std::time::Duration;

use spheromak_driver::Address;

use super::kernel::Socket;
use super::network::Network;
use super::scheduler::Scheduler;

/// How long, on the virtual clock, a call waits by default.
pub(super) const PATIENCE: Duration = Duration::from_secs(3600);

/// Runs the simulation until `attempt` no longer would block.
pub(super) fn block_on<T>(
    scheduler: &Scheduler,
    timeout: Duration,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let end = super::after(scheduler, timeout);
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock && !timeout.is_zero() => {}
            result => return result,
        }
        if !scheduler.step_before(end) {
            let text = format!("nothing came in {timeout:?} of simulated time");
            return Err(io::Error::new(ErrorKind::TimedOut, text));
        }
    }
}

/// The test's end of a connection, used like a `TcpStream`.
///
/// Where a real read or write would block, this one runs the simulation and its clock until it can
/// go on. Dropping it closes it: with a reset if it has unread input, as in the kernel.
pub struct Peer {
    scheduler: Rc<Scheduler>,
    socket: Socket,
    timeout: Duration,
}

impl Peer {
    pub(super) fn new(scheduler: Rc<Scheduler>, socket: Socket) -> Self {
        Self { scheduler, socket, timeout: PATIENCE }
    }

    /// Writes all of `bytes`.
    ///
    /// # Panics
    /// If that fails.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.write_all(bytes.as_ref()).expect("cannot send");
    }

    /// Waits for as many bytes as `expected` has, and compares them.
    ///
    /// # Panics
    /// If they differ, or do not come.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) {
        let (expected, mut got) = (expected.as_ref(), Vec::new());
        let result = Read::take(&mut *self, expected.len() as u64).read_to_end(&mut got);
        let ending = match result {
            _ if got == expected => return,
            Ok(count) if count == expected.len() => String::new(),
            Ok(_) => ", then EOF".into(),
            Err(error) => format!(", then: {error}"),
        };
        let (expected, got) = (expected.escape_ascii(), got.escape_ascii());
        panic!("expected \"{expected}\", but got \"{got}\"{ending}");
    }

    /// Waits for the other side's EOF.
    ///
    /// # Panics
    /// If anything else comes first, or nothing does.
    #[track_caller]
    pub fn expect_eof(&mut self) {
        let mut got = [0; 256];
        let count = self.read(&mut got).expect("expected EOF");
        assert!(count == 0, "expected EOF, but got \"{}\"", got[..count].escape_ascii());
    }

    /// Takes all that the other side can send now, without waiting for a timer. An EOF or an error
    /// is left for the next read.
    pub fn received(&mut self) -> Vec<u8> {
        let mut got = Vec::new();
        loop {
            super::settle(&self.scheduler);
            let (start, network) = (got.len(), &mut self.socket.machine.lock().network);
            got.resize(start + network.unread(self.socket.id), 0);
            if got.len() == start || network.read(self.socket.id, &mut got[start..]).is_err() {
                return got;
            }
        }
    }

    /// How much simulated time a read or a write may wait before it fails with
    /// [`ErrorKind::TimedOut`]. The default is an hour. With zero it runs nothing, and fails with
    /// [`ErrorKind::WouldBlock`] as on a non-blocking socket.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Half-closes: the other side gets EOF behind what was written, and can still send.
    pub fn shutdown_write(&mut self) -> io::Result<()> {
        self.socket.machine.lock().network.shut_down(self.socket.id)
    }

    /// Closes with a reset, dropping what was written and has not left.
    pub fn reset(mut self) {
        self.socket.resets = true;
    }

    /// Goes without a FIN or a reset, as when a cable is pulled. The other side's kernel gives up
    /// after twice its [keepalive](crate::SocketOptions::keepalive) time or, if it has sent anything
    /// that was not acknowledged, after 15 minutes.
    pub fn vanish(self) {
        let kernel = &mut *self.socket.machine.lock();
        if let Some(peer) = kernel.network.vanish(self.socket.id) {
            kernel.verdicts.peer_vanished(&kernel.network, peer, kernel.now);
        }
    }

    /// Bytes that were written and have not reached the other side's socket.
    pub fn undelivered(&self) -> usize {
        self.socket.machine.lock().network.undelivered(self.socket.id)
    }

    /// Its own address.
    pub fn address(&self) -> Address {
        self.socket.addresses().0
    }

    fn wait<T>(&self, mut attempt: impl FnMut(&mut Network) -> io::Result<T>) -> io::Result<T> {
        block_on(&self.scheduler, self.timeout, || attempt(&mut self.socket.machine.lock().network))
    }
}

impl Read for Peer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait(|network| network.read(self.socket.id, buffer))
    }
}

impl Write for Peer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait(|network| network.write(self.socket.id, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A listener through which the test plays the server that a handler connects to.
pub struct PeerListener {
    pub(super) scheduler: Rc<Scheduler>,
    pub(super) socket: Socket,
    pub(super) address: Address,
}

impl PeerListener {
    /// The address that it is bound to.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Runs the simulation until a client comes, for at most an hour on its clock.
    pub fn accept(&self) -> io::Result<Peer> {
        block_on(&self.scheduler, PATIENCE, || {
            Ok(self.try_accept().ok_or(ErrorKind::WouldBlock)?)
        })
    }

    /// A client that has come already.
    pub fn try_accept(&self) -> Option<Peer> {
        Some(Peer::new(self.scheduler.clone(), self.socket.accept()?))
    }
}
