//! The `spheromak` command.

fn main() {}
