//! An echo server. Try `nc 127.0.0.1 7000`.

fn main() -> std::io::Result<()> {
    spheromak::serve("127.0.0.1:7000", |connection, bytes| {
        connection.send(bytes);
    })
}
