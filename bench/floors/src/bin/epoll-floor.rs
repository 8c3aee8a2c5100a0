//! Echo as a bare epoll loop: one wait, then one `recv` and one `send` for each ready socket.
//!
//! Sockets block, so there is no output queue: a client that does not read stops the loop.

use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};

use bench_common::{READ_SIZE, listen};

const BATCH: usize = 1024;

fn main() -> io::Result<()> {
    let listener = listen()?;
    // SAFETY: the call takes no pointer.
    let epoll = check(unsafe { libc::epoll_create1(0) })?;
    watch(epoll, listener.as_raw_fd())?;
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; BATCH];
    let mut buffer = vec![0; READ_SIZE];
    loop {
        // SAFETY: `events` has room for `BATCH` entries.
        let ready = check(unsafe { libc::epoll_wait(epoll, events.as_mut_ptr(), BATCH as _, -1) });
        let ready = match ready {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            ready => ready? as usize,
        };
        for event in &events[..ready] {
            match event.u64 as RawFd {
                fd if fd == listener.as_raw_fd() => {
                    watch(epoll, listener.accept()?.0.into_raw_fd())?;
                }
                fd => echo(fd, &mut buffer),
            }
        }
    }
}

fn echo(fd: RawFd, buffer: &mut [u8]) {
    let data = buffer.as_mut_ptr().cast();
    // SAFETY: both calls stay within `buffer`, and only the epoll set knows `fd`.
    unsafe {
        let length = libc::recv(fd, data, buffer.len(), 0);
        if length <= 0 || libc::send(fd, data, length as usize, libc::MSG_NOSIGNAL) != length {
            libc::close(fd);
        }
    }
}

fn watch(epoll: RawFd, fd: RawFd) -> io::Result<()> {
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: fd as u64 };
    // SAFETY: `event` outlives the call.
    check(unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd, &mut event) }).map(drop)
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
