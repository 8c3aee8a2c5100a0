//! The ways in which reactors fail, each tried on every back end.

#[path = "../support/rig/mod.rs"]
mod rig;

mod closing;
