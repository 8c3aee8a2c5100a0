//! A server that a test has started.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::mpsc;

use spheromak::testing::Simulated;
use spheromak::{Address, ConnId, LoopContext, LoopHandle, Running};

use super::{Client, Rig, opens};

pub(super) enum Loops<S: 'static> {
    Threads(Running<S>),
    Simulated(Simulated<S>),
}

impl<S> Loops<S> {
    pub(super) fn running(&self) -> &Running<S> {
        match self {
            Self::Threads(running) => running,
            Self::Simulated(simulated) => simulated,
        }
    }

    pub(super) fn join(self, rig: &Rig) {
        match self {
            Self::Threads(running) => running.join().unwrap(),
            Self::Simulated(server) => rig.until("the server has ended", || server.is_finished()),
        }
    }
}

/// The [`Rig`] stops it after the test.
pub struct Served<'a, S: 'static = ()> {
    pub(super) rig: &'a Rig,
    pub addresses: Vec<Address>,
    pub loops: Vec<LoopHandle<S>>,
    /// `None` once it has ended.
    pub(super) running: Rc<RefCell<Option<Loops<S>>>>,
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
    pub fn open(&self) -> (Client<'a>, ConnId) {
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
        self.rig.until_some("a task has run", || receiver.try_recv().ok())
    }

    /// Keeps the first loop in a callback during `act`, so that it finds all of that in one batch.
    pub fn holding<T>(&self, act: impl FnOnce() -> T) -> T {
        // A simulation can stop all of the server's loops, while its kernel goes on.
        if let Some(Loops::Simulated(server)) = &*self.running.borrow() {
            server.set_frozen(true);
            let result = act();
            server.set_frozen(false);
            return result;
        }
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

    /// What all its loops have read.
    pub fn received_bytes(&self) -> usize {
        self.handle().stats().loops.iter().map(|stats| stats.received_bytes as usize).sum()
    }

    pub fn stop_listening(&self) {
        self.running.borrow().as_ref().unwrap().running().stop_listening();
    }

    /// Waits until the server has stopped or drained.
    pub fn join(&self) {
        self.running.take().unwrap().join(self.rig);
    }
}
