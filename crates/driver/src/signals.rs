//! Catching a signal for a while, and then giving it its earlier action back.
//!
//! The crates that share out signals keep their handler for good, so a signal that nobody listens
//! for any more is ignored from then on. This handler can be taken away again. It also calls the
//! handler that it has displaced, so a program that uses one of those crates still gets its signals.

use std::ffi::{c_int, c_void};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, ptr};

/// The standard signals have numbers below this.
const SIGNAL_COUNT: usize = 32;

type PlainHandler = extern "C" fn(c_int);
type InformedHandler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The socket to which the handler writes each signal's number. Once it is set, it is never closed.
static WRITER: AtomicI32 = AtomicI32::new(-1);
/// For each signal, the handler that [`on_signal`] has displaced.
static DISPLACED: [Displaced; SIGNAL_COUNT] = [const { Displaced::none() }; SIGNAL_COUNT];

/// The part of a `sigaction` that is needed to call it, in a form that a handler may read.
struct Displaced {
    handler: AtomicUsize,
    takes_info: AtomicBool,
}

impl Displaced {
    const fn none() -> Self {
        Self { handler: AtomicUsize::new(libc::SIG_DFL), takes_info: AtomicBool::new(false) }
    }
}

/// Decides which signals are caught. A process has one at most.
pub struct Catcher {
    /// For each signal whose chain of handlers includes ours, the action that it had before.
    earlier: [Option<libc::sigaction>; SIGNAL_COUNT],
}

/// The signals that the [`Catcher`] has caught, in order.
pub struct Caught(UnixStream);

impl Catcher {
    /// Catches nothing yet. It fails if the process has made one before.
    pub fn new() -> io::Result<(Self, Caught)> {
        let (reader, writer) = UnixStream::pair()?;
        writer.set_nonblocking(true)?;
        if WRITER.compare_exchange(-1, writer.as_raw_fd(), SeqCst, SeqCst).is_err() {
            return Err(io::Error::other("this process already has a catcher of signals"));
        }
        // A handler may be running at any time, so the descriptor must never name anything else.
        mem::forget(writer);
        Ok((Self { earlier: [None; SIGNAL_COUNT] }, Caught(reader)))
    }

    /// Catches one of the standard signals from now on, unless it does already.
    pub fn catch(&mut self, signal: c_int) -> io::Result<()> {
        let (index, current) = (signal as usize, action_of(signal)?);
        // A handler that was put over ours calls ours. If ours called that one too, neither would end.
        let is_called_by_another =
            self.earlier[index].is_some() && is_handler(current.sa_sigaction);
        if current.sa_sigaction == our_handler() || is_called_by_another {
            return Ok(());
        }
        DISPLACED[index].takes_info.store(current.sa_flags & libc::SA_SIGINFO != 0, SeqCst);
        DISPLACED[index].handler.store(current.sa_sigaction, SeqCst);
        set_action(signal, &action(our_handler(), libc::SA_SIGINFO | libc::SA_RESTART))?;
        self.earlier[index] = Some(current);
        Ok(())
    }

    /// Gives the signal the action that it had before it was caught. If the program has given it
    /// another since, that one stays.
    pub fn give_back(&mut self, signal: c_int) {
        let is_ours = action_of(signal).is_ok_and(|current| current.sa_sigaction == our_handler());
        if is_ours && let Some(earlier) = self.earlier[signal as usize].take() {
            // It cannot fail for a signal that could be caught.
            _ = set_action(signal, &earlier);
        }
    }
}

impl Caught {
    /// Waits for the next signal, for ever if there is no timeout. It may return early, with `None`.
    pub fn next(&mut self, timeout: Option<Duration>) -> Option<c_int> {
        // A socket refuses a timeout of zero.
        let timeout = timeout.map(|timeout| timeout.max(Duration::from_millis(1)));
        self.0.set_read_timeout(timeout).ok()?;
        let mut number = [0];
        self.0.read_exact(&mut number).ok()?;
        Some(number[0].into())
    }
}

/// Ends the process by a signal whose default action is to end it.
///
/// The first process of a container is immune to default actions. It exits with the status that a
/// shell reports for the signal instead, which is 128 more than its number.
pub fn die_by(signal: c_int) -> ! {
    _ = set_action(signal, &action(libc::SIG_DFL, 0));
    // SAFETY: neither takes a pointer. `_exit` runs no destructor that other threads could race with.
    unsafe {
        libc::raise(signal);
        libc::_exit(128 + signal)
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // The interrupted code may be about to read it.
    let errno = errno::errno();
    let number = signal as u8;
    // SAFETY: a handler may call `write`. The descriptor was set before this handler was, and is
    // never closed. If the socket is full, its reader has signals enough.
    unsafe { libc::write(WRITER.load(SeqCst), (&raw const number).cast(), 1) };
    let displaced = &DISPLACED[signal as usize];
    let handler = displaced.handler.load(SeqCst);
    if is_handler(handler) {
        let handler = handler as *const ();
        // SAFETY: it was this signal's handler, and its flags have told which of the two types it has.
        unsafe {
            if displaced.takes_info.load(SeqCst) {
                mem::transmute::<*const (), InformedHandler>(handler)(signal, info, context);
            } else {
                mem::transmute::<*const (), PlainHandler>(handler)(signal);
            }
        }
    }
    errno::set_errno(errno);
}

fn our_handler() -> libc::sighandler_t {
    on_signal as InformedHandler as libc::sighandler_t
}

/// Whether it is a function, rather than the order to ignore the signal or to take its default action.
fn is_handler(handler: libc::sighandler_t) -> bool {
    handler != libc::SIG_DFL && handler != libc::SIG_IGN
}

fn action(handler: libc::sighandler_t, flags: c_int) -> libc::sigaction {
    // SAFETY: it holds only integers and an optional pointer. All zeroes make an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler, flags);
    action
}

fn action_of(signal: c_int) -> io::Result<libc::sigaction> {
    let mut current = action(libc::SIG_DFL, 0);
    // SAFETY: it only writes to `current`.
    let status = unsafe { libc::sigaction(signal, ptr::null(), &mut current) };
    if status == 0 { Ok(current) } else { Err(io::Error::last_os_error()) }
}

fn set_action(signal: c_int, action: &libc::sigaction) -> io::Result<()> {
    // SAFETY: the action is the default one, one that this signal has had before, or `on_signal`,
    // which does only what a handler may.
    let status = unsafe { libc::sigaction(signal, action, ptr::null_mut()) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
