//! Moving bytes from socket to socket without a copy.

use std::io;
use std::os::fd::BorrowedFd;

/// What one [`Pipe::splice`] has read.
#[derive(Default)]
pub struct Spliced {
    /// How many bytes the receiving socket took.
    pub sent: usize,
    /// The bytes behind those, which it did not take.
    pub rest: Vec<u8>,
    /// Why it did not, if it has failed.
    pub error: Option<io::Error>,
}

/// A pipe that is empty between calls, so that one serves all the streams of a loop.
pub struct Pipe {
    #[cfg(target_os = "linux")]
    ends: (io::PipeReader, io::PipeWriter),
}

#[cfg(target_os = "linux")]
impl Pipe {
    /// The most that one call moves.
    const BYTES: usize = 256 * 1024;

    /// Fails where the system cannot splice.
    pub fn new() -> io::Result<Self> {
        let ends = io::pipe()?;
        // Each packet takes a page's place. A user over the quota keeps the smaller pipe.
        _ = rustix::pipe::fcntl_setpipe_size(&ends.1, 2 * Self::BYTES);
        Ok(Self { ends })
    }

    /// Moves what has arrived on one non-blocking socket to another. An error is that of `from`.
    ///
    /// If it reads nothing, only an ordinary read tells why: it may be EOF or an urgent byte.
    pub fn splice(&mut self, from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<Spliced> {
        use std::io::Read;

        use rustix::io::Errno;
        use rustix::pipe::{SpliceFlags, splice};

        let ((reader, writer), flags) = (&mut self.ends, SpliceFlags::NONBLOCK);
        let count = match splice(from, None, writer, None, Self::BYTES, flags) {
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
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Moves nothing: only Linux can splice.
    pub fn splice(&mut self, _: BorrowedFd<'_>, _: BorrowedFd<'_>) -> io::Result<Spliced> {
        Ok(Spliced::default())
    }
}
