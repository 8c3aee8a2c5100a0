//! Where io_uring is forbidden, missing or out of memory.

use std::io;

use seccompiler::SeccompAction;
use spheromak::{Backend, Server};

use crate::rig::*;
use crate::seccomp::forbid;

#[test]
fn auto_takes_io_uring_where_that_works() {
    Cases { backends: vec![Backend::Uring], ..Cases::kernel() }.run(|_| {
        let server = Server::new().loops(1).start().unwrap();
        assert_eq!(server.backend(), "uring");
    });
}

#[test]
fn auto_serves_on_epoll_and_says_why_when_io_uring_cannot_be_set_up() {
    let failures = [
        (libc::SYS_io_uring_setup, libc::EPERM),
        (libc::SYS_io_uring_setup, libc::ENOSYS),
        (libc::SYS_io_uring_setup, libc::ENOMEM),
    ];
    Cases { backends: vec![Backend::Auto], ..Cases::kernel() }.run(|rig| {
        for (call, code) in failures {
            forbid(call, SeccompAction::Errno(code as u32));
            let cause = io::Error::from_raw_os_error(code).to_string();
            let server = rig.serve(echo());
            server.connect().echo_pattern(0..KIB);
            assert_eq!(server.run(|cx| cx.backend()), "epoll");
            let says_why = |line: &String| line.contains("io_uring") && line.contains(&cause);
            assert!(logged().iter().any(says_why), "{:?}", logged());

            let error = Server::new().backend(Backend::Uring).start().err().unwrap().to_string();
            assert!(error.contains("uring") && error.contains(&cause), "{error}");
            rig.until_closed(opens().len());
            rig.assert_asleep();
        }
    });
}

#[test]
fn auto_serves_on_epoll_when_a_ring_can_be_made_but_not_used() {
    Cases { backends: vec![Backend::Auto], ..Cases::kernel() }.run(|rig| {
        forbid(libc::SYS_io_uring_enter, SeccompAction::Errno(libc::EPERM as u32));
        let server = rig.serve(echo());
        server.connect().echo_pattern(0..KIB);
        assert_eq!(server.run(|cx| cx.backend()), "epoll");
    });
}
