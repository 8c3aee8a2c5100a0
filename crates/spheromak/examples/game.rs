//! A game server: each room lives on one loop, with no lock, and ticks at 60 Hz.
//!
//! Try `nc 127.0.0.1 7000`, type `join arena` within ten seconds, then `up`, `down`, `left` or `right`.
//! `rooms` lists the rooms of all loops.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use spheromak::codec::Lines;
use spheromak::{CloseReason, ConnId, Context, Handler, Lag, LoopContext, Result, Server, TimerId};

const TICK: Duration = Duration::from_nanos(1_000_000_000 / 60);
const LOGIN_DEADLINE: Duration = Duration::from_secs(10);

/// The rooms of one loop.
#[derive(Default)]
struct World {
    rooms: HashMap<String, Room>,
}

#[derive(Default)]
struct Room {
    positions: BTreeMap<ConnId, (i64, i64)>,
    has_changed: bool,
}

#[derive(Default)]
struct Player {
    room: Option<String>,
    login_deadline: Option<TimerId>,
}

impl Handler<World> for Player {
    type Codec = Lines;

    fn on_open(&mut self, cx: &mut Context<Self, World>) {
        self.login_deadline = Some(cx.on_timeout(LOGIN_DEADLINE, |connection| {
            connection.send("too slow");
            connection.close();
        }));
    }

    fn on_message(&mut self, cx: &mut Context<Self, World>, line: &str) -> Result<()> {
        let line = line.to_lowercase();
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            ["join", room] => {
                if let Some(deadline) = self.login_deadline.take() {
                    cx.cancel(deadline);
                }
                self.leave(cx);
                self.room = Some(room.into());
                let home = cx.loop_for(room);
                cx.move_to(home);
            }
            ["rooms"] => cx.ask_loops(
                |cx| Vec::from_iter(cx.state().rooms.keys().cloned()),
                |_, cx, answers| {
                    let rooms = Vec::from_iter(answers.into_iter().flatten().flatten());
                    cx.send(format!("rooms: {}", rooms.join(" ")));
                },
            ),
            ["up"] => self.step(cx, 0, 1),
            ["down"] => self.step(cx, 0, -1),
            ["left"] => self.step(cx, -1, 0),
            ["right"] => self.step(cx, 1, 0),
            _ => cx.send("say: rooms, join ROOM, up, down, left or right"),
        }
        Ok(())
    }

    fn on_moved(&mut self, cx: &mut Context<Self, World>) {
        if let Some(room) = &self.room {
            // Each snapshot replaces the last, so a slow player needs only the newest.
            cx.subscribe_with(room, Lag::DropOldest { keep_bytes: 0 });
            self.step(cx, 0, 0);
        }
    }

    fn on_close(&mut self, cx: &mut Context<Self, World>, _: &CloseReason) {
        self.leave(cx);
    }
}

impl Player {
    fn step(&self, cx: &mut Context<Self, World>, right: i64, up: i64) {
        let (Some(name), id) = (&self.room, cx.id()) else { return cx.send("join a room first") };
        let room = cx.state().rooms.entry(name.clone()).or_default();
        let (x, y) = room.positions.entry(id).or_default();
        (*x, *y, room.has_changed) = (*x + right, *y + up, true);
    }

    fn leave(&mut self, cx: &mut Context<Self, World>) {
        let (Some(name), id) = (self.room.take(), cx.id()) else { return };
        cx.unsubscribe(&name);
        if let Some(room) = cx.state().rooms.get_mut(&name) {
            room.positions.remove(&id);
            room.has_changed = true;
        }
    }
}

fn tick(cx: &mut LoopContext<World>) {
    let (world, reactor) = cx.split();
    world.rooms.retain(|_, room| !room.positions.is_empty());
    for (name, room) in world.rooms.iter_mut().filter(|(_, room)| room.has_changed) {
        let players: Vec<_> =
            room.positions.iter().map(|(id, (x, y))| format!("{id}@{x},{y}")).collect();
        // If the loops are behind, the next tick tries again.
        room.has_changed = reactor.publish(name, players.join(" ")).is_err();
    }
}

fn main() -> std::io::Result<()> {
    Server::with_state(|_| World::default())
        .on_start(|cx| {
            cx.every(TICK, tick);
            Ok(())
        })
        .listen("127.0.0.1:7000", Player::default)
        .run()
}
