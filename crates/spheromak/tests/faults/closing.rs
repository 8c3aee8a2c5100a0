//! Half-closes, closes and resets.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;

use spheromak::Limits;
use spheromak::codec::Raw;

use crate::rig::*;

#[test]
fn a_half_closed_client_gets_all_of_a_large_reply() {
    everywhere(|rig| {
        let server = rig.serve(lines(|cx, _| cx.write(pattern(0..16 * MIB))));
        let mut client = server.connect();
        client.send("get\n");
        client.half_close();
        rig.assert_asleep();
        client.expect_pattern(0..16 * MIB);
        client.expect_eof();
        assert_eq!(rig.until_closed(1), ["peer_closed"]);
    });
}

#[test]
fn a_half_closed_client_gets_the_reply_that_a_worker_owes() {
    everywhere(|rig| {
        let job = || {
            thread::sleep(ms(50));
            pattern(0..16 * MIB)
        };
        let server = rig.serve(lines(move |cx, _| cx.offload(job, |_, cx, reply| cx.write(reply))));
        let mut client = server.connect();
        client.send("get\n");
        client.half_close();
        client.expect_pattern(0..16 * MIB);
        client.expect_eof();
        assert_eq!(rig.until_closed(1), ["peer_closed"]);
    });
}

fn reply_and_close(size: usize) -> Script<Raw> {
    raw(move |cx, _| {
        cx.write(pattern(0..size));
        cx.close();
    })
}

#[test]
fn closing_with_input_unread_delivers_the_whole_reply() {
    everywhere(|rig| {
        let server = rig.serve(reply_and_close(2 * MIB));
        let mut client = server.connect();
        client.send(pattern(0..MIB));
        for start in (0..2 * MIB).step_by(256 * KIB) {
            client.send("more that nobody reads");
            client.expect_pattern(start..start + 256 * KIB);
        }
        client.expect_eof();
        drop(client);
        assert_eq!(rig.until_closed(1), ["closed"]);
    });
}

#[test]
fn a_client_that_sends_for_ever_after_the_close_goes_at_the_deadline() {
    everywhere(|rig| {
        let limits = Limits { linger_timeout: ms(100), ..Limits::default() };
        let server = rig.serve_with(limits, reply_and_close(KIB));
        let (mut client, start) = (server.connect(), rig.now());
        client.send("get");
        client.expect_pattern(0..KIB);
        rig.until("the server hangs up", || client.offer([0; KIB]).is_err());
        assert!(rig.now() - start >= ms(100));
        assert_eq!(rig.until_closed(1), ["closed"]);
    });
}

#[test]
fn data_and_eof_in_one_batch_both_arrive() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_eof(|_, cx| {
            cx.write("end");
            cx.close();
        }));
        for size in [1, 100, 4 * KIB] {
            let mut client = server.open().0;
            server.holding(|| {
                client.send(pattern(0..size));
                client.half_close();
            });
            client.expect_pattern(0..size);
            client.expect_last("end");
        }
    });
}

#[test]
fn data_and_eof_wait_without_a_spin_while_reading_is_paused() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        let (mut client, id) = server.open();
        server.run(move |cx| cx.connection(id).unwrap().pause());
        client.send(pattern(0..4 * KIB));
        client.half_close();
        rig.assert_asleep();
        assert_eq!((client.available(), closes()), (vec![], vec![]));
        server.run(move |cx| cx.connection(id).unwrap().resume());
        client.expect_pattern(0..4 * KIB);
        client.expect_eof();
    });
}

#[test]
fn a_reply_before_a_reset_arrives_although_output_is_queued() {
    on_kernel(|rig| {
        let script = lines(|_, line| note(line)).on_open(|_, cx| {
            let id = cx.id();
            cx.event_loop().after(ms(0), move |cx| _ = cx.send_to(id, "x".repeat(16 * MIB)));
        });
        let server = rig.serve(script);
        let mut client = server.connect();
        client.expect("x");
        rig.assert_asleep();
        server.holding(|| {
            client.send("too large\n");
            client.reset();
        });
        assert_eq!(rig.until_closed(1), ["io"]);
        assert_eq!(notes(), ["too large"]);
    });
}

#[test]
fn a_reply_before_a_reset_arrives_although_its_own_output_has_paused_the_connection() {
    on_kernel(|rig| {
        let script = lines(|_, line| note(line)).on_open(|_, cx| cx.write(pattern(0..16 * MIB)));
        let server = rig.serve(script);
        let mut client = server.connect();
        client.expect_pattern(0..1);
        client.send("too large\n");
        client.reset();
        assert_eq!(rig.until_closed(1), ["io"]);
        assert_eq!(notes(), ["too large"]);
    });
}

#[test]
fn an_abort_drops_queued_output_and_is_no_clean_end() {
    everywhere(|rig| {
        let server = rig.serve(echo().on_open(|_, cx| cx.write(pattern(0..16 * MIB))));
        let (mut client, id) = server.open();
        server.handle().connection(id).abort();
        assert_eq!(rig.until_closed(1), ["aborted"]);
        let (bytes, ending) = client.rest();
        assert_pattern(&bytes, 0);
        assert!(bytes.len() < 16 * MIB);
        assert!(ending == Err(ErrorKind::ConnectionReset) || !rig.is_tcp());
    });
}

#[test]
fn input_goes_on_after_this_side_has_half_closed() {
    everywhere(|rig| {
        let server = rig.serve(lines(|_, line| note(line)).on_open(|_, cx| {
            cx.send("all I have to say");
            cx.shutdown_write();
            cx.send("dropped");
        }));
        let mut client = server.connect();
        client.expect_last("all I have to say\n");
        client.send("still heard\n");
        drop(client);
        assert_eq!(rig.until_closed(1), ["peer_closed"]);
        assert_eq!(notes(), ["still heard"]);
    });
}

#[test]
fn writing_to_a_closed_peer_is_an_error_even_if_sigpipe_would_kill() {
    on_kernel(|rig| {
        let always = Arc::new(AtomicBool::new(true));
        signal_hook::flag::register_conditional_default(signal_hook::consts::SIGPIPE, always)
            .unwrap();
        let path = rig.folder().join("file");
        std::fs::write(&path, pattern(0..MIB)).unwrap();
        let script = lines(move |cx, how| {
            let (how, path) = (how.to_owned(), path.clone());
            cx.every(ms(1), move |_, cx| match &*how {
                "small" => cx.write("x"),
                "large" => cx.write(pattern(0..64 * KIB)),
                "shared" => cx.write_shared(&pattern(0..64 * KIB).into()),
                _ => cx.send_file(std::fs::File::open(&path).unwrap(), 0..MIB as u64),
            });
        });
        let server = rig.serve(script.on_eof(|_, _| {}));
        for how in ["small\n", "large\n", "shared\n", "file\n"] {
            server.holding(|| server.connect().send(how));
        }
        assert_eq!(rig.until_closed(4), ["io"; 4]);
    });
}

#[test]
fn a_close_waits_for_the_messages_that_were_accepted_and_are_still_in_the_mail() {
    everywhere(|rig| {
        let server = rig.serve(lines(|cx, _| cx.close()));
        let (mut client, id) = server.open();
        let handle = server.handle().connection(id);
        server.holding(|| {
            client.send("quit\n");
            rig.pass(ms(5));
            handle.send("accepted").unwrap();
        });
        client.expect_last("accepted\n");
        assert_eq!(handle.send("refused"), Err(spheromak::SendError::Gone));
    });
}

#[test]
fn a_message_does_not_pass_a_close_that_is_still_in_the_mail() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        let (mut client, id) = server.open();
        let handle = server.handle().connection(id);
        server.holding(|| {
            handle.send("before").unwrap();
            handle.close();
            assert_eq!(handle.send("after"), Err(spheromak::SendError::Gone));
        });
        client.expect_last("before");
    });
}

#[test]
fn a_sender_knows_exactly_where_a_stream_that_closes_has_ended() {
    on_kernel(|rig| {
        let server = rig.serve(lines(|cx, _| cx.close()));
        for _ in 0..20 {
            let (mut client, id) = server.open();
            let handle = server.handle().connection(id);
            let sender = std::thread::spawn(move || {
                let mut accepted = 0;
                loop {
                    match handle.send("x") {
                        Ok(()) => accepted += 1,
                        Err(spheromak::SendError::Full) => handle.vacancy().wait(),
                        Err(_) => return accepted,
                    }
                }
            });
            client.expect("x\n");
            client.send("quit\n");
            let (rest, ending) = client.rest();
            assert_eq!((1 + rest.len() / 2, ending), (sender.join().unwrap(), Ok(())));
        }
    });
}
