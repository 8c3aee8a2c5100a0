//! Settings of the process and of its threads.

use std::io;

use rustix::process::{Resource, getrlimit, setrlimit};

/// Raises the soft limit on open descriptors to the hard one.
pub fn raise_descriptor_limit() -> io::Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, and refuses more than OPEN_MAX.
    let wanted = limit.maximum.unwrap_or(10_240);
    limit.current = limit.current.map(|current| current.max(wanted));
    Ok(setrlimit(Resource::Nofile, limit)?)
}
