//! Answers the line `file` with this program, and any other with a large shared buffer. The kernel
//! reads both from where they lie. Try `echo file | nc -N 127.0.0.1 7000 | wc -c`.

use std::fs::File;
use std::sync::Arc;

use spheromak::codec::Lines;
use spheromak::{Bytes, Server, from_fn};

fn main() -> std::io::Result<()> {
    let file = Arc::new(File::open(std::env::current_exe()?)?);
    let (length, buffer) = (file.metadata()?.len(), Bytes::from(vec![b'.'; 4 << 20]));
    let answer = from_fn(Lines::default(), move |connection, line| match line {
        "file" => connection.send_file(file.clone(), 0..length),
        _ => connection.write_shared(&buffer),
    });
    Server::new().zero_copy(64 * 1024).listen("127.0.0.1:7000", answer).run()
}
