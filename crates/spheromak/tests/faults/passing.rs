//! Messages from elsewhere pass owed replies, whole and rightly framed.

use std::sync::mpsc::{self, Receiver};

use spheromak::codec::{Codec, Decoded, Lines, Message};
use spheromak::{CloseReason, ConnId, Context, Handler, Lag, Limits, Result, SendError, Ticket};

use crate::rig::*;

fn bracketed(message: Message<'_>, out: &mut Vec<u8>) -> Result<()> {
    out.extend([b"[", message.payload, b"]\n"].concat());
    Ok(())
}

#[derive(Default)]
struct Bracketed;

impl Codec for Bracketed {
    type Frame<'a> = ();

    fn decode<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Decoded<()>> {
        Ok(Decoded::Skip(input.len()))
    }

    fn encode(message: Message<'_>, out: &mut Vec<u8>) -> Result<()> {
        bracketed(message, out)
    }
}

/// Takes over from a probe, and frames messages in brackets.
struct Successor;

impl Handler for Successor {
    type Codec = Bracketed;

    fn on_message(&mut self, _: &mut Context<Self>, (): ()) -> Result<()> {
        Ok(())
    }

    fn on_close(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        note_close(cx.id(), reason);
    }
}

/// One client, whose handler does what each word of a line says. It is subscribed to `ticks`.
struct Scene<'a> {
    rig: &'a Rig,
    server: Served<'a>,
    client: Client<'a>,
    id: ConnId,
    tickets: Receiver<Ticket<Probe<Lines>>>,
}

impl<'a> Scene<'a> {
    fn new(rig: &'a Rig) -> Self {
        Self::with(rig, Limits::default())
    }

    fn with(rig: &'a Rig, limits: Limits) -> Self {
        let (sender, tickets) = mpsc::channel();
        let script = lines(move |cx, line| {
            for word in line.split(' ') {
                match word.split_once(':').unwrap_or((word, "")) {
                    ("?", _) => sender.send(cx.ticket()).unwrap(),
                    ("write", text) => cx.write(text.replace('$', "\n")),
                    ("fill", _) => cx.send("x".repeat(300 * KIB)),
                    ("begin", _) => cx.begin_message(),
                    ("end", _) => cx.end_message(),
                    ("ping", _) => cx.send_control(0, "ping"),
                    ("join", topic) => _ = cx.subscribe(topic),
                    ("leave", topic) => _ = cx.unsubscribe(topic),
                    ("publish", text) => cx.publish("ticks", text),
                    ("brackets", _) => cx.set_encoder(bracketed),
                    ("switch", _) => cx.switch(|_| Successor),
                    _ => cx.send(word),
                }
            }
            note(line);
        });
        let newest = Lag::DropOldest { keep_bytes: 0 };
        let script = script.on_open(move |_, cx| _ = cx.subscribe_with("ticks", newest));
        let server = rig.serve_with(limits, script);
        let (client, id) = server.open();
        Self { rig, server, client, id, tickets }
    }

    /// Has the handler act, and waits until it has.
    fn act(&mut self, line: &str) {
        let before = count(line);
        self.client.send(format!("{line}\n"));
        self.rig.until("the handler has acted", || count(line) > before);
    }

    fn ticket(&self) -> Ticket<Probe<Lines>> {
        self.tickets.try_recv().unwrap()
    }

    fn send(&self, text: &'static str) {
        self.server.handle().connection(self.id).send(text).unwrap();
    }

    /// Publishes, and waits until the loop has delivered it.
    fn publish(&self, topic: &str, text: &str) {
        self.server.handle().publish(topic, text).unwrap();
        self.server.run(|_| ());
    }

    fn expect_nothing(&mut self) {
        self.server.run(|_| ());
        self.rig.assert_asleep();
        assert_eq!(String::from_utf8_lossy(&self.client.available()), "");
    }
}

#[test]
fn messages_calls_and_control_frames_pass_an_owed_reply_and_own_writes_do_not() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("working ? own ping");
        scene.client.expect("working\nping\n");
        let id = scene.id;
        scene.server.run(move |cx| {
            cx.publish("ticks", "1").unwrap();
            cx.call(id, |_: &mut Probe<Lines>, cx| cx.send("2")).unwrap();
            cx.send_to(id, "3").unwrap();
        });
        scene.send("4");
        scene.client.expect("1\n2\n3\n4\n");
        scene.ticket().reply("reply");
        scene.client.expect("reply\nown\n");
    });
}

#[test]
fn no_tick_is_dropped_or_late_because_much_output_waits_behind_a_reply() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("? fill");
        for tick in ["1", "2", "3"] {
            scene.publish("ticks", tick);
            assert_eq!(scene.client.line(), tick);
        }
        scene.ticket().skip();
        assert_eq!(scene.client.line().len(), 300 * KIB);
    });
}

#[test]
fn a_message_does_not_pass_the_reply_that_its_sender_gave_before() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("? ? ?");
        scene.server.holding(|| {
            scene.ticket().reply("1");
            scene.send("2");
            scene.ticket().reply("3");
        });
        let (id, ticket) = (scene.id, scene.ticket());
        scene.server.run(move |cx| {
            ticket.reply("4");
            cx.send_to(id, "5").unwrap();
        });
        scene.client.expect("1\n2\n3\n4\n5\n");
    });
}

#[test]
fn nothing_lands_between_a_header_and_the_body_that_is_owed() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("write:head, ? ping");
        scene.client.expect("head,");
        scene.send("1");
        scene.server.handle().call(scene.id, |_: &mut Probe<Lines>, cx| cx.send("2")).unwrap();
        scene.publish("ticks", "3");
        scene.expect_nothing();
        scene.ticket().complete(|_, cx| {
            cx.write("body,");
            cx.offload(|| (), |_, cx, ()| cx.send("tail"));
        });
        scene.client.expect("body,tail\nping\n1\n2\n3\n");
    });
}

#[test]
fn two_tickets_of_one_request_can_make_one_message() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("? ? ?");
        scene.ticket().complete(|_, cx| cx.write("head,"));
        scene.send("message");
        scene.client.expect("head,");
        scene.expect_nothing();
        scene.ticket().reply("body");
        scene.client.expect("body\nmessage\n");
        scene.ticket().skip();
    });
}

#[test]
fn bytes_that_are_whole_do_not_hold_messages_back() {
    for requests in [&["write:whole$", "?"][..], &["write:whole$ end ?"]] {
        simulated(|rig| {
            let mut scene = Scene::new(rig);
            scene.client.send(requests.join("\n") + "\n");
            scene.client.expect("whole\n");
            scene.send("message");
            scene.client.expect("message\n");
            scene.ticket().skip();
        });
    }
}

#[test]
fn a_message_that_will_never_end_is_followed_by_nothing() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("write:head, ?");
        scene.send("message");
        drop(scene.ticket());
        scene.client.expect_last("head,");
    });
}

#[test]
fn a_streamed_message_stays_whole_and_a_call_can_end_it() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("begin write:one,");
        scene.publish("ticks", "message");
        scene.act("ping write:two,");
        let end = |_: &mut Probe<Lines>, cx: &mut Cx<Lines>| {
            cx.send("three");
            cx.end_message();
        };
        scene.server.handle().call(scene.id, end).unwrap();
        scene.client.expect("one,two,three\nmessage\nping\n");
    });
}

#[test]
fn a_connections_own_publication_does_not_split_its_message() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("write:head, publish:news write:body$");
        scene.client.expect("head,body\nnews\n");
    });
}

#[test]
fn what_waits_for_the_end_of_a_message_is_counted_and_bounded() {
    everywhere(|rig| {
        let limits = Limits { high_water_bytes: 1000, backlog_bytes: 10_000, ..Limits::default() };
        let mut scene = Scene::with(rig, limits);
        scene.act("begin");
        (0..500).for_each(|tick| scene.publish("ticks", &tick.to_string()));
        let id = scene.id;
        let (accepted, queued_bytes, is_full) = scene.server.run(move |cx| {
            let accepted = (0..1000).take_while(|_| cx.send_to(id, [b'x'; 100]).is_ok()).count();
            assert_eq!(cx.send_to(id, "more"), Err(SendError::Full));
            let connection = cx.connection(id).unwrap();
            (accepted, connection.queued_bytes(), connection.is_full())
        });
        assert!((accepted * 100..12_000).contains(&queued_bytes), "{queued_bytes} bytes wait");
        assert!(accepted > 50 && !is_full, "the handler must be able to end its message");

        scene.act("end");
        let lines = Vec::from_iter((0..).map(|_| scene.client.line()).take_while(|it| it != "499"));
        assert_eq!(lines.iter().filter(|line| line.len() == 100).count(), accepted);
        assert!(lines.len() < accepted + 50, "stale ticks were kept");
        rig.until("there is room", || scene.server.run(move |cx| cx.send_to(id, "more").is_ok()));
        scene.client.expect("more\n");
    });
}

#[test]
fn a_subscription_behind_an_owed_reply_starts_in_its_place() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("? join:news joined");
        scene.act("? last");
        scene.publish("news", "first");
        scene.publish("ticks", "tick");
        scene.client.expect("tick\n");
        scene.ticket().reply("reply");
        scene.publish("news", "second");
        scene.client.expect("reply\njoined\nfirst\nsecond\n");
        scene.ticket().skip();
        scene.client.expect("last\n");
    });
}

#[test]
fn a_subscription_that_ends_before_it_starts_has_its_messages_in_between() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("? join:news joined");
        scene.publish("news", "heard");
        scene.act("leave:news left");
        scene.publish("news", "unheard");
        scene.ticket().skip();
        scene.client.half_close();
        scene.client.expect_last("joined\nheard\nleft\n");
    });
}

#[test]
fn a_change_of_encoder_behind_an_owed_reply_counts_from_its_place() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("? brackets own");
        scene.send("1");
        scene.server.handle().call(scene.id, |_: &mut Probe<Lines>, cx| cx.send("2")).unwrap();
        scene.publish("ticks", "3");
        scene.ticket().reply("reply");
        scene.send("4");
        scene.act("last");
        scene.client.expect("1\n2\n3\nreply\n[own]\n");
        let mut rest = [scene.client.line(), scene.client.line()];
        rest.sort();
        assert_eq!(rest, ["[4]", "[last]"]);
    });
}

#[test]
fn a_switch_behind_an_owed_reply_counts_from_its_place() {
    everywhere(|rig| {
        let mut scene = Scene::new(rig);
        scene.act("? join:news switching switch");
        scene.publish("news", "early");
        scene.send("old");
        scene.ticket().reply("reply");
        scene.send("new");
        scene.client.expect("old\nreply\nswitching\n[early]\n[new]\n");
    });
}
