//! WebSocket frames, to a server and to a client, with and without permessage-deflate.
#![no_main]

use spheromak::websocket::{Config, Message, WebSocket};
use spheromak_fuzz::{Case, split};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let case = Case::new(input);
    let (is_client, deflates) = (case.options & 1 != 0, case.options & 2 != 0);
    let config = Config::new().message_limit(case.limit().min(100_000)).deflate(deflates);
    let codec = if is_client { WebSocket::client } else { WebSocket::server };
    case.compare(|pieces| {
        let mut outcome = split::drive(codec(&config), pieces, |message| {
            (matches!(message, Message::Text(_)), message.as_bytes().to_vec())
        });
        if is_client {
            // Its frames have random masks, so only their size can be compared.
            outcome.sent.fill(0);
        }
        if let (true, split::Ending::Error(error)) = (deflates, &mut outcome.ending) {
            // Where a compressed message has several faults, the cuts decide which is seen first.
            error.clear();
            outcome.sent.clear();
        }
        outcome
    });
});
