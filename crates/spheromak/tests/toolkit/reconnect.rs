use std::sync::mpsc;
use std::time::{Duration, Instant};

use spheromak::testing::Simulation;
use spheromak::{Address, Backoff, Reconnecting, Server};

use crate::bare;
use crate::rig::{self, Served, count, ms, note};

const QUICK: Backoff = Backoff { first: ms(1), longest: ms(8) };

/// A client that says hello and notes what it hears.
fn greet(client: &Served, address: &Address, backoff: Backoff) -> Reconnecting {
    let (address, script) =
        (address.clone(), rig::lines(|_, line| note(line)).on_open(|_, cx| cx.send("hello")));
    client.run(move |cx| cx.reconnect(address, backoff, script.factory()))
}

/// Also reports the time of each attempt.
fn time_attempts(
    client: &Served,
    address: &Address,
    backoff: Backoff,
) -> (Reconnecting, mpsc::Receiver<Instant>) {
    let (address, (sender, receiver)) = (address.clone(), mpsc::channel());
    let factory = move || {
        _ = sender.send(Instant::now());
        rig::echo().probe()
    };
    (client.run(move |cx| cx.reconnect(address, backoff, factory)), receiver)
}

#[test]
fn a_client_waits_for_its_server_and_returns_after_a_restart() {
    rig::on_tcp(|rig| {
        let address = Address::Unix(rig.folder().join("socket"));
        let handle = greet(&bare(rig), &address, QUICK);
        for life in 1..=2 {
            let failed_before = count("connect failed: io");
            rig.until("attempts have failed", || count("connect failed: io") >= failed_before + 3);
            let server = Server::new()
                .loops(1)
                .backend(rig.backend())
                .listen(&address, rig::echo().factory());
            let _running = server.start().unwrap();
            rig.until("the greeting is back", || count("hello") == life);
        }
        handle.stop();
    });
}

#[test]
fn stop_delivers_what_is_queued_and_ends_the_attempts() {
    rig::on_kernel(|rig| {
        let server = rig.serve(rig::lines(|_, line| note(line)));
        let handle = greet(&server, server.address(), QUICK);
        rig.until_noted("hello");
        handle.connection().unwrap().send("goodbye").unwrap();
        handle.stop();
        rig.until_closed(2);
        rig.pass(4 * QUICK.longest);
        assert_eq!((count("goodbye"), rig::opens().len()), (1, 2));
        assert!(handle.connection().is_none());
    });
}

#[test]
fn pauses_grow_while_attempts_fail_and_a_stop_during_one_holds() {
    rig::on_tcp(|rig| {
        let backoff = Backoff { first: ms(4), longest: ms(64) };
        let (handle, attempts) =
            time_attempts(&bare(rig), &Address::Unix(rig.folder().join("nobody")), backoff);
        let times: Vec<_> = attempts.iter().take(7).collect();
        for (pair, least) in times.windows(2).zip([2, 4, 8, 16, 32, 32]) {
            assert!(pair[1] - pair[0] >= ms(least), "{times:?}");
        }
        handle.stop();
        // The channel ends when the factory is dropped.
        rig.until("the client is gone", || {
            attempts.try_recv() == Err(mpsc::TryRecvError::Disconnected)
        });
    });
}

#[test]
fn a_draining_loop_without_clients_does_not_connect_again() {
    rig::on_kernel(|rig| {
        let greeter = rig::lines(|_, _| {}).on_open(|_, cx| cx.write("half a "));
        let (greeter, server, client) =
            (rig.serve(greeter), rig.serve(rig::lines(|_, _| {})), bare(rig));
        let (_handle, attempts) = time_attempts(&client, server.address(), QUICK);
        // A begun message keeps the drain going.
        let address = greeter.address().clone();
        let lingering = client.run(|cx| cx.connect(address, rig::lines(|_, _| {}).probe()));
        rig.until("all are open", || rig::opens().len() == 4 && client.received_bytes() == 7);
        client.handle().shutdown();
        assert!(attempts.recv().is_ok());
        assert_eq!(
            attempts.recv_timeout(Duration::from_secs(40)),
            Err(mpsc::RecvTimeoutError::Disconnected)
        );
        assert!(rig::closes().iter().all(|close| close.0 != lingering));
        client.handle().connection(lingering).close();
        client.join();
    });
}

/// The pauses of a client whose server drops it at once four times, and then after a minute.
fn simulated_pauses(seed: u64) -> Vec<Duration> {
    let sim = Simulation::new(seed);
    let listener = sim.listen("127.0.0.1:7000").unwrap();
    let backoff = Backoff { first: ms(10_000), longest: ms(40_000) };
    let client = sim.start(Server::new().loops(1)).unwrap();
    let silent = spheromak::from_fn(spheromak::codec::Raw, |_, _| {});
    client.on_loop(0, move |cx| cx.reconnect("127.0.0.1:7000", backoff, silent));
    let mut peer = Some(listener.accept().unwrap());
    let drop_after = |lasting| {
        sim.advance(ms(lasting));
        peer = None;
        let dropped_at = sim.now();
        sim.run_until(|| {
            peer = listener.try_accept();
            peer.is_some()
        });
        sim.now() - dropped_at
    };
    [0, 0, 0, 0, 60_000].map(drop_after).into()
}

#[test]
fn pauses_are_jittered_by_the_seed_capped_and_reset_by_a_connection_that_lasts() {
    let pauses = simulated_pauses(1);
    for (pause, ceiling) in pauses.iter().zip([10, 20, 40, 40, 10]) {
        assert!((ceiling / 2..=ceiling).contains(&pause.as_secs()), "{pauses:?}");
    }
    assert_eq!(pauses, simulated_pauses(1));
    let seconds = |pauses: Vec<Duration>| pauses.iter().map(Duration::as_secs).collect::<Vec<_>>();
    assert_ne!(seconds(pauses), seconds(simulated_pauses(2)));
}
