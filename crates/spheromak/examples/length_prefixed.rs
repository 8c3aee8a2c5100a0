//! Reverses each message. Messages carry a 32-bit big-endian length, and may have 1 KiB.
//!
//! Try: `printf '\0\0\0\5hello' | nc -N 127.0.0.1 7000 | od -c`

use spheromak::codec::{LengthPrefixed, U32Be};
use spheromak::{Server, from_fn};

fn main() -> std::io::Result<()> {
    let reverse = from_fn(LengthPrefixed::<U32Be>::with_limit(1024), |connection, message| {
        connection.send(Vec::from_iter(message.iter().rev().copied()));
    });
    Server::new().listen("127.0.0.1:7000", reverse).run()
}
