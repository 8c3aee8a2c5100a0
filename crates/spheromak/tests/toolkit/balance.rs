use std::net::TcpListener;

use spheromak::{Balance, Listener, Server};

use crate::rig::{self, Client, Rig, Served, ms};

/// Answers with its loop's index. After `work`, the connection keeps that loop busy.
fn serve(rig: &Rig, loops: usize, balance: Balance) -> Served<'_> {
    let script = rig::lines(|cx, line| {
        if line == "work" {
            // Blocking counts as work, and takes no core from other tests.
            cx.every(ms(1), |_, _| {
                std::thread::sleep(ms(5));
                rig::note("worked");
            });
        }
        let index = cx.loop_index();
        cx.send(index.to_string());
    });
    rig.start(Server::new().loops(loops).balance(balance).listen(rig.address(), script.factory()))
}

fn loop_of(client: &mut Client) -> usize {
    client.ask("where?").parse().unwrap()
}

/// Connects `count` clients at once, and returns how many each of three loops got.
fn burst(server: &Served, count: usize) -> [usize; 3] {
    let mut clients: Vec<_> = (0..count).map(|_| server.connect()).collect();
    let mut placed = [0; 3];
    clients.iter_mut().for_each(|client| placed[loop_of(client)] += 1);
    placed
}

#[test]
fn least_connections_avoids_a_crowded_loop_where_round_robin_does_not() {
    rig::on_kernel(|rig| {
        let [plain, fewest] =
            [Balance::RoundRobin, Balance::LeastConnections].map(|way| serve(rig, 3, way));
        let newcomers = |server: Served| {
            let closed_before = rig::closes().len();
            let mut clients: Vec<_> = (0..18).map(|_| server.connect()).collect();
            let loops: Vec<_> = clients.iter_mut().map(loop_of).collect();
            let mut loops = loops.into_iter();
            clients.retain(|_| loops.next() == Some(0));
            rig.until_closed(closed_before + 12);
            let placed = burst(&server, 12);
            drop(clients);
            rig.until_closed(closed_before + 30);
            placed
        };
        assert_eq!(newcomers(plain), [4, 4, 4]);
        assert_eq!(newcomers(fewest), [0, 6, 6]);
    });
}

#[test]
fn least_busy_avoids_a_working_loop_where_round_robin_does_not_and_spreads_a_burst() {
    rig::on_tcp(|rig| {
        let [plain, idlest] =
            [Balance::RoundRobin, Balance::LeastBusy].map(|way| serve(rig, 3, way));
        let newcomers = |server: Served| {
            let worked_before = rig::count("worked");
            let mut heavy = server.connect();
            assert_eq!(heavy.ask("work"), "0");
            rig.until("the work shows", || rig::count("worked") > worked_before + 80);
            burst(&server, 12)
        };
        let [busy, one, other] = newcomers(idlest);
        assert!(busy <= 2 && one >= 3 && other >= 3, "{:?}", [busy, one, other]);
        assert_eq!(newcomers(plain), [4, 4, 4]);
    });
}

#[test]
fn hash_keeps_one_hosts_clients_together_and_deals_unix_clients_in_turn() {
    rig::on_kernel(|rig| {
        let mut placed = burst(&serve(rig, 3, Balance::Hash), 9);
        placed.sort_unstable();
        assert_eq!(placed, if rig.is_tcp() { [0, 0, 9] } else { [3, 3, 3] });
    });
}

#[test]
fn a_function_of_ones_own_places_clients_and_its_panic_costs_one() {
    rig::on_kernel(|rig| {
        let is_tcp = rig.is_tcp();
        let balance = Balance::custom(move |arrival| {
            assert_eq!(arrival.peer_addr().is_some(), is_tcp);
            let total: usize = arrival.connections().sum();
            if total == 2 && rig::count("panicked") == 0 {
                rig::note("panicked");
                panic!("on purpose");
            }
            arrival.connections().len() + 2
        });
        let server = serve(rig, 3, balance);
        let mut clients = [(); 4].map(|()| server.connect());
        clients[2].expect_eof();
        assert_eq!([0, 1, 3].map(|index| loop_of(&mut clients[index])), [2; 3]);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn under_reuseport_every_loop_accepts() {
    rig::on_tcp(|rig| {
        let (server, mut has_served) = (serve(rig, 3, Balance::ReusePort), [false; 3]);
        rig.keeps_sockets(2);
        rig.until("all loops have served", || {
            has_served[loop_of(&mut server.connect())] = true;
            has_served == [true; 3]
        });
    });
}

#[test]
fn reuseport_refuses_what_it_cannot_bind_again() {
    let folder = tempfile::tempdir().unwrap();
    let unix = Listener::new(spheromak::Address::Unix(folder.path().join("socket")));
    for listener in [unix, Listener::adopt(TcpListener::bind("127.0.0.1:0").unwrap())] {
        let server =
            Server::new().balance(Balance::ReusePort).listen(listener, rig::echo().factory());
        assert!(
            server.start().err().unwrap().to_string().starts_with("reuseport needs an IP address")
        );
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn pinned_loops_have_a_core_each_and_workers_have_all() {
    use std::sync::mpsc;

    rig::on_tcp(|rig| {
        let cores = || rustix::thread::sched_getaffinity(None).unwrap();
        let server = rig.start(Server::new().loops(2).pin_loops(true));
        let (sender, receiver) = mpsc::channel();
        for (handle, sender) in server.loops.iter().zip([sender.clone(), sender]) {
            let report = move |_: &mut spheromak::LoopContext, worker| {
                sender.send((cores(), worker)).unwrap()
            };
            handle.post(move |cx| cx.offload(cores, report).unwrap()).unwrap();
        }
        let [(one, worker), (other, other_worker)] = [(); 2].map(|()| receiver.recv().unwrap());
        assert_eq!((one.count(), other.count()), (1, 1));
        assert_eq!(one != other, cores().count() > 1);
        assert_eq!([worker, other_worker], [cores(); 2]);
    });
}

#[test]
fn a_key_belongs_to_one_loop_whichever_type_holds_it() {
    crate::rig::simulated(|rig| {
        let server = rig.start(spheromak::Server::new().loops(7));
        let homes = server.run(|cx| {
            let mut homes = std::collections::BTreeSet::new();
            for number in 0..300_u16 {
                let (text, digits) = ("k".repeat(number.into()), format!("{number:03}"));
                let (bytes, home) = (text.as_bytes(), cx.loop_for(text.as_str()));
                let shared = spheromak::Bytes::copy_from_slice(bytes);
                assert_eq!([cx.loop_for(&text), cx.loop_for(bytes)], [home; 2]);
                assert_eq!([cx.loop_for(bytes.to_vec()), cx.loop_for(shared)], [home; 2]);
                let array: [u8; 3] = digits.as_bytes().try_into().unwrap();
                assert_eq!(cx.loop_for(array), cx.loop_for(&digits));
                assert_eq!(cx.loop_for(number), cx.loop_for(i64::from(number)));
                assert_eq!(
                    cx.loop_for((usize::from(number), &text, 255_u8, &text)),
                    cx.loop_for((number, bytes, 255_u32, bytes))
                );
                homes.extend([("text", home), ("number", cx.loop_for(number))]);
            }
            homes
        });
        assert_eq!(homes.len(), 2 * 7, "each kind of key is spread over all loops");
    });
}
