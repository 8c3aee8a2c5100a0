//! Signals as loop events.
//!
//! A handler writes to a socket pair. A signalfd would miss the signal whenever any thread of the
//! process has it unblocked.

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use signal_hook::{SigId, low_level};

use crate::{Channel, ChannelId, LoopContext};

/// The numbers of signals, for [`LoopContext::on_signal`].
pub mod signal {
    pub use signal_hook::consts::signal::*;
}

struct Subscription {
    reader: UnixStream,
    action: SigId,
}

impl AsFd for Subscription {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        low_level::unregister(self.action);
    }
}

impl<S: 'static> LoopContext<'_, S> {
    /// Calls back on this loop after the process has got `signal`. A burst may cause one call.
    ///
    /// The signal loses its default action for good, also after [`unwatch`](crate::Reactor::unwatch).
    pub fn on_signal(
        &mut self,
        signal: c_int,
        mut callback: impl FnMut(&mut LoopContext<S>) + 'static,
    ) -> io::Result<ChannelId> {
        let refuse = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot catch signal {signal}: {error}"))
        };
        if signal_hook::consts::FORBIDDEN.contains(&signal) {
            return Err(refuse(io::Error::new(
                io::ErrorKind::InvalidInput,
                "a process cannot go on after it",
            )));
        }
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        let action = low_level::pipe::register(signal, writer).map_err(refuse)?;
        let channel = Channel::new(Subscription { reader, action });
        self.watch(channel.on_read(move |cx, subscription, _| {
            let count = subscription.reader.read(&mut [0; 1024])?;
            // A panic must not leave the signal ignored from then on.
            cx.guard("a signal's callback", &mut callback);
            Ok(count)
        }))
    }
}
