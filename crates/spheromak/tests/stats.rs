//! The counters and the stall warning.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use spheromak::codec::Raw;
use spheromak::{CloseReason, ConnId, Context, Handler, Result, Server};

const PATIENCE: Duration = Duration::from_secs(30);

struct Echo(Sender<()>);

impl Handler for Echo {
    type Codec = Raw;

    fn on_message(&mut self, cx: &mut Context<Self>, bytes: &mut [u8]) -> Result<()> {
        cx.write(&bytes);
        cx.write(&bytes);
        Ok(())
    }

    fn on_close(&mut self, _: &mut Context<Self>, _: &CloseReason) {
        self.0.send(()).unwrap();
    }
}

#[test]
fn counters_follow_a_connection() {
    let (closed, closes) = mpsc::channel();
    let server =
        Server::new().loops(1).listen("127.0.0.1:0", move || Echo(closed.clone())).start().unwrap();
    let mut client = TcpStream::connect(server.address().ip().unwrap()).unwrap();
    client.write_all(b"hello").unwrap();
    client.read_exact(&mut [0; 10]).unwrap();
    assert_eq!(server.handle().stats().loops[0].connections, 1);
    client.shutdown(Shutdown::Write).unwrap();
    closes.recv_timeout(PATIENCE).unwrap();

    let stats = server.handle().stats();
    let only = &stats.loops[0];
    assert_eq!((only.connections, only.opened, only.queued_bytes), (0, 1, 0));
    assert_eq!((only.received_bytes, only.sent_bytes, only.writes), (5, 10, 1));
    let page = stats.to_prometheus();
    assert!(
        page.contains("\nspheromak_closed_total{loop=\"0\",reason=\"peer_closed\"} 1\n"),
        "{page}"
    );
    assert!(page.contains("\nspheromak_sent_bytes_total{loop=\"0\"} 10\n"), "{page}");
}

struct Log(Sender<String>);

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        _ = self.0.send(record.args().to_string());
    }

    fn flush(&self) {}
}

struct Blocker(Sender<ConnId>, Arc<Mutex<Receiver<()>>>);

impl Handler for Blocker {
    type Codec = Raw;

    fn on_message(&mut self, cx: &mut Context<Self>, _: &mut [u8]) -> Result<()> {
        self.0.send(cx.id())?;
        _ = self.1.lock().unwrap().recv_timeout(PATIENCE);
        Ok(())
    }
}

#[test]
fn a_stall_is_named_while_the_callback_still_blocks() {
    let (lines, logged) = mpsc::channel();
    log::set_logger(Box::leak(Box::new(Log(lines)))).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let ((ids, blocked), (release, released)) = (mpsc::channel(), mpsc::channel());
    let released = Arc::new(Mutex::new(released));
    let limit = Duration::from_secs(1);
    let server = Server::new().loops(1).stall_warning(Some(limit));
    let server = server
        .listen("127.0.0.1:0", move || Blocker(ids.clone(), released.clone()))
        .start()
        .unwrap();
    let mut client = TcpStream::connect(server.address().ip().unwrap()).unwrap();
    client.write_all(b"x").unwrap();

    let culprit = format!(
        "the handler stats::Blocker of connection {}",
        blocked.recv_timeout(PATIENCE).unwrap()
    );
    let line = std::iter::repeat_with(|| logged.recv_timeout(PATIENCE).unwrap())
        .find(|line| line.contains(&culprit));
    assert!(line.unwrap().starts_with("loop 0 has been blocked"));
    let stats = server.handle().stats();
    assert!(stats.stalls == 1 && stats.loops[0].lag >= limit, "{stats:?}");
    release.send(()).unwrap();
}
