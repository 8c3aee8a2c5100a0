//! Real sockets, descriptors and threads.

use std::os::unix::fs::FileTypeExt;
use std::time::Duration;
use std::{fs, io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};
use socket2::{SockAddr, Socket, Type};
use spheromak::Address;

use super::{Wire, ms};

/// A non-blocking socket.
pub fn connect_socket(address: &Address) -> io::Result<Socket> {
    let address = match address {
        Address::Ip(address) => SockAddr::from(*address),
        Address::Unix(path) => SockAddr::unix(path)?,
    };
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    if !address.is_unix() {
        socket.set_tcp_nodelay(true)?;
        // Left alone it grows to many megabytes, and hides a client that does not read.
        socket.set_recv_buffer_size(128 * 1024)?;
    }
    socket.connect(&address)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

impl Wire for Socket {
    fn half_close(&mut self) -> io::Result<()> {
        self.shutdown(std::net::Shutdown::Write)
    }

    fn arm_reset(&mut self) {
        self.set_linger(Some(Duration::ZERO)).unwrap();
    }

    fn wait(&mut self, to_read: bool, to_write: bool) {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, to_read);
        flags.set(PollFlags::OUT, to_write);
        _ = poll(&mut [PollFd::new(self, flags)], Some(&Timespec::try_from(ms(5)).unwrap()));
    }
}

/// How many descriptors this process has open.
pub fn descriptors() -> usize {
    fs::read_dir("/dev/fd").unwrap().count()
}

/// How many of them are sockets.
pub(super) fn sockets() -> usize {
    let entries = fs::read_dir("/dev/fd").unwrap().flatten();
    let kinds = entries.filter_map(|entry| Some(fs::metadata(entry.path()).ok()?.file_type()));
    kinds.filter(FileTypeExt::is_socket).count()
}

/// Watches the other threads for a moment.
pub(super) fn other_threads_sleep() -> bool {
    let cpu = |clock| Duration::try_from(clock_gettime(clock)).unwrap();
    let others = || cpu(ClockId::ProcessCPUTime).saturating_sub(cpu(ClockId::ThreadCPUTime));
    let before = others();
    thread::sleep(ms(15));
    others().saturating_sub(before) < Duration::from_micros(100) && runnable_threads() <= 1
}

/// On a busy machine a thread can spin and yet get no time. Zero where the system does not tell.
fn runnable_threads() -> usize {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let states = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    states.filter(|state| state.contains(") R ") || state.contains(") D ")).count()
}
