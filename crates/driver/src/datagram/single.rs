//! One system call a datagram, where there is no call for a batch.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use socket2::{SockAddr, SockRef};

/// Fills the first of `places`, and appends its length and its sender to `received`.
pub(super) fn receive<'a>(
    socket: &UdpSocket,
    places: impl Iterator<Item = &'a mut [u8]>,
    received: &mut Vec<(usize, SocketAddr)>,
) -> io::Result<()> {
    for place in places.take(1) {
        received.push(socket.recv_from(place)?);
    }
    Ok(())
}

/// Returns how many the kernel took. An error concerns the first.
pub(super) fn send<'a>(
    socket: &UdpSocket,
    mut batch: impl Iterator<Item = (Option<SockAddr>, &'a [u8])>,
) -> io::Result<usize> {
    match batch.next() {
        Some((Some(to), bytes)) => SockRef::from(socket).send_to(bytes, &to).map(|_| 1),
        Some((None, bytes)) => socket.send(bytes).map(|_| 1),
        None => Ok(0),
    }
}
