//! Counting what a client has made the server keep for it, such as a transaction's commands.

use spheromak::{Charge, Connection};

use super::refusal::Outcome;

/// The charge is rounded down to a multiple of this. So a small transaction or a short name, which
/// takes no more than its connection does anyway, never touches the memory budget.
const STEP_BYTES: usize = 1024;

/// Some memory's place in the server's budget, until this is dropped.
#[derive(Default)]
pub struct Holding(Option<Box<Charge>>);

impl Holding {
    /// Makes it count `bytes` in all. Call it before allocating them.
    pub fn cover(&mut self, connection: &mut Connection<'_>, bytes: usize) -> Outcome {
        match (&mut self.0, bytes - bytes % STEP_BYTES) {
            (_, 0) => self.0 = None,
            (Some(charge), bytes) => charge.resize(bytes)?,
            (None, bytes) => self.0 = Some(Box::new(connection.charge(bytes)?)),
        }
        Ok(())
    }
}
