//! One server with three kinds of socket: echo on TCP and UDP port 7000, and a control socket.
//! Try `nc 127.0.0.1 7000`, `nc -u 127.0.0.1 7000`, and the line `quit` in `nc -U control.sock`.
//! Under systemd's socket activation it takes its TCP listener from there.

use std::time::Duration;

use spheromak::codec::{Lines, Raw};
use spheromak::{
    Datagram, DatagramHandler, Listener, LoopContext, Result, Server, SocketOptions, from_fn,
};

struct UdpEcho;

impl DatagramHandler for UdpEcho {
    fn on_datagram(&mut self, cx: &mut LoopContext, datagram: Datagram) -> Result<()> {
        Ok(cx.send_datagram(datagram.socket, datagram.from, datagram.bytes)?)
    }
}

fn main() -> std::io::Result<()> {
    let tcp = match spheromak::systemd_sockets()?.pop() {
        Some((_name, socket)) => Listener::adopt(socket),
        None => Listener::new("127.0.0.1:7000"),
    };
    let tcp = tcp.options(SocketOptions::new().keepalive(Duration::from_secs(60)));
    let control = from_fn(Lines::default(), |connection, line| match line {
        "quit" => connection.shutdown_server(),
        _ => connection.send("the only command is quit"),
    });
    Server::new()
        .listen(tcp, from_fn(Raw, |connection, bytes| connection.send(bytes)))
        .listen("unix:control.sock", control)
        .udp("127.0.0.1:7000", || UdpEcho)
        .run()
}
