//! Files, shared bytes, and word that output has left.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::sync::Arc;

use crate::memory::{growth_since, live_bytes};
use crate::rig::*;

const FILE_BYTES: usize = 16 * MIB;

fn patterned_file(rig: &Rig) -> Arc<File> {
    let path = rig.folder().join("file");
    fs::write(&path, pattern(0..FILE_BYTES)).unwrap();
    Arc::new(File::options().read(true).write(true).open(path).unwrap())
}

#[test]
fn copied_shared_and_file_output_leave_in_order_around_a_job() {
    everywhere(|rig| {
        let file = patterned_file(rig);
        let server = rig.serve(lines(move |cx, _| {
            cx.write(pattern(0..10));
            cx.send_file(file.clone(), 10..300_000);
            cx.write_shared(&pattern(300_000..400_000).into());
            let late = file.clone();
            cx.offload(|| (), |_, cx, ()| cx.send_file(late, 400_000..400_001));
            cx.send_file(file.clone(), 400_001..400_001);
            cx.send_file(file.clone(), 400_001..2_000_000);
            cx.write(pattern(2_000_000..2_000_010));
            cx.close();
        }));
        let mut client = server.connect();
        client.send("get\n");
        client.expect_pattern(0..2_000_010);
        client.expect_eof();
    });
}

#[test]
fn a_file_for_a_slow_reader_takes_no_memory_and_pauses_input() {
    everywhere(|rig| {
        let file = patterned_file(rig);
        let server = rig.serve(lines(move |cx, line| match line {
            "get" => cx.send_file(file.clone(), 0..FILE_BYTES as u64),
            _ => note(line),
        }));
        let (mut client, before) = (server.connect(), live_bytes());
        client.send("get\nnext\n");
        client.expect_pattern(0..1);
        rig.assert_asleep();
        assert!(growth_since(before) < 2 * MIB);
        assert_eq!(count("next"), 0);
        client.expect_pattern(1..FILE_BYTES);
        rig.until_noted("next");
    });
}

#[test]
fn a_file_that_shrinks_is_an_error_that_the_peer_can_tell() {
    everywhere(|rig| {
        let file = patterned_file(rig);
        let served = file.clone();
        let server = rig.serve(raw(|_, _| {}).on_eof(move |_, cx| {
            cx.send_file(served.clone(), 0..FILE_BYTES as u64);
            cx.close();
        }));
        let mut client = server.connect();
        client.half_close();
        client.expect_pattern(0..1);
        file.set_len(FILE_BYTES as u64 / 2).unwrap();
        let (bytes, ending) = client.rest();
        assert_pattern(&bytes, 1);
        assert!(ending == Err(ErrorKind::ConnectionReset) || !rig.is_tcp(), "{ending:?}");
        assert_eq!(rig.until_closed(1), ["io"]);
    });
}

fn marked() -> Script<spheromak::codec::Lines> {
    let script = lines(|cx, size| {
        cx.write(pattern(0..size.parse().unwrap()));
        let size = size.to_owned();
        cx.when_sent(move |_, _, result| note(format!("{size} {}", result.is_ok())));
    });
    script.on_close(|_, _| note("close"))
}

#[test]
fn when_sent_waits_until_the_kernel_has_the_output_before_it() {
    everywhere(|rig| {
        let server = rig.serve(marked());
        let mut client = server.connect();
        client.send("0\n10\n16000000\n");
        client.half_close();
        rig.until_noted("10 true");
        rig.assert_asleep();
        assert_eq!(notes(), ["0 true", "10 true"]);
        client.expect_pattern(0..10);
        client.expect_pattern(0..16_000_000);
        rig.until_closed(1);
        assert_eq!(notes(), ["0 true", "10 true", "16000000 true", "close"]);
    });
}

#[test]
fn when_sent_gets_an_error_before_the_close_if_the_peer_resets() {
    everywhere(|rig| {
        let server = rig.serve(marked());
        let mut client = server.connect();
        client.send("16000000\n");
        client.expect_pattern(0..1);
        client.reset();
        assert_eq!(rig.until_closed(1), ["io"]);
        assert_eq!(notes(), ["16000000 false", "close"]);
    });
}
