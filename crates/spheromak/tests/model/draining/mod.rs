//! Random drains: whatever has reached the server is answered, and a stream that is cut never looks whole.

mod client;
mod run;
mod server;

pub use run::check_a_program;
