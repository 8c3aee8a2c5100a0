//! The simulator as one more back end.

use std::io::{self, Read, Write};
use std::rc::Rc;
use std::time::Duration;

use spheromak::Address;
use spheromak::testing::{Peer, Simulation};

use super::Wire;

/// How far the clock moves at a time while everything sleeps.
const TICK: Duration = Duration::from_micros(100);

pub(super) fn step(simulation: &Simulation) {
    if !simulation.step() {
        simulation.freeze_for(TICK);
    }
}

pub(super) fn connect(simulation: &Rc<Simulation>, address: &Address) -> io::Result<Box<dyn Wire>> {
    let mut peer = simulation.connect(address)?;
    peer.set_timeout(Duration::ZERO);
    Ok(Box::new(Simulated { peer: Some(peer), simulation: simulation.clone() }))
}

struct Simulated {
    /// `None` once it is reset.
    peer: Option<Peer>,
    simulation: Rc<Simulation>,
}

impl Simulated {
    fn peer(&mut self) -> &mut Peer {
        self.peer.as_mut().unwrap()
    }
}

impl Read for Simulated {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.peer().read(buffer)
    }
}

impl Write for Simulated {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.peer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Wire for Simulated {
    fn half_close(&mut self) -> io::Result<()> {
        self.peer().shutdown_write()
    }

    fn arm_reset(&mut self) {
        self.peer.take().unwrap().reset();
    }

    fn wait(&mut self, _: bool, _: bool) {
        step(&self.simulation);
    }
}
