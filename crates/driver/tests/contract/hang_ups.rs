use std::io::{ErrorKind, Write};
use std::net::Shutdown;

use crate::rig::*;

#[test]
fn a_reset_is_reported_on_a_stream_that_is_not_read_and_its_input_is_kept() {
    for is_watched_first in [true, false] {
        on_each_backend(|mut rig| {
            let mut peer = rig.attach(0);
            peer.write_all(b"last").unwrap();
            if is_watched_first {
                rig.driver.watch_hang_up(0).unwrap();
                rig.sleep();
                assert!(rig.slot(0).hung_up.is_none());
            }
            reset(peer);
            rig.driver.watch_hang_up(0).unwrap();
            let error = rig.until(|rig| rig.slot(0).hung_up.take()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
            rig.sleep();
            assert!(rig.slot(0).input.is_empty());
            rig.driver.set_reading(0, true);
            rig.until(|rig| rig.slot(0).ended.take()).unwrap();
            assert_eq!(rig.slot(0).input, b"last");
        });
    }
}

#[test]
fn a_fin_behind_unread_input_is_reported_and_so_is_a_reset_after_it() {
    on_each_backend(|mut rig| {
        let mut peer = rig.attach(0);
        rig.driver.watch_hang_up(0).unwrap();
        peer.write_all(b"unread").unwrap();
        peer.shutdown(Shutdown::Write).unwrap();
        rig.until(|rig| rig.slot(0).hung_up.take()).unwrap();
        rig.sleep();
        reset(peer);
        rig.until(|rig| rig.slot(0).hung_up.take()?.err());
        rig.sleep();
    });
}

#[test]
fn each_of_many_resets_at_once_is_reported() {
    on_each_backend(|mut rig| {
        let peers = Vec::from_iter((0..40).map(|slot| rig.attach(slot)));
        (0..40).for_each(|slot| rig.driver.watch_hang_up(slot).unwrap());
        rig.sleep();
        peers.into_iter().for_each(reset);
        for slot in 0..40 {
            rig.until(|rig| rig.slot(slot).hung_up.take()).unwrap_err();
        }
        rig.sleep();
        (0..40).for_each(|slot| drop(rig.release(slot)));
    });
}

#[test]
fn a_watch_for_a_hang_up_ends_with_the_release() {
    on_each_backend(|mut rig| {
        let peer = rig.attach(0);
        rig.driver.watch_hang_up(0).unwrap();
        rig.sleep();
        let released = rig.release(0);
        let _next = rig.attach(0);
        reset(peer);
        rig.sleep();
        assert!(rig.slot(0).hung_up.is_none());
        assert!(released.socket().unwrap().take_error().unwrap().is_some());
    });
}
