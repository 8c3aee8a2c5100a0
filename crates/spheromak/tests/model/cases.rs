//! Single cases that the random programs do not make.

use std::io::Read;
use std::time::Duration;

use spheromak::codec::Lines;
use spheromak::testing::simulate;
use spheromak::{Limits, Server, from_fn};

#[test]
fn setting_other_limits_keeps_the_idle_timeout_and_the_cap_on_connections() {
    simulate(|sim| {
        let echo = from_fn(Lines::default(), |connection, line| connection.send(line));
        let server = Server::new().max_connections(1).idle_timeout(Duration::from_secs(60));
        let server = server.limits(Limits { replies: 8, ..Limits::default() });
        let server = sim.start(server.listen("127.0.0.1:7000", echo)).unwrap();
        let mut first = server.connect();
        first.send("hi\n");
        first.expect("hi\n");

        let mut second = server.connect();
        second.set_timeout(Duration::from_secs(1));
        let refusal = second.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(refusal, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{refusal:?}");
        first.expect_eof();
    });
}
