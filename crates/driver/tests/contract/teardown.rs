use std::io::{Read, Write};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use spheromak_driver::{Event, Interest, Lent, SocketOptions, Trigger, Wait, Watch, socket};

use crate::rig::*;

#[test]
fn a_release_returns_the_batch_and_a_stream_that_still_works() {
    for batch in [in_memory, in_file] {
        on_each_backend(|mut rig| {
            let mut peer = rig.attach(0);
            rig.driver.set_reading(0, true);
            rig.send(0, batch(MUCH));
            rig.sleep();
            let stream = rig.release(0);
            let unsent = rig.slot(0).unsent.take().unwrap().unwrap();

            // Its slot goes to another, which sees none of its input.
            let _other = rig.attach(0);
            rig.driver.set_reading(0, true);
            rig.driver.attach(1, stream);
            rig.driver.set_reading(1, true);
            peer.write_all(b"moved").unwrap();
            rig.until(|rig| (rig.slot(1).input == b"moved").then_some(()));
            assert!(rig.slot(0).input.is_empty());
            drop(rig.release(1));
            assert!(read_all(peer) == pattern(MUCH - unsent));
        });
    }
}

#[test]
fn dropping_a_driver_with_requests_in_flight_closes_everything() {
    for is_submitted in [false, true] {
        on_each_backend(|mut rig| {
            let options = SocketOptions::new();
            let (listener, address) = socket::listen(&loopback(), &options, 16).unwrap();
            rig.driver.listen(1, listener).unwrap();
            let mut client = patient(TcpStream::connect(address.ip().unwrap()).unwrap());
            let (watched, watched_peer) = pair();
            let (source, interest) = (Rc::new(watched), Interest::READ);
            rig.driver.watch(2, Watch { source, interest, trigger: Trigger::Level }).unwrap();
            let mut peers = vec![watched_peer];
            for (slot, batch) in (0..).zip([in_memory(100), in_memory(MUCH), in_file(MUCH)]) {
                peers.push(rig.attach(slot));
                rig.driver.set_reading(slot, true);
                rig.send(slot, batch);
            }
            if is_submitted {
                rig.driver.wait(Wait::Now).unwrap();
            }
            drop(rig);

            for bytes in peers.into_iter().map(read_all) {
                assert!(bytes == pattern(bytes.len()));
            }
            let end = client.read(&mut [0]).map_err(|error| error.kind());
            assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
            socket::listen(&address, &options, 1).unwrap();
        });
    }
}

fn borrow_input(rig: &mut Rig, input: &[u8]) -> (Lent, TcpStream) {
    let mut peer = rig.attach(0);
    rig.driver.set_reading(0, true);
    peer.write_all(input).unwrap();
    loop {
        rig.driver.wait(Wait::Forever).unwrap();
        if let Some(Event::Received(_, input)) = rig.driver.next_event() {
            return (input, peer);
        }
    }
}

#[test]
fn a_buffer_outlives_its_driver_and_another_may_take_it() {
    on_each_backend(|mut rig| {
        let backend: spheromak_driver::Backend = rig.driver.name().parse().unwrap();
        let (foreign, _) = borrow_input(&mut rig, b"first");
        rig.driver = backend.open().unwrap();
        let (own, mut peer) = borrow_input(&mut rig, b"second");
        assert_eq!((&*foreign, &*own), (&b"first"[..], &b"second"[..]));
        for input in [foreign, own, Lent::from(vec![0])] {
            rig.driver.recycle(input);
        }
        let writer = std::thread::spawn(move || peer.write_all(&pattern(MUCH)).unwrap());
        rig.until(|rig| rig.slot(0).ended.take()).unwrap();
        writer.join().unwrap();
        assert!(rig.slot(0).input == pattern(MUCH));
    });
}

#[test]
fn misusing_a_slot_harms_no_stream() {
    on_each_backend(|mut rig| {
        let mut peer = rig.attach(0);
        rig.driver.set_reading(0, true);
        let _gone = rig.attach(1);
        drop(rig.release(1));
        let mut panics =
            |misuse: fn(&mut Rig)| catch_unwind(AssertUnwindSafe(|| misuse(&mut rig))).is_err();
        assert!(panics(|rig| _ = rig.attach(0)));
        assert!(panics(|rig| _ = rig.driver.send(1, in_memory(1))));
        panics(|rig| rig.driver.release(1));
        peer.write_all(b"alive").unwrap();
        rig.until(|rig| (rig.slot(0).input == b"alive").then_some(()));
        assert!(rig.slot(1).released.is_none());
    });
}
