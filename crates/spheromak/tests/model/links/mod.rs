//! Random programs for linked connections.
//!
//! The server is a proxy. Each pair has a client at its front and a server at its back, both played
//! by the test, and each of the two sends a stream in which every byte depends on its position.

mod handler;
mod pair;
mod program;
mod run;

pub use run::check_a_program;
