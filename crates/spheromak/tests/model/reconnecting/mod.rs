//! Random programs for a client that reconnects, against a server that comes and goes.

mod handler;
mod run;

pub use run::check_a_program;
