//! Questions to a descriptor of any kind.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;

/// Whether bytes wait to be read from it, as far as it can tell.
pub fn has_input(fd: BorrowedFd<'_>) -> bool {
    rustix::io::ioctl_fionread(fd).is_ok_and(|count| count > 0)
}

/// Why it is reported as failed; `None` if it is a socket whose error a read or a write has taken.
pub fn take_error(fd: BorrowedFd<'_>) -> Option<io::Error> {
    match rustix::net::sockopt::socket_error(fd) {
        Ok(pending) => pending.err().map(Into::into),
        // That is how a pipe, or a terminal, tells a writer that the other end is gone.
        Err(Errno::NOTSOCK) => Some(io::ErrorKind::BrokenPipe.into()),
        Err(error) => Some(error.into()),
    }
}
