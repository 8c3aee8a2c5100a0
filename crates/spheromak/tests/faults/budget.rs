//! The whole server stays within one memory budget, and those who hold the most go first.

use std::io::ErrorKind;
use std::sync::LazyLock;

use spheromak::codec::{Codec, Decoded, LengthPrefixed, Lines, U32Be};
use spheromak::{Bytes, Charge, Listener, Result, Server, Target};

use crate::memory::{growth_since, live_bytes, peak_growth_since, reset_peak};
use crate::rig::*;

pub const BUDGET: usize = 64 * MIB;

pub static VALUE: LazyLock<Bytes> = LazyLock::new(|| pattern(0..MIB).into());

/// Obeys lines of a verb and a number.
pub fn obedient() -> Script<Lines, Vec<Charge>> {
    Script::<Lines, Vec<Charge>>::new(|charges, cx, line| {
        let (verb, count) = line.split_once(' ').unwrap_or((line, "0"));
        let count: usize = count.parse().unwrap();
        match verb {
            "copy" => (0..count * KIB).for_each(|_| cx.write(&VALUE[..KIB])),
            "share" => (0..count).for_each(|_| cx.write_shared(&VALUE)),
            "join" => (0..count).for_each(|number| _ = cx.subscribe(format!("{number:1000}"))),
            "charge" => charges.extend(cx.charge(count * MIB)),
            "free" => charges.clear(),
            "wait" => keep_for_ever(cx.ticket()),
            "move" => cx.move_to(count),
            _ => {}
        }
        note(line);
        cx.send("done");
    })
}

pub fn start<C, D>(rig: &Rig, loops: usize, script: Script<C, D>) -> Served<'_>
where
    C: Codec,
    D: Default + Send + 'static,
{
    let server = Server::new().loops(loops).memory_budget(BUDGET);
    rig.start(server.listen(rig.address(), script.factory()))
}

pub fn held_bytes(server: &Served<'_>) -> usize {
    server.handle().stats().memory_held_bytes
}

/// Sends a line, and waits until it has been obeyed. It reads nothing.
pub fn tell(rig: &Rig, client: &mut Client<'_>, line: &str) {
    let before = count(line);
    client.send(format!("{line}\n"));
    rig.until("the line is obeyed", || count(line) > before);
}

fn until_all_is_back(rig: &Rig, server: &Served<'_>) {
    rig.until("nothing is held", || held_bytes(server) == 0);
}

#[test]
fn the_largest_holder_goes_first_on_whichever_loop_it_lives() {
    everywhere(|rig| {
        let server = start(rig, 2, obedient());
        let [(mut large, id), (mut medium, _), (_bystander, _), (mut late, _)] =
            [(); 4].map(|()| server.open());
        tell(rig, &mut large, "charge 30");
        tell(rig, &mut medium, "charge 20");
        assert_eq!(late.ask("charge 25"), "done");
        rig.until_closed(1);
        assert_eq!(closes(), [(id, "over_budget")]);
        rig.until("its charge is back", || held_bytes(&server) / MIB == 45);
        assert!(server.handle().stats().to_prometheus().contains("reason=\"over_budget\"} 1"));
        assert_eq!((medium.line(), medium.ask("free")), ("done".into(), "done".into()));
        drop((large, medium, _bystander, late));
        until_all_is_back(rig, &server);
    });
}

#[test]
fn a_crowd_that_does_not_read_stays_within_the_budget_while_others_are_served() {
    everywhere(|rig| {
        LazyLock::force(&VALUE);
        let server = start(rig, 1, obedient());
        let (mut healthy, healthy_id) = server.open();
        let (before, mut crowd) = (reset_peak(), Vec::new());
        for _ in 0..16 {
            crowd.push(server.open().0);
            tell(rig, crowd.last_mut().unwrap(), "copy 24");
            assert_eq!(healthy.ask("ping"), "done");
            assert!(held_bytes(&server) <= BUDGET);
        }
        let peak = peak_growth_since(before);
        assert!(rig.is_simulated() || peak < BUDGET + 8 * MIB, "it took {peak} bytes");
        assert!(closes().len() >= 12);
        assert!(closes().iter().all(|&(id, reason)| id != healthy_id && reason == "over_budget"));
        drop((crowd, healthy));
        until_all_is_back(rig, &server);
    });
}

#[test]
fn one_callback_cannot_write_past_the_budget_and_its_stream_does_not_end_as_if_whole() {
    on_tcp(|rig| {
        LazyLock::force(&VALUE);
        let server = start(rig, 1, obedient());
        let (mut client, before) = (server.open().0, reset_peak());
        tell(rig, &mut client, "copy 300");
        assert_eq!(rig.until_closed(1), ["over_budget"]);
        assert!(peak_growth_since(before) < BUDGET + 2 * MIB);
        assert_eq!(client.rest().1, Err(ErrorKind::ConnectionReset));
    });
}

#[test]
fn what_is_counted_is_what_is_held_and_comes_back_without_traffic() {
    on_kernel(|rig| {
        LazyLock::force(&VALUE);
        let server = start(rig, 1, obedient());
        let (mut client, before) = (server.open().0, live_bytes());
        tell(rig, &mut client, "join 1000");
        tell(rig, &mut client, "copy 40");
        rig.assert_asleep();
        let (held, real) = (held_bytes(&server), growth_since(before));
        assert!(held.abs_diff(real) < real / 16, "{held} bytes are counted, and {real} are held");
        drop(client);
        until_all_is_back(rig, &server);
    });
}

#[test]
fn shared_bytes_count_once_and_files_not_at_all() {
    everywhere(|rig| {
        let file = std::fs::File::create_new(rig.folder().join("large")).unwrap();
        file.set_len(1 << 33).unwrap();
        let file = std::sync::Arc::new(file);
        let server = start(rig, 2, obedient().on_eof(|_, _| {}));
        let files =
            start(rig, 1, echo().on_open(move |_, cx| cx.send_file(file.clone(), 0..1 << 33)));
        let mut crowd = Vec::from_iter((0..6).map(|_| server.open().0));
        crowd.iter_mut().for_each(|client| tell(rig, client, "share 511"));
        let downloads = [files.open().0, files.open().0];
        rig.assert_asleep();
        assert_eq!((held_bytes(&server) / MIB, held_bytes(&files) / MIB, closes()), (1, 0, vec![]));
        crowd.into_iter().chain(downloads).for_each(Client::reset);
        until_all_is_back(rig, &server);
        until_all_is_back(rig, &files);
    });
}

#[test]
fn mail_counts_once_while_a_loop_is_blocked() {
    everywhere(|rig| {
        let server = start(rig, 1, obedient());
        let mut crowd = Vec::from_iter((0..100).map(|_| server.open()));
        server.holding(|| {
            for (_, id) in &crowd {
                server.handle().connection(*id).write(VALUE.clone()).unwrap();
            }
            assert_eq!(held_bytes(&server) / MIB, 1);
        });
        crowd.iter_mut().for_each(|(client, _)| client.expect_pattern(0..MIB));
        drop(crowd);
        until_all_is_back(rig, &server);
    });
}

#[test]
fn one_message_that_fits_with_its_reply_gets_through_a_crowd_of_smaller_holders() {
    const SIZE: usize = 25 * MIB;

    everywhere(|rig| {
        let script = Script::<Roomy>::new(|_, cx, message| {
            message.chunks(64 * KIB).for_each(|step| cx.write(step))
        });
        let server = start(rig, 2, script);
        let mut crowd = Vec::from_iter((0..20).map(|_| server.open().0));
        for client in &mut crowd {
            client.send((SIZE as u32).to_be_bytes());
            client.send(vec![0; 2 * MIB]);
        }
        rig.until("the crowd's input is held", || held_bytes(&server) >= 40 * MIB);
        rig.pass(ms(1100));
        let mut client = server.connect();
        client.send((SIZE as u32).to_be_bytes());
        client.send(vec![0; SIZE]);
        assert!(client.take(SIZE) == vec![0; SIZE]);
        assert!(closes().iter().all(|close| close.1 == "over_budget") && closes().len() >= 10);
    });
}

#[test]
fn nobody_else_is_closed_while_the_driver_still_has_a_victims_shared_bytes() {
    Cases { seeds: 0..20, ..Cases::kernel() }.run(|rig| {
        let server = Server::new().loops(1).memory_budget(4 * MIB);
        let server = rig.start(server.listen(rig.address(), obedient().factory()));
        let ((mut stuck, id), (mut healthy, _)) = (server.open(), server.open());
        tell(rig, &mut stuck, "share 40");
        rig.pass(ms(100));
        assert_eq!(healthy.ask("charge 3"), "done");
        rig.until("the shared bytes are back", || held_bytes(&server) < 4 * MIB);
        assert_eq!(healthy.ask("free"), "done");
        assert_eq!(closes(), [(id, "over_budget")]);
    });
}

/// Messages of any length.
struct Roomy(LengthPrefixed<U32Be>);

impl Default for Roomy {
    fn default() -> Self {
        Self(LengthPrefixed::with_limit(usize::MAX))
    }
}

impl Codec for Roomy {
    type Frame<'a> = &'a [u8];

    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<&'a [u8]>> {
        self.0.decode(input)
    }
}

#[test]
fn subscriptions_count_against_their_connection() {
    everywhere(|rig| {
        let server = Server::new().loops(1).memory_budget(3 * MIB);
        let server = rig.start(server.listen(rig.address(), obedient().factory()));
        let ((mut greedy, id), (mut modest, _)) = (server.open(), server.open());
        assert_eq!(modest.ask("charge 1"), "done");
        tell(rig, &mut greedy, "join 2000");
        rig.until_closed(1);
        assert_eq!(closes(), [(id, "over_budget")]);
        drop((greedy, modest));
        until_all_is_back(rig, &server);
    });
}

#[test]
fn subscriptions_that_wait_behind_an_owed_reply_count_for_what_they_take() {
    simulated(|rig| {
        let server = start(rig, 1, obedient());
        let mut client = server.connect();
        tell(rig, &mut client, "wait");
        let before = live_bytes();
        tell(rig, &mut client, "join 2000");
        rig.pass(ms(10));
        let (taken, held) = (growth_since(before), held_bytes(&server));
        assert!(held > taken / 10 * 9, "{taken} bytes count as {held}");
        client.reset();
        rig.pass(ms(10_000));
        assert_eq!(held_bytes(&server), 0);
    });
}

#[test]
fn a_request_that_waits_for_its_reply_does_not_pass_for_a_borrowed_buffer() {
    simulated(|rig| {
        let script = Script::<Roomy, Vec<Charge>>::new(|charges, cx, message| {
            match message {
                b"charge" => charges.extend(cx.charge(60 * KIB)),
                _ => keep_for_ever(cx.ticket()),
            }
            note("handled");
        });
        let server = Server::new().loops(1).memory_budget(256 * KIB);
        let server = rig.start(server.listen(rig.address(), script.factory()));
        let (mut large, id) = server.open();
        large.send((100 * KIB as u32).to_be_bytes());
        large.send(vec![0; 100 * KIB]);
        rig.until_noted("handled");
        let mut smaller = [(); 3].map(|()| server.open().0);
        for client in &mut smaller {
            client.send(b"\0\0\0\x06charge");
            rig.pass(ms(1));
        }
        assert_eq!(closes(), [(id, "over_budget")]);
    });
}

#[test]
fn upstreams_go_last() {
    everywhere(|rig| {
        let upstream = rig.serve(echo());
        let server = start(rig, 1, obedient());
        let target = Target::from(upstream.address().clone());
        let probe = obedient().on_open(|charges, cx| charges.extend(cx.charge(40 * MIB))).probe();
        let outbound = server.run(move |cx| cx.connect(target, probe));
        rig.until("both ends are open", || opens().len() == 2);
        let (mut client, id) = server.open();
        tell(rig, &mut client, "charge 30");
        rig.until_closed(1);
        assert_eq!(closes(), [(id, "over_budget")]);
        server.handle().connection(outbound).close();
    });
}

#[test]
fn what_a_connection_holds_moves_with_it() {
    everywhere(|rig| {
        let server = start(rig, 2, obedient().on_moved(|_, _| note("moved")));
        let ((mut mover, id), (mut other, _)) = (server.open(), server.open());
        tell(rig, &mut mover, "charge 40");
        mover.send("move 1\nmove 0\nmove 1\n");
        rig.until("it has moved", || count("moved") == 3);
        assert_eq!(held_bytes(&server) / MIB, 40);
        assert_eq!(other.ask("charge 30"), "done");
        rig.until_closed(1);
        assert_eq!(closes(), [(id, "over_budget")]);
        drop((mover, other));
        until_all_is_back(rig, &server);
    });
}

#[cfg(feature = "tls")]
#[test]
fn tls_state_counts_for_what_it_takes() {
    on_tcp(|rig| {
        let tls = Tls::new();
        let listener = Listener::new(rig.address()).tls(tls.identity());
        let server = rig.start(Server::new().loops(1).listen(listener, obedient().factory()));
        let open = || {
            let mut client = tls.secure(server.connect());
            assert_eq!(client.ask("ping"), "done");
            client
        };
        let _first = open();
        let crowd = Vec::from_iter((0..100).map(|_| open()));
        rig.assert_asleep();
        let (held, real) = (held_bytes(&server), live_bytes());
        // Only the server's ends close, so all that is freed was the server's.
        opens()[1..].iter().for_each(|&id| server.handle().connection(id).abort());
        rig.until_closed(100);
        rig.assert_asleep();
        let (held, real) = (held - held_bytes(&server), real - live_bytes());
        assert!(held.abs_diff(real) < real / 4, "{held} bytes were counted, and {real} were held");
        drop(crowd);
    });
}

#[test]
fn writing_to_a_crowd_from_one_callback_stays_within_the_budget() {
    simulated(|rig| {
        LazyLock::force(&VALUE);
        let server = Server::new().loops(1).memory_budget(4 * MIB);
        let server = rig.start(server.listen(rig.address(), echo().factory()));
        let _crowd = Vec::from_iter((0..200).map(|_| server.open().0));
        let growth = server.run(|cx| {
            let before = reset_peak();
            for id in opens() {
                let mut connection = cx.connection(id).unwrap();
                (0..200).for_each(|_| connection.write(&VALUE[..KIB]));
            }
            peak_growth_since(before)
        });
        assert!(growth < 5 * MIB, "it took {growth} bytes");
    });
}

#[test]
fn a_budget_that_holds_nothing_is_refused() {
    let error = Server::new().memory_budget(512).start().unwrap_err();
    assert_eq!(error.to_string(), "a memory budget of 512 bytes is too small: the least is 64 KiB");
}
