//! The simulator, and random programs checked on it against the promises of the design.

mod simulator;
