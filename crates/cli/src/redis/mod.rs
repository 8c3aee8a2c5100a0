//! `spheromak redis`: strings in memory, transactions, and publish and subscribe.

mod about;
mod channels;
mod client;
mod handshake;
mod keys;
mod refusal;
mod reply;
mod store;
mod table;
mod transaction;

use bytesize::ByteSize;
use spheromak::{Result, Server};

use crate::options::Options;
use client::Client;
use store::Store;

#[derive(clap::Args)]
pub struct Args {
    /// Refuse writes that would take keys and values past this size, such as 100MiB; 0: no limit
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    max_memory: ByteSize,
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    // Otherwise a loop would pay for all that `FLUSHALL` has freed on another thread.
    spheromak::merge_freed_memory_at_once();
    let limit = usize::try_from(args.max_memory.as_u64()).ok().filter(|&limit| limit > 0);
    let (store, uses_pool) = (Store::start(limit.unwrap_or(usize::MAX))?, options.has_workers());
    let factory = move || Client::new(&store, uses_pool);
    options.run(Server::new().listen(options.listener(6379)?, factory))
}
