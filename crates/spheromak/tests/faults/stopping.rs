//! Stopping and draining.

use std::sync::mpsc;

use spheromak::codec::Raw;
use spheromak::{Address, CloseReason, Context, Handler, Limits, LoopContext, Result, Server};

use crate::rig::*;

#[test]
fn a_server_stopped_as_soon_as_it_has_started_returns_and_reports_every_close() {
    everywhere(|rig| {
        for round in 0..12 {
            let server = Server::new().loops(1 + round % 2);
            let server = rig.start(server.listen(rig.address(), echo().factory()));
            let _racing: Vec<_> = (0..round % 4).map(|_| server.connect()).collect();
            if round % 3 == 0 {
                server.handle().shutdown()
            } else {
                server.handle().stop()
            }
            server.join();
            assert_eq!(opens().len(), closes().len());
        }
    });
}

#[test]
fn stopping_twice_and_after_the_end_does_no_harm() {
    everywhere(|rig| {
        let server = rig.serve(echo());
        let mut client = server.open().0;
        server.handle().stop();
        server.handle().stop();
        server.join();
        server.handle().shutdown();
        server.handle().stop();
        assert_eq!(rig.until_closed(1), ["shutdown"]);
        client.expect_eof();
    });
}

#[test]
fn a_stop_from_a_callback_closes_the_connections_of_every_loop() {
    everywhere(|rig| {
        let script = lines(|cx, _| cx.stop_server()).on_close(|_, cx| cx.stop_server());
        let server = rig.start(Server::new().loops(2).listen(rig.address(), script.factory()));
        let mut clients: Vec<_> = (0..4).map(|_| server.open().0).collect();
        clients[0].send("stop\n");
        server.join();
        assert_eq!(rig.until_closed(4), ["shutdown"; 4]);
        clients.iter_mut().for_each(Client::expect_eof);
    });
}

/// Connects again whenever its connection ends or fails.
struct Stubborn(Address);

impl Handler for Stubborn {
    type Codec = Raw;

    fn on_message(&mut self, _: &mut Context<Self>, _: &mut [u8]) -> Result<()> {
        Ok(())
    }

    fn on_close(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        self.on_connect_failed(&mut cx.event_loop(), reason);
    }

    fn on_connect_failed(&mut self, cx: &mut LoopContext, _: &CloseReason) {
        cx.connect(&self.0, Self(self.0.clone()));
    }
}

#[test]
fn a_stop_returns_although_a_handler_keeps_reconnecting() {
    everywhere(|rig| {
        let (upstream, server) = (rig.serve(echo()), rig.start(Server::new().loops(1)));
        let address = upstream.address().clone();
        server.run(|cx| cx.connect(address.clone(), Stubborn(address)));
        rig.until("it has connected", || !opens().is_empty());
        server.handle().stop();
        server.join();
        rig.assert_asleep();
        assert!(opens().len() <= 2, "it connected {} times", opens().len());
    });
}

#[test]
fn a_drain_closes_the_idle_and_answers_what_has_begun() {
    everywhere(|rig| {
        let (sender, tickets) = mpsc::channel();
        let script = lines(move |cx, line| match line {
            "later" => sender.send(cx.ticket()).unwrap(),
            "large" => cx.write(pattern(0..16 * MIB)),
            _ => cx.send(line),
        });
        let limits = Limits { drain_timeout: ms(3_600_000), ..Limits::default() };
        let server = Server::new().loops(2).limits(limits).listen(rig.address(), script.factory());
        let server = rig.start(server);
        let [mut idle, mut mid_request, mut waiting, mut slow] = [(); 4].map(|()| server.open().0);
        mid_request.send("half a ");
        waiting.send("later\n");
        slow.send("large\n");
        rig.until("all is read", || server.received_bytes() == 19);

        server.handle().shutdown();
        idle.expect_eof();
        rig.until("connects are refused", || rig.try_connect(server.address()).is_err());
        mid_request.send("request\n");
        mid_request.expect_last("half a request\n");
        tickets.recv().unwrap().reply("at last");
        waiting.expect_last("at last\n");
        slow.expect_pattern(0..16 * MIB);
        slow.expect_eof();
        server.join();
        assert_eq!(rig.until_closed(4)[..4], ["shutdown"; 4]);
    });
}

#[test]
fn a_drain_cuts_off_a_client_that_does_not_read_at_the_deadline() {
    everywhere(|rig| {
        let limits = Limits { drain_timeout: ms(100), ..Limits::default() };
        let server = rig.serve_with(limits, echo().on_open(|_, cx| cx.write(pattern(0..16 * MIB))));
        let (mut client, start) = (server.open().0, rig.now());
        server.handle().shutdown();
        server.join();
        assert!(rig.now() - start >= ms(100));
        assert_eq!(rig.until_closed(1), ["shutdown"]);
        let (bytes, ending) = client.rest();
        assert!(bytes.len() < 16 * MIB && (ending.is_err() || !rig.is_tcp()));
    });
}
