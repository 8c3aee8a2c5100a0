//! Running out of descriptors on purpose.

use std::fs::File;
use std::os::fd::AsRawFd;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Returns the limit that there was.
pub fn limit_descriptors(count: Option<u64>) -> Option<u64> {
    let before = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: count, ..before }).unwrap();
    before.current
}

/// Takes every free descriptor below `number`.
pub fn occupy_below(number: i32) -> Vec<File> {
    let files = std::iter::repeat_with(|| File::open("/dev/null").unwrap());
    files.take_while(|file| file.as_raw_fd() < number).collect()
}
