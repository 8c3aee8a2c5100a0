//! Replies leave in the order of their requests, whoever makes them.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use spheromak::codec::Lines;
use spheromak::{Limits, Ticket};

use crate::rig::*;

#[test]
fn a_slow_job_a_fast_job_and_an_inline_reply_leave_in_order_before_the_close() {
    everywhere(|rig| {
        let server = rig.serve(lines(|cx, line| match line {
            "slow" => cx.offload_parallel(|| thread::sleep(ms(30)), |_, cx, ()| cx.send("slow")),
            "fast" => cx.offload_parallel(|| (), |_, cx, ()| cx.send("fast")),
            "close" => cx.close(),
            _ => cx.send(line),
        }));
        let mut client = server.connect();
        client.send("slow\nfast\ninline\nclose\nignored\n");
        client.expect_last("slow\nfast\ninline\n");
    });
}

#[test]
fn a_connections_jobs_run_one_after_another() {
    static IS_RUNNING: AtomicBool = AtomicBool::new(false);

    everywhere(|rig| {
        let server = rig.serve(lines(|cx, line| {
            let line = line.to_owned();
            let job = move || {
                assert!(!IS_RUNNING.swap(true, SeqCst));
                note(&line);
                if line.ends_with("00") {
                    thread::sleep(ms(1));
                }
                IS_RUNNING.store(false, SeqCst);
                line
            };
            cx.offload(job, |_, cx, line| cx.send(line));
        }));
        let (mut client, numbers) =
            (server.connect(), Vec::from_iter((0..600).map(|n| n.to_string())));
        client.send(numbers.join("\n") + "\n");
        client.expect(&(numbers.join("\n") + "\n"));
        assert_eq!(notes(), numbers);
    });
}

#[test]
fn parallel_jobs_overlap_and_their_replies_keep_their_order() {
    on_kernel(|rig| {
        // Each waits for the one behind it, so they finish backwards.
        let server = rig.serve(lines(|cx, line| {
            let number: usize = line.parse().unwrap();
            let job = move || {
                while number < 2 && count(&(number + 1).to_string()) == 0 {
                    thread::sleep(ms(1));
                }
                note(number);
            };
            cx.offload_parallel(job, move |_, cx, ()| cx.send(number.to_string()));
        }));
        let mut client = server.connect();
        client.send("0\n1\n2\n");
        client.expect("0\n1\n2\n");
        assert_eq!(notes(), ["2", "1", "0"]);
    });
}

#[test]
fn a_job_that_a_result_starts_keeps_that_results_place() {
    everywhere(|rig| {
        let server = rig.serve(lines(|cx, line| match line {
            "chain" => cx.offload(
                || (),
                |_, cx, ()| {
                    cx.send("1");
                    cx.offload(|| (), |_, cx, ()| cx.send("2"));
                    cx.send("3");
                },
            ),
            _ => cx.send(line),
        }));
        let mut client = server.connect();
        client.send("chain\n4\nchain\n");
        client.half_close();
        client.expect_last("1\n2\n3\n4\n1\n2\n3\n");
    });
}

type Tickets = Receiver<Ticket<Probe<Lines>>>;

/// Hands the test a ticket for each `?`, and echoes other lines.
fn ticket_office() -> (Script<Lines>, Tickets) {
    let (sender, tickets) = mpsc::channel();
    let script = lines(move |cx, line| match line {
        "?" => sender.send(cx.ticket()).unwrap(),
        _ => cx.send(line),
    });
    (script, tickets)
}

fn next_ticket(rig: &Rig, tickets: &Tickets) -> Ticket<Probe<Lines>> {
    rig.until_some("a ticket is taken", || tickets.try_recv().ok())
}

#[test]
fn tickets_answered_backwards_from_another_thread_reply_in_order() {
    everywhere(|rig| {
        let (script, tickets) = ticket_office();
        let server = rig.serve(script);
        let mut client = server.connect();
        client.send("?\n2\n?\n?\n4\n");
        client.half_close();
        let [first, second, third] = [(); 3].map(|()| next_ticket(rig, &tickets));
        let later = move || (third.skip(), second.complete(|_, cx| cx.send("3")));
        thread::spawn(later).join().unwrap();
        rig.assert_asleep();
        assert_eq!(client.available(), b"");
        first.reply("1");
        client.expect_last("1\n2\n3\n4\n");
    });
}

#[test]
fn a_dropped_ticket_closes_its_connection_after_the_replies_before_it() {
    everywhere(|rig| {
        let (script, tickets) = ticket_office();
        let server = rig.serve(script);
        let mut client = server.connect();
        client.send("?\n2\n?\nnever\n");
        let first = next_ticket(rig, &tickets);
        drop(next_ticket(rig, &tickets));
        first.reply("1");
        client.expect_last("1\n2\n");
        drop(client);
        assert_eq!(rig.until_closed(1), ["unanswered"]);
    });
}

#[test]
fn input_pauses_while_too_many_replies_are_owed() {
    everywhere(|rig| {
        let (script, tickets) = ticket_office();
        let server = rig.serve_with(Limits { replies: 8, ..Limits::default() }, script);
        let mut client = server.connect();
        client.send("?\n".repeat(20));
        let owed: Vec<_> = (0..8).map(|_| next_ticket(rig, &tickets)).collect();
        rig.assert_asleep();
        assert!(tickets.try_recv().is_err());
        owed.into_iter().for_each(|ticket| ticket.reply("early"));
        (8..20).for_each(|_| next_ticket(rig, &tickets).reply("late"));
        client.expect(&("early\n".repeat(8) + &"late\n".repeat(12)));
    });
}

#[test]
fn a_close_from_a_thread_waits_for_the_call_that_it_made_before() {
    everywhere(|rig| {
        let server = rig.serve(lines(|_, _| {}));
        let (mut client, id) = server.open();
        server.holding(|| {
            server.handle().call(id, |_: &mut Probe<Lines>, cx| cx.send("goodbye")).unwrap();
            server.handle().connection(id).close();
        });
        client.expect_last("goodbye\n");
    });
}

#[test]
fn a_publication_made_in_a_late_reply_does_not_overtake_one_that_waits() {
    everywhere(|rig| {
        let (script, tickets) = ticket_office();
        let server = rig.serve(script.on_open(|_, cx| _ = cx.subscribe("news")));
        let mut client = server.connect();
        client.send("?\n");
        let ticket = next_ticket(rig, &tickets);
        server.run(|cx| cx.publish("news", "first").unwrap());
        rig.assert_asleep();
        ticket.complete(|_, cx| {
            cx.publish("news", "second");
            cx.send("reply");
        });
        client.expect("first\nsecond\nreply\n");
    });
}

#[test]
fn mail_never_lands_between_two_writes_of_one_callback() {
    everywhere(|rig| {
        let server = rig.serve(lines(|cx, line| {
            cx.send("first");
            cx.handle().send("mail").unwrap();
            match line {
                "subscribe" => assert!(cx.subscribe("room")),
                "unsubscribe" => assert!(cx.unsubscribe("room")),
                _ => cx.publish("elsewhere", "news"),
            }
            cx.send("second");
        }));
        let mut client = server.connect();
        for line in ["subscribe\n", "publish\n", "unsubscribe\n"] {
            client.send(line);
            client.expect("first\nsecond\nmail\n");
        }
    });
}

#[test]
fn a_connections_own_publication_stays_ahead_of_its_later_send_and_behind_its_earlier_mail() {
    everywhere(|rig| {
        let script = lines(|cx, _| {
            cx.send("first");
            cx.publish("room", "published");
            cx.send("second");
            cx.handle().send("mail").unwrap();
            cx.publish("room", "behind the mail");
            cx.send("third");
        });
        let server = rig.serve(script.on_open(|_, cx| assert!(cx.subscribe("room"))));
        let mut client = server.connect();
        client.send("go\n");
        client.expect("first\npublished\nsecond\nthird\nmail\nbehind the mail\n");
    });
}

#[test]
fn a_publication_that_one_subscriber_can_see_has_been_sent_to_every_loop() {
    everywhere(|rig| {
        let script = lines(|cx, _| {
            cx.publish("room", "first");
            cx.send("seen");
            // This stands for a client that has read `seen`, and publishes through another loop.
            cx.event_loop().handle().publish("room", "second").unwrap();
        });
        let script = script.on_open(|_, cx| assert!(cx.subscribe("room")));
        let server =
            rig.start(spheromak::Server::new().loops(2).listen(rig.address(), script.factory()));
        let ((mut publisher, _), (mut elsewhere, _)) = (server.open(), server.open());
        rig.assert_asleep();
        publisher.send("go\n");
        publisher.expect("first\nseen\nsecond\n");
        elsewhere.expect("first\nsecond\n");
    });
}

#[test]
fn a_loops_publication_does_not_overtake_what_was_sent_through_a_handle_before() {
    everywhere(|rig| {
        let script = lines(|cx, _| {
            cx.handle().send("first").unwrap();
            cx.publish("room", "second");
        });
        let server = rig.serve(script.on_open(|_, cx| assert!(cx.subscribe("room"))));
        let (mut client, id) = server.open();
        client.send("go\n");
        client.expect("first\nsecond\n");

        let publish_then_send = move |cx: &mut spheromak::LoopContext| {
            cx.publish("room", "change").unwrap();
            cx.send_to(id, "end").unwrap();
        };
        for _ in 0..200 {
            server.handle().connection(id).send("snapshot").unwrap();
            server.handle().post(publish_then_send).unwrap();
            client.expect("snapshot\nchange\nend\n");
        }
    });
}
