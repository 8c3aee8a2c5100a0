//! Catching a signal for a while, and then giving it its earlier action back.
//!
//! The crates that share out signals keep their handler for good, so a signal that nobody listens
//! for any more is ignored from then on. This handler can be taken away again. It also calls the
//! handler that it has displaced, so a program that uses one of those crates still gets its signals.

use std::ffi::{c_int, c_void};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, ptr};

/// The standard signals have numbers below this.
const SIGNAL_COUNT: usize = 32;

type PlainHandler = extern "C" fn(c_int);
type InformedHandler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The socket to which the handler writes each signal's number. Once it is set, it is never closed.
static WRITER: AtomicI32 = AtomicI32::new(-1);
/// For each signal, the action that [`on_signal`] has displaced, or null. What these point to is
/// never changed or freed, since a handler may be reading it at any time.
static DISPLACED: [AtomicPtr<Displaced>; SIGNAL_COUNT] =
    [const { AtomicPtr::new(ptr::null_mut()) }; SIGNAL_COUNT];

/// The part of a `sigaction` that is needed to call it. It is replaced as a whole, so that a signal
/// never finds one handler with the type of another.
#[derive(Clone, Copy, PartialEq)]
struct Displaced {
    handler: libc::sighandler_t,
    takes_info: bool,
}

impl Displaced {
    fn load(signal: c_int) -> Option<Self> {
        // SAFETY: it is null, or comes from a box that is never changed or freed.
        unsafe { DISPLACED[signal as usize].load(SeqCst).as_ref() }.copied()
    }

    fn store(signal: c_int, action: &libc::sigaction) {
        let takes_info = action.sa_flags & libc::SA_SIGINFO != 0;
        let displaced = Self { handler: action.sa_sigaction, takes_info };
        // A program that runs one server after another displaces the same handler each time.
        if Self::load(signal) != Some(displaced) {
            DISPLACED[signal as usize].store(Box::into_raw(Box::new(displaced)), SeqCst);
        }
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
        Displaced::store(signal, &current);
        let mut ours = action(our_handler(), libc::SA_SIGINFO | libc::SA_RESTART);
        if is_handler(current.sa_sigaction) {
            // That handler will run inside ours, and may rely on its mask and on the alternate stack.
            ours.sa_mask = current.sa_mask;
            ours.sa_flags |= current.sa_flags & libc::SA_ONSTACK;
        }
        set_action(signal, &ours)?;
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

/// Whether the process ignores the signal, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: c_int) -> bool {
    action_of(signal).is_ok_and(|current| current.sa_sigaction == libc::SIG_IGN)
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
    if let Some(Displaced { handler, takes_info }) = Displaced::load(signal)
        && is_handler(handler)
    {
        let handler = handler as *const ();
        // SAFETY: it was this signal's handler, and its flags have told which of the two types it has.
        unsafe {
            if takes_info {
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use libc::{SIGUSR1, SIGUSR2};

    use super::*;

    static RAN_WITH_ITS_MASK: AtomicBool = AtomicBool::new(false);

    extern "C" fn note_mask(_: c_int) {
        let mut mask = action(libc::SIG_DFL, 0).sa_mask;
        // SAFETY: a handler may call both, and they touch only `mask`.
        let is_blocked = unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
            libc::sigismember(&mask, SIGUSR2) == 1
        };
        RAN_WITH_ITS_MASK.store(is_blocked, SeqCst);
    }

    #[test]
    fn a_displaced_handler_keeps_its_mask_and_its_stack() {
        let mut theirs = action(note_mask as PlainHandler as libc::sighandler_t, libc::SA_ONSTACK);
        // SAFETY: it only writes to the mask.
        unsafe { libc::sigaddset(&mut theirs.sa_mask, SIGUSR2) };
        set_action(SIGUSR1, &theirs).unwrap();
        let (mut catcher, mut caught) = Catcher::new().unwrap();
        catcher.catch(SIGUSR1).unwrap();

        // SAFETY: it takes no pointer, and the signal has a handler.
        unsafe { libc::raise(SIGUSR1) };
        assert_eq!(caught.next(Some(Duration::ZERO)), Some(SIGUSR1));
        assert!(RAN_WITH_ITS_MASK.load(SeqCst));
        assert_ne!(action_of(SIGUSR1).unwrap().sa_flags & libc::SA_ONSTACK, 0);
    }
}
