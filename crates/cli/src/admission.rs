//! The options that limit who gets in, how fast clients may send, and what they may hold in all.

use spheromak::{Limits, Rate};

use crate::units::{count, count_per_second, size, size_per_second};

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Admission {
    /// The most that all connections may make the server hold, such as 512MiB [default: a quarter of the memory that it may use]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    memory_budget: Option<usize>,

    /// Refuse clients beyond this many from one address; an IPv6 /64 is one address
    #[arg(long, global = true, value_name = "N", value_parser = count)]
    max_connections_per_ip: Option<usize>,

    /// Accept at most this many clients a second; the others wait
    #[arg(long, global = true, value_name = "N", value_parser = count_per_second)]
    accept_rate: Option<usize>,

    /// How many clients may come at once [default: one second's worth]
    #[arg(long, global = true, value_name = "N", value_parser = count, requires = "accept_rate")]
    accept_burst: Option<usize>,

    /// Pause a client that sends more than this many messages a second
    #[arg(long, global = true, value_name = "N", value_parser = count_per_second)]
    message_rate: Option<usize>,

    /// How many messages a client may send at once [default: one second's worth]
    #[arg(long, global = true, value_name = "N", value_parser = count, requires = "message_rate")]
    message_burst: Option<usize>,

    /// Pause a client that sends more than this much a second, such as 1MB
    #[arg(long, global = true, value_name = "SIZE", value_parser = size_per_second)]
    byte_rate: Option<usize>,

    /// How much a client may send at once [default: one second's worth]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size, requires = "byte_rate")]
    byte_burst: Option<usize>,
}

impl Admission {
    /// The default limits, with those that were asked for.
    pub fn limits(&self) -> Limits {
        Limits {
            memory_budget_bytes: self.memory_budget,
            connections_per_address: self.max_connections_per_ip,
            accept_rate: rate(self.accept_rate, self.accept_burst),
            message_rate: rate(self.message_rate, self.message_burst),
            byte_rate: rate(self.byte_rate, self.byte_burst),
            ..Limits::default()
        }
    }

    /// Whether a limit is asked for that means nothing without connections.
    pub fn needs_streams(&self) -> bool {
        [self.max_connections_per_ip, self.accept_rate, self.message_rate, self.byte_rate]
            .iter()
            .any(Option::is_some)
    }
}

fn rate(per_second: Option<usize>, burst: Option<usize>) -> Option<Rate> {
    let per_second = per_second?;
    Some(Rate::per_second(per_second as u64).burst(burst.unwrap_or(per_second) as u64))
}
