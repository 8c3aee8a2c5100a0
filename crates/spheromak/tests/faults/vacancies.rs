//! A sender that is refused is told when there is room.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread;

use spheromak::{ConnHandle, ConnId, Limits, LoopContext, SendError, Server, Vacancy, Waitlist};

use crate::rig::*;

fn small_queues() -> Limits {
    Limits { backlog_bytes: 64 * KIB, tasks: 10, jobs: 4, ..Limits::default() }
}

/// Sends the pattern until the receiver stays full, and returns how much it took.
fn fill(rig: &Rig, receiver: &ConnHandle) -> usize {
    let mut sent = 0;
    loop {
        let before = sent;
        while receiver.send(pattern(sent..sent + 16 * KIB)).is_ok() {
            sent += 16 * KIB;
        }
        rig.assert_asleep();
        if sent == before {
            return sent;
        }
    }
}

/// A waker that notes its text, and panics if that is "panic".
struct Noting(&'static str);

impl Wake for Noting {
    fn wake(self: Arc<Self>) {
        note(self.0);
        assert_ne!(self.0, "panic");
    }
}

fn is_pending(vacancy: &mut Vacancy, waker: &'static str) -> bool {
    let waker = Waker::from(Arc::new(Noting(waker)));
    Pin::new(vacancy).poll(&mut Context::from_waker(&waker)).is_pending()
}

#[test]
fn a_task_is_woken_once_when_the_peer_has_read_and_not_before() {
    everywhere(|rig| {
        let server = rig.serve_with(small_queues(), echo());
        let (mut client, id) = server.open();
        let receiver = server.handle().connection(id);
        assert!(receiver.vacancy().is_ready());
        let sent = fill(rig, &receiver);
        let [mut faulty, mut dropped, mut kept] = [(); 3].map(|()| receiver.vacancy());
        assert!(is_pending(&mut faulty, "panic") && is_pending(&mut dropped, "dropped"));
        assert!(is_pending(&mut kept, "replaced") && is_pending(&mut kept, "woken"));
        drop(dropped);
        rig.assert_asleep();
        assert!(notes().is_empty() && !kept.wait_timeout(ms(1)));

        client.expect_pattern(0..sent);
        rig.until_noted("woken");
        assert_eq!(notes(), ["panic", "woken"]);
        assert!(!is_pending(&mut kept, "again"));
        assert_eq!(receiver.send("more"), Ok(()));
        client.expect("more");
    });
}

#[test]
fn a_sender_that_waits_is_told_when_the_receiver_closes_is_reset_or_stops() {
    everywhere(|rig| {
        let server = rig.serve_with(small_queues(), echo());
        for ending in ["close", "reset", "stop"] {
            let (client, id) = server.open();
            let receiver = server.handle().connection(id);
            fill(rig, &receiver);
            let vacancy = receiver.vacancy();
            assert!(!vacancy.is_ready());
            match ending {
                "close" => receiver.close(),
                "reset" => client.reset(),
                _ => server.handle().stop(),
            }
            rig.until("the sender is told", || vacancy.is_ready());
            assert_eq!(receiver.send("late"), Err(SendError::Gone));
        }
        server.join();
    });
}

#[test]
fn threads_that_wait_for_room_lose_no_wake_up() {
    const MESSAGES: usize = 300;

    on_kernel(|rig| {
        let server = rig.serve_with(Limits { backlog_bytes: KIB, ..small_queues() }, echo());
        let (mut client, id) = server.open();
        let senders = [(); 3].map(|()| {
            let receiver = server.handle().connection(id);
            thread::spawn(move || {
                for _ in 0..MESSAGES {
                    while receiver.send(vec![b'x'; KIB]) == Err(SendError::Full) {
                        receiver.vacancy().wait();
                    }
                }
            })
        });
        client.take(senders.len() * MESSAGES * KIB);
        senders.into_iter().for_each(|sender| sender.join().unwrap());
    });
}

fn stream(cx: &mut Cx<spheromak::codec::Lines>, to: ConnId, mut sent: usize) {
    while sent < 8 * MIB {
        if cx.send_to(to, pattern(sent..sent + 16 * KIB)) == Err(SendError::Full) {
            note("refused");
            return cx.on_vacancy(cx.vacancy(to), move |_, cx| stream(cx, to, sent));
        }
        sent += 16 * KIB;
    }
}

#[test]
fn a_handler_streams_to_a_slow_receiver_on_any_loop_without_polling() {
    everywhere(|rig| {
        for loops in [1, 2] {
            let sender = lines(|cx, to| stream(cx, ConnId::from_bits(to.parse().unwrap()), 0));
            let server = Server::new().loops(loops).limits(small_queues());
            let server = server.listen(rig.address(), echo().factory());
            let server = rig.start(server.listen(rig.address(), sender.factory()));
            // Each listener deals its clients out in turn, so the second is on the other loop.
            let [_, (mut receiver, id)] = [(); 2].map(|()| server.open());
            let (mut asker, earlier) = (rig.connect(&server.addresses[1]), count("refused"));
            asker.send(format!("{}\n", id.to_bits()));
            rig.until("the sender is refused", || count("refused") > earlier);
            rig.assert_asleep();
            receiver.expect_pattern(0..8 * MIB);
        }
    });
}

#[test]
fn a_refused_call_post_or_publish_is_told_when_the_loop_has_caught_up() {
    everywhere(|rig| {
        let server = rig.serve_with(small_queues(), echo());
        let ((_client, id), handle) = (server.open(), server.handle());
        let call = || handle.call(id, |_: &mut Probe<spheromak::codec::Raw>, _| {});
        let (post, publish) = (|| handle.post(|_| {}), || handle.publish("room", [0; 64 * KIB]));
        let attempts: [&dyn Fn() -> Result<(), SendError>; 3] = [&call, &post, &publish];
        let vacancies = server.holding(|| {
            for attempt in attempts {
                while attempt().is_ok() {}
            }
            let of_connection = handle.connection(id).vacancy();
            let vacancies = [of_connection, handle.post_vacancy(), handle.publish_vacancy()];
            assert!(!vacancies.iter().any(Vacancy::is_ready));
            vacancies
        });
        for (vacancy, attempt) in vacancies.iter().zip(attempts) {
            rig.until("there is room", || vacancy.is_ready());
            assert_eq!(attempt(), Ok(()));
        }
    });
}

fn offload_and_publish(cx: &mut LoopContext, mut jobs: usize, mut messages: usize) {
    while jobs > 0 && cx.offload(|| (), |_, ()| note("a job")).is_ok() {
        jobs -= 1;
    }
    while jobs == 0 && messages > 0 && cx.publish("room", [0; 64 * KIB]).is_ok() {
        messages -= 1;
    }
    let vacancy = match (jobs, messages) {
        (0, 0) => return note("done"),
        (0, _) => cx.publish_vacancy(),
        _ => cx.offload_vacancy(),
    };
    note("refused");
    cx.on_vacancy(vacancy, move |cx| offload_and_publish(cx, jobs, messages));
}

#[test]
fn a_loop_is_told_when_the_pool_and_the_topics_have_room() {
    everywhere(|rig| {
        let server = rig.serve_with(small_queues(), echo());
        server.run(|cx| offload_and_publish(cx, 100, 200));
        rig.until("all is done", || count("done") == 1 && count("a job") == 100);
        assert!((2..=110).contains(&count("refused")), "{} refusals", count("refused"));
    });
}

#[test]
fn a_waitlist_that_is_dropped_wakes() {
    let mut waitlist = Waitlist::default();
    let vacancy = waitlist.join();
    assert!(!vacancy.is_ready());
    drop(waitlist);
    assert!(vacancy.wait_timeout(PATIENCE));
}
