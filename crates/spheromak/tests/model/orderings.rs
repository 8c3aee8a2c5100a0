//! Rare orderings, each brought about on purpose.

use spheromak::codec::Lines;
use spheromak::testing::{Simulated, Simulation, simulate};
use spheromak::{Context, Handler, Result, Server};

/// Runs a function for each line.
struct Script(fn(&mut Context<Script>));

impl Handler for Script {
    type Codec = Lines;

    fn on_message(&mut self, cx: &mut Context<Self>, _: &str) -> Result<()> {
        self.0(cx);
        Ok(())
    }
}

fn serve(sim: &Simulation, script: fn(&mut Context<Script>)) -> Simulated {
    sim.start(Server::new().loops(2).listen("127.0.0.1:0", move || Script(script))).unwrap()
}

#[test]
fn a_message_that_arrives_during_a_late_reply_stays_behind_earlier_ones() {
    simulate(|sim| {
        let server = serve(sim, |cx| {
            let publish_again = |_: &mut Script, cx: &mut Context<Script>, ()| {
                cx.publish("news", "second");
                cx.send("reply");
            };
            cx.subscribe("news");
            cx.offload(|| (), publish_again);
            cx.publish("news", "first");
        });
        let mut client = server.connect();
        client.send("go\n");
        client.expect("first\nsecond\nreply\n");
    });
}

#[test]
fn a_close_from_another_thread_does_not_cut_a_callbacks_reply_in_two() {
    simulate(|sim| {
        let server = serve(sim, |cx| {
            cx.send("head");
            cx.handle().close();
            // Subscribing takes in the loop's mail.
            cx.subscribe("news");
            cx.send("body");
        });
        let mut client = server.connect();
        client.send("go\n");
        client.expect("head\nbody\n");
        client.expect_eof();
    });
}

#[test]
fn a_connection_that_moves_to_an_empty_loop_during_a_drain_gets_its_reply() {
    simulate(|sim| {
        let server = serve(sim, |cx| {
            cx.offload(|| (), |_, cx, ()| cx.send("reply"));
            cx.shutdown_server();
            cx.move_to(1);
        });
        let mut client = server.connect();
        client.send("go\n");
        client.expect("reply\n");
        client.expect_eof();
        sim.run_until(|| server.is_finished());
    });
}

#[test]
fn a_stopping_loop_leaves_no_gap_between_its_publications_and_its_sends() {
    /// Calls itself for ever, so that one round falls into each stage of the stop.
    fn publish_and_send(cx: &mut Context<Script>) {
        let id = cx.id();
        cx.publish("news", "published");
        _ = cx.send_to(id, "sent");
        _ = cx.event_loop().call(id, |_, cx| publish_and_send(cx));
    }
    simulate(|sim| {
        let server = serve(sim, |cx| {
            cx.subscribe("news");
            publish_and_send(cx);
        });
        let mut client = server.connect();
        client.send("go\n");
        client.expect("published\nsent\n");
        server.stop();
        let rest = String::from_utf8(client.received()).unwrap();
        assert!("published\nsent\n".repeat(rest.len()).starts_with(&rest), "{rest}");
    });
}
