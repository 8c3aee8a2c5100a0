//! Runs one test body on every back end, over TCP and Unix sockets, and checks what it leaves behind.
//!
//! Include it with `#[path = "../support/rig/mod.rs"] mod rig;`.
//!
//! ```text
//! rig::everywhere(|rig| {
//!     let server = rig.serve(rig::echo());
//!     let mut client = server.connect();
//!     client.send("hello");
//!     client.expect("hello");
//! });
//! ```
//!
//! Each case has a process of its own, so it may count descriptors and memory, lower limits, and
//! read the log. To run only some cases, set `SPHEROMAK_CASES` to a part of their names, such as
//! `uring/tcp`.
#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

mod cases;
mod client;
mod journal;
mod kernel;
mod pattern;
mod script;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use spheromak::codec::Codec;
use spheromak::{Address, Backend, Limits, LoopContext, LoopHandle, Server};

pub use cases::{Cases, Transport, alone, everywhere, on_kernel, on_tcp};
pub use client::{Client, Wire};
pub use journal::{closes, count, logged, note, notes, opens};
pub use kernel::descriptors;
pub use pattern::{assert_pattern, pattern};
pub use script::{Cx, Probe, Script, echo, lines, raw};

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// How long anything that should happen may take, on a machine that is busy with other things.
const PATIENCE: Duration = Duration::from_secs(40);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// One case of a test: a back end, a kind of socket, and the servers started so far.
pub struct Rig {
    backend: Backend,
    transport: Transport,
    folder: tempfile::TempDir,
    addresses: Cell<usize>,
    /// Each stops a server and waits for it.
    servers: RefCell<Vec<Box<dyn FnOnce()>>>,
    /// The descriptors that the servers held when they had started.
    server_descriptors: Cell<usize>,
}

impl Rig {
    fn run(backend: Backend, transport: Transport, body: &dyn Fn(&Self)) {
        let rig = Self {
            backend,
            transport,
            folder: tempfile::tempdir().unwrap(),
            addresses: Cell::new(0),
            servers: RefCell::default(),
            server_descriptors: Cell::new(0),
        };
        let before = descriptors();
        body(&rig);
        rig.until("each open has had its close", || opens().len() == closes().len());
        let idle = before + rig.server_descriptors.get();
        rig.until("the connections' descriptors are closed", || descriptors() <= idle);
        rig.assert_asleep();
        rig.servers.take().into_iter().for_each(|stop| stop());
        rig.until("the servers' descriptors are closed", || descriptors() == before);
        journal::assert_one_close_for_each_open();
    }

    pub fn backend(&self) -> Backend {
        self.backend.clone()
    }

    pub fn is_tcp(&self) -> bool {
        self.transport == Transport::Tcp
    }

    /// A folder that is removed afterwards.
    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    /// A new place to listen on.
    pub fn address(&self) -> Address {
        let number = self.addresses.replace(self.addresses.get() + 1);
        match self.transport {
            Transport::Tcp => Address::Ip(([127, 0, 0, 1], 0).into()),
            Transport::Unix => Address::Unix(self.folder().join(number.to_string())),
        }
    }

    /// Starts a server of one loop, on default limits.
    pub fn serve<C: Codec, D: Default + Send + 'static>(&self, script: Script<C, D>) -> Served<'_> {
        self.serve_with(Limits::default(), script)
    }

    /// Starts a server of one loop.
    pub fn serve_with<C: Codec, D: Default + Send + 'static>(
        &self,
        limits: Limits,
        script: Script<C, D>,
    ) -> Served<'_> {
        self.start(Server::new().loops(1).limits(limits).listen(self.address(), script.factory()))
    }

    /// Starts any server on this case's back end. It is stopped after the test.
    pub fn start<S: 'static>(&self, server: Server<S>) -> Served<'_, S> {
        self.start_on(self.backend(), server)
    }

    pub fn start_on<S: 'static>(&self, backend: Backend, server: Server<S>) -> Served<'_, S> {
        let before = descriptors();
        let running = server.backend(backend).start().unwrap();
        let added = descriptors().saturating_sub(before);
        self.server_descriptors.set(self.server_descriptors.get() + added);
        let (addresses, loops) = (running.addresses().to_vec(), running.loops());
        let running = Rc::new(RefCell::new(Some(running)));
        let served = Served { rig: self, addresses, loops, running: running.clone() };
        self.servers.borrow_mut().push(Box::new(move || {
            if let Some(running) = running.take() {
                running.stop();
                running.join().unwrap();
            }
        }));
        served
    }

    pub fn connect(&self, address: &Address) -> Client<'_> {
        self.try_connect(address).unwrap()
    }

    pub fn try_connect(&self, address: &Address) -> std::io::Result<Client<'_>> {
        Ok(Client::new(self, Box::new(kernel::connect(address)?)))
    }

    /// The clock that the servers' timers follow.
    pub fn now(&self) -> Instant {
        Instant::now()
    }

    /// Lets time pass. Use it to show that something does not happen, never to wait for something.
    pub fn pass(&self, time: Duration) {
        std::thread::sleep(time);
    }

    /// Waits until `condition` holds.
    #[track_caller]
    pub fn until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let (deadline, mut pause) = (self.now() + PATIENCE, Duration::from_micros(50));
        while !condition() {
            assert!(self.now() < deadline, "waited in vain until {what}{}", journal::summary());
            self.pass(pause);
            pause = ms(2).min(pause * 2);
        }
    }

    /// Waits until a handler has made this [`note`].
    #[track_caller]
    pub fn until_noted(&self, text: &str) {
        self.until(&format!("{text:?} is noted"), || count(text) > 0);
    }

    /// Waits for that many closes in all, and returns the labels of their reasons.
    #[track_caller]
    pub fn until_closed(&self, count: usize) -> Vec<&'static str> {
        self.until(&format!("{count} have closed"), || closes().len() >= count);
        closes().into_iter().map(|close| close.1).collect()
    }

    /// Waits until no loop has anything to do, which never comes if one spins.
    #[track_caller]
    pub fn assert_asleep(&self) {
        self.until("the loops sleep", kernel::other_threads_sleep);
    }
}

/// A server that a [`Rig`] has started.
pub struct Served<'a, S = ()> {
    rig: &'a Rig,
    pub addresses: Vec<Address>,
    pub loops: Vec<LoopHandle<S>>,
    running: Rc<RefCell<Option<spheromak::Running<S>>>>,
}

impl<'a, S: 'static> Served<'a, S> {
    pub fn address(&self) -> &Address {
        &self.addresses[0]
    }

    /// The first loop.
    pub fn handle(&self) -> &LoopHandle<S> {
        &self.loops[0]
    }

    /// A client of the first listener.
    pub fn connect(&self) -> Client<'a> {
        self.rig.connect(self.address())
    }

    /// A client whose [`Probe`] has opened, and that one's id.
    #[track_caller]
    pub fn open(&self) -> (Client<'a>, spheromak::ConnId) {
        let (before, client) = (opens().len(), self.connect());
        self.rig.until("the connection opens", || opens().len() > before);
        (client, opens()[before])
    }

    /// Runs `task` on the first loop, and waits for its result.
    #[track_caller]
    pub fn run<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut LoopContext<S>) -> T + Send + 'static,
    ) -> T {
        let (sender, receiver) = mpsc::channel();
        self.handle().post(move |cx| _ = sender.send(task(cx))).unwrap();
        let mut result = None;
        self.rig.until("a task has run", || {
            result = receiver.try_recv().ok();
            result.is_some()
        });
        result.unwrap()
    }

    /// Keeps the first loop in a callback during `act`, so that it finds all of that in one batch.
    pub fn holding<T>(&self, act: impl FnOnce() -> T) -> T {
        let ((entered, has_entered), (release, released)) =
            (mpsc::channel(), mpsc::channel::<()>());
        let hold = move |_: &mut LoopContext<S>| {
            entered.send(()).unwrap();
            _ = released.recv();
        };
        self.handle().post(hold).unwrap();
        has_entered.recv().unwrap();
        let result = act();
        drop(release);
        result
    }

    pub fn stop_listening(&self) {
        self.running.borrow().as_ref().unwrap().stop_listening();
    }

    /// Waits until the server has stopped or drained.
    pub fn join(&self) {
        self.running.take().unwrap().join().unwrap();
    }
}
