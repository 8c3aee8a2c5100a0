//! Random programs for a crowd of greedy clients beside healthy ones, under a small memory budget.

mod client;
mod handler;
mod run;

pub use run::check_a_program;
