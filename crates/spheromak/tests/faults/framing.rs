//! Input that arrives in pieces, and handlers that hand it on.

use spheromak::codec::{LengthPrefixed, Lines, Raw, U32Be};

use crate::memory;
use crate::rig::*;

/// Sends `bytes`, and waits until the loop has read them.
fn deliver(rig: &Rig, server: &Served, client: &mut Client, bytes: &[u8]) {
    let expected = server.received_bytes() + bytes.len();
    client.send(bytes);
    rig.until("the loop has read a piece", || server.received_bytes() == expected);
}

fn bracket() -> Script<Lines> {
    lines(|cx, line| cx.send(format!("[{line}]")))
}

#[test]
fn lines_split_at_every_offset_read_the_same() {
    everywhere(|rig| {
        let (server, input) = (rig.serve(bracket()), "one\r\n\nzwölf\nlast\n".as_bytes());
        let mut client = server.connect();
        for offset in 1..input.len() {
            deliver(rig, &server, &mut client, &input[..offset]);
            client.send(&input[offset..]);
            client.expect("[one]\n[]\n[zwölf]\n[last]\n");
        }
        client.send("no ending");
        client.half_close();
        client.expect_last("[no ending]\n");
    });
}

#[test]
fn a_line_at_the_limit_passes_and_a_longer_one_closes_wherever_it_is_split() {
    const LIMIT: usize = 64 * KIB;

    everywhere(|rig| {
        let server = rig.serve(lines(|cx, line| cx.send(line.len().to_string())));
        let line = |length| "x".repeat(length) + "\r\n";
        for offset in [1, LIMIT / 2, LIMIT - 1, LIMIT, LIMIT + 1] {
            let mut client = server.connect();
            for input in [line(LIMIT), line(LIMIT + 1)] {
                deliver(rig, &server, &mut client, &input.as_bytes()[..offset]);
                deliver(rig, &server, &mut client, &input.as_bytes()[offset..]);
            }
            client.expect_last("65536\n");
        }
        assert_eq!(rig.until_closed(5), ["error"; 5]);
    });
}

#[test]
fn a_message_in_hundreds_of_pieces_is_not_copied_for_each() {
    on_kernel(|rig| {
        let server = rig.serve(Script::<LengthPrefixed<U32Be>>::new(|_, cx, body| cx.write(body)));
        let mut client = server.open().0;
        let before = server.run(|_| memory::allocations());
        deliver(rig, &server, &mut client, &(MIB as u32).to_be_bytes());
        for start in (0..MIB).step_by(4 * KIB) {
            deliver(rig, &server, &mut client, &pattern(start..start + 4 * KIB));
        }
        client.expect_pattern(0..MIB);
        let allocations = server.run(|_| memory::allocations()) - before;
        assert!(allocations < 50, "256 pieces cost {allocations} allocations");
    });
}

#[test]
fn eof_inside_a_message_is_an_error_after_the_earlier_replies() {
    everywhere(|rig| {
        let server = rig.serve(Script::<LengthPrefixed<U32Be>>::new(|_, cx, body| cx.write(body)));
        let mut client = server.connect();
        client.send(b"\0\0\0\x05whole\0\0\0\x05ha");
        client.half_close();
        client.expect_last("whole");
        assert_eq!(rig.until_closed(1), ["error"]);
    });
}

/// Not a probe, because a connection that switches opens twice and closes once.
struct Greeter;

impl spheromak::Handler for Greeter {
    type Codec = Lines;

    fn on_message(
        &mut self,
        cx: &mut spheromak::Context<Self>,
        line: &str,
    ) -> spheromak::Result<()> {
        if line == "switch" {
            cx.switch(|_| Script::<Raw>::new(|_, cx, bytes| cx.write(bytes)).probe());
        } else {
            cx.offload(|| "slow", |_, cx, reply| cx.send(reply));
        }
        Ok(())
    }

    fn on_close(&mut self, _: &mut spheromak::Context<Self>, _: &spheromak::CloseReason) {
        note("the old handler closed");
    }
}

#[test]
fn the_next_handler_gets_the_bytes_behind_a_switch_after_the_owed_replies() {
    everywhere(|rig| {
        let server = rig.start(spheromak::Server::new().loops(1).listen(rig.address(), || Greeter));
        let input = [b"job\nswitch\n".as_slice(), &pattern(0..1000)].concat();
        for offset in 0..14 {
            let mut client = server.connect();
            deliver(rig, &server, &mut client, &input[..offset]);
            client.send(&input[offset..]);
            client.half_close();
            client.expect("slow\n");
            client.expect_pattern(0..1000);
            client.expect_eof();
        }
        assert_eq!(rig.until_closed(14), ["peer_closed"; 14]);
        assert_eq!(notes(), [""; 0]);
    });
}
