//! One system call a batch: `recvmmsg` and `sendmmsg`.

use std::mem::{self, MaybeUninit};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, ptr};

use socket2::SockAddr;

use super::BATCH;

/// Large enough for an address of either family.
type Name = libc::sockaddr_in6;

/// The parts of a message that its header points to.
struct Parts<N> {
    bytes: libc::iovec,
    name: N,
}

fn header(bytes: &mut libc::iovec, name: *const u8, name_length: libc::socklen_t) -> libc::mmsghdr {
    // SAFETY: it holds only integers and pointers, and padding that differs between C libraries.
    let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
    (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (bytes, 1);
    (header.msg_hdr.msg_name, header.msg_hdr.msg_namelen) = (name.cast_mut().cast(), name_length);
    header
}

/// Fills some of `places`, and appends the length and the sender of each to `received`.
pub(super) fn receive<'a>(
    socket: &UdpSocket,
    places: impl Iterator<Item = &'a mut [u8]>,
    received: &mut Vec<(usize, SocketAddr)>,
) -> io::Result<()> {
    // SAFETY: both hold only integers and pointers.
    let (mut parts, mut headers): ([Parts<Name>; BATCH], [libc::mmsghdr; BATCH]) =
        unsafe { mem::zeroed() };
    let mut count = 0;
    for (parts, place) in parts.iter_mut().zip(places) {
        parts.bytes = libc::iovec { iov_base: place.as_mut_ptr().cast(), iov_len: place.len() };
        headers[count] =
            header(&mut parts.bytes, (&raw mut parts.name).cast(), size_of::<Name>() as _);
        count += 1;
    }
    // SAFETY: the first `count` headers point into `parts`, and those into places that are borrowed
    // for the whole function, each with its own length.
    let count = unsafe {
        libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count as _, 0, ptr::null_mut())
    };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
    let filled = headers.iter().zip(&parts).take(count);
    received.extend(filled.map(|(header, parts)| (header.msg_len as usize, address(&parts.name))));
    Ok(())
}

fn address(name: &Name) -> SocketAddr {
    let port = u16::from_be(name.sin6_port);
    if name.sin6_family == libc::AF_INET as libc::sa_family_t {
        // A `sockaddr_in` has its port in the same place, and its address where the flow label is.
        return (Ipv4Addr::from(name.sin6_flowinfo.to_ne_bytes()), port).into();
    }
    SocketAddrV6::new(name.sin6_addr.s6_addr.into(), port, name.sin6_flowinfo, name.sin6_scope_id)
        .into()
}

/// Returns how many the kernel took. An error concerns the first.
pub(super) fn send<'a>(
    socket: &UdpSocket,
    batch: impl Iterator<Item = (Option<SockAddr>, &'a [u8])>,
) -> io::Result<usize> {
    let mut parts = [const { MaybeUninit::uninit() }; BATCH];
    let mut headers = [const { MaybeUninit::uninit() }; BATCH];
    let mut count = 0;
    for (parts, (name, bytes)) in parts.iter_mut().zip(batch) {
        let bytes =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let Parts { bytes, name } = parts.write(Parts { bytes, name });
        let (name, length) =
            name.as_ref().map_or((ptr::null(), 0), |name| (name.as_ptr().cast(), name.len()));
        headers[count].write(header(bytes, name, length));
        count += 1;
    }
    // SAFETY: the first `count` headers are written and point into `parts`, and those to bytes that
    // are borrowed for the whole function. The kernel only reads the bytes and the names.
    let count =
        unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), count as _, 0) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}
