//! What a message costs in steady state, counted.

#[path = "support/memory.rs"]
mod memory;
#[path = "support/rig/mod.rs"]
mod rig;
#[cfg(target_os = "linux")]
#[path = "support/seccomp.rs"]
mod seccomp;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rig::*;

fn echo_lines() -> Script<spheromak::codec::Lines> {
    lines(|cx, line| cx.send(line))
}

/// Single lines and pipelined batches, on all clients at once.
fn converse(clients: &mut [Client], rounds: usize) {
    for round in 0..rounds {
        let batch = "a line of some thirty-two bytes\n".repeat([1, 16, 128][round % 3]);
        clients.iter_mut().for_each(|client| client.send(&batch));
        clients.iter_mut().for_each(|client| client.expect(&batch));
    }
}

#[test]
fn a_message_costs_no_allocation() {
    static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

    on_kernel(|rig| {
        let server = rig.serve(lines(|cx, line| {
            ALLOCATIONS.store(memory::allocations(), Relaxed);
            cx.send(line);
        }));
        let mut client = server.connect();
        // Lines also straddle reads here, so that their starts must be kept.
        let mut allocations_after = |rounds| {
            converse(std::slice::from_mut(&mut client), rounds);
            for _ in 0..rounds {
                client.send("whole\nhalf ");
                client.expect("whole\n");
                assert_eq!(client.ask("a line"), "half a line");
            }
            ALLOCATIONS.load(Relaxed)
        };
        allocations_after(12);
        // The library's own timers allocate when they are set, which takes time and not messages.
        let is_free = (0..3).any(|_| allocations_after(1) == allocations_after(60));
        assert!(is_free, "the loop keeps allocating");
        assert!(ALLOCATIONS.load(Relaxed) > 0, "nothing is counted");
    });
}

#[test]
fn a_pipelined_batch_costs_one_write() {
    on_kernel(|rig| {
        let server = rig.serve(echo_lines());
        let mut clients = [(); 4].map(|()| server.connect());
        converse(&mut clients, 30);
        assert_eq!(server.handle().stats().loops[0].writes, 4 * 30);
    });
}

#[test]
fn a_burst_of_publications_costs_each_subscriber_one_write() {
    on_kernel(|rig| {
        let script = lines(|cx, line| cx.publish("all", line));
        let server = rig.serve(script.on_open(|_, cx| _ = cx.subscribe("all")));
        let mut clients = [(); 10].map(|()| server.open().0);
        let burst = "news\n".repeat(128);
        clients[0].send(&burst);
        clients.iter_mut().for_each(|client| client.expect(&burst));
        assert_eq!(server.handle().stats().loops[0].writes, 10);
    });
}

#[test]
fn a_burst_of_posts_costs_one_turn() {
    on_tcp(|rig| {
        let server = rig.serve(echo());
        let turns = || server.handle().stats().loops[0].turns;
        let before = server.holding(|| {
            (0..1000).for_each(|_| server.handle().post(|_| note("ran")).unwrap());
            turns()
        });
        rig.until("all have run", || count("ran") == 1000);
        rig.assert_asleep();
        // The turn that was held ends too.
        assert!(turns() - before <= 3, "it took {} turns", turns() - before);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_message_costs_no_epoll_ctl() {
    on_kernel(|rig| {
        let server = rig.serve(echo_lines());
        let mut clients = [(); 4].map(|()| server.connect());
        converse(&mut clients, 1);
        server
            .run(|_| seccomp::forbid(libc::SYS_epoll_ctl, seccompiler::SeccompAction::KillProcess));
        converse(&mut clients, 60);
        // A close would need the call.
        pass_now();
    });
}
