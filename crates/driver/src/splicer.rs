//! Moving bytes from socket to socket without a copy.

use std::collections::HashSet;
use std::io;
use std::os::fd::BorrowedFd;

/// From this size a read is cheaper spliced than copied. Only Linux can splice.
pub(crate) const LEAST_SPLICE_BYTES: usize =
    if cfg!(target_os = "linux") { 16 * 1024 } else { usize::MAX };

/// What one [`Driver::splice`](crate::Driver::splice) has read.
#[derive(Default)]
pub struct Spliced {
    /// How many bytes the receiving socket took.
    pub sent: usize,
    /// The bytes behind those, which it did not take.
    pub rest: Vec<u8>,
    /// Why it did not, if it has failed.
    pub error: Option<io::Error>,
}

/// Splices for one driver. It has a pipe only while a stream that has asked to splice is attached,
/// so that a loop's descriptors return to their usual number after a transfer.
#[derive(Default)]
pub(crate) struct Splicer {
    pipe: Option<Pipe>,
    /// The slots that have asked to splice and are not yet released.
    users: HashSet<u32>,
    /// What the receiver does not take ends up in memory, so one call moves no more than this.
    limit_bytes: Option<usize>,
}

impl Splicer {
    /// Gets ready to splice for a stream. Returns `false` if no pipe can be made.
    pub(crate) fn admit(&mut self, slot: u32) -> bool {
        if self.pipe.is_none() {
            let Ok(pipe) = Pipe::new() else {
                return false;
            };
            self.pipe = Some(pipe);
        }
        self.users.insert(slot);
        true
    }

    /// See [`Driver::limit_reads`](crate::Driver::limit_reads).
    pub(crate) fn limit(&mut self, bytes: usize) {
        self.limit_bytes = Some(bytes.max(1));
    }

    /// Notes that a stream has left the driver, whether or not it has spliced.
    #[inline]
    pub(crate) fn forget(&mut self, slot: u32) {
        if self.pipe.is_some() && self.users.remove(&slot) && self.users.is_empty() {
            (self.pipe, self.users) = Default::default();
        }
    }

    /// See [`Driver::splice`](crate::Driver::splice). Without a pipe or a socket it reads nothing.
    pub(crate) fn splice(
        &mut self,
        from: Option<BorrowedFd<'_>>,
        to: Option<BorrowedFd<'_>>,
    ) -> io::Result<Spliced> {
        match (&mut self.pipe, from, to) {
            (Some(pipe), Some(from), Some(to)) => pipe.splice(from, to, self.limit_bytes),
            _ => Ok(Spliced::default()),
        }
    }
}

/// A pipe that is empty between calls, so that one serves all the streams of a loop.
struct Pipe {
    #[cfg(target_os = "linux")]
    ends: (io::PipeReader, io::PipeWriter),
}

#[cfg(target_os = "linux")]
impl Pipe {
    /// The most that one call moves.
    const BYTES: usize = 256 * 1024;

    /// Fails where the system cannot splice.
    fn new() -> io::Result<Self> {
        let ends = io::pipe()?;
        // Each packet takes a page's place. A user over the quota keeps the smaller pipe.
        _ = rustix::pipe::fcntl_setpipe_size(&ends.1, 2 * Self::BYTES);
        Ok(Self { ends })
    }

    /// Moves what has arrived on one non-blocking socket to another. An error is that of `from`.
    fn splice(
        &mut self,
        from: BorrowedFd<'_>,
        to: BorrowedFd<'_>,
        limit_bytes: Option<usize>,
    ) -> io::Result<Spliced> {
        use std::io::Read;

        use rustix::io::Errno;
        use rustix::pipe::{SpliceFlags, splice};

        let ((reader, writer), flags) = (&mut self.ends, SpliceFlags::NONBLOCK);
        let most_bytes = limit_bytes.map_or(Self::BYTES, |limit| limit.min(Self::BYTES));
        let count = match splice(from, None, writer, None, most_bytes, flags) {
            Ok(0) | Err(Errno::AGAIN | Errno::INTR | Errno::INVAL | Errno::NOSYS | Errno::PERM) => {
                return Ok(Spliced::default());
            }
            result => result?,
        };
        let send = || splice(&reader, None, to, None, count, flags);
        let (sent, error) = match crate::transmit::without_sigpipe(count, send) {
            Ok(sent) => (sent, None),
            Err(Errno::AGAIN | Errno::INTR) => (0, None),
            Err(error) => (0, Some(error.into())),
        };
        let mut rest = vec![0; count - sent];
        reader.read_exact(&mut rest).expect("a pipe gives back what it took");
        Ok(Spliced { sent, rest, error })
    }
}

#[cfg(not(target_os = "linux"))]
impl Pipe {
    /// Fails where the system cannot splice.
    fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Moves nothing: only Linux can splice.
    fn splice(
        &mut self,
        _: BorrowedFd<'_>,
        _: BorrowedFd<'_>,
        _: Option<usize>,
    ) -> io::Result<Spliced> {
        Ok(Spliced::default())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::Splicer;

    #[test]
    fn the_pipe_lasts_from_the_first_stream_that_asks_until_the_last_has_left() {
        let mut splicer = Splicer::default();
        assert!(splicer.pipe.is_none());
        assert!([3, 3, 5].into_iter().all(|slot| splicer.admit(slot)));
        for slot in [4, 3, 3] {
            splicer.forget(slot);
            assert!(splicer.pipe.is_some());
        }
        splicer.forget(5);
        assert!(splicer.pipe.is_none());
    }
}
