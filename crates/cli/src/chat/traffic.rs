//! Telling a room who joins and leaves, without drowning it when a crowd does.
//!
//! A notice for each of a crowd would cost the square of its size. So a loop tells a room of only a
//! few at once. It counts the rest, and sums them up once a period until the room is calm again.

use std::collections::HashMap;
use std::time::Duration;

use spheromak::LoopContext;

use super::event::Event;
use super::topic_of;

const PERIOD: Duration = Duration::from_secs(1);
/// So many get a notice of their own in a period.
const SINGLE_NOTICES: usize = 10;
/// A summary names so many.
const NAMED: usize = 3;

/// The rooms that somebody has joined or left on this loop in the last period.
#[derive(Default)]
pub struct Traffic {
    rooms: HashMap<String, Period>,
}

#[derive(Clone, Copy)]
pub enum Step {
    Joined,
    Left,
}

/// What has happened in one room in the present period.
#[derive(Default)]
struct Period {
    single_notices: usize,
    joined: Untold,
    left: Untold,
}

/// People of whom the room has yet to be told.
#[derive(Default)]
struct Untold {
    count: usize,
    first_names: Vec<String>,
}

impl Untold {
    fn add(&mut self, name: &str) {
        self.count += 1;
        if self.first_names.len() < NAMED {
            self.first_names.push(name.into());
        }
    }

    /// Tells the room. If the loops are too far behind for that, they stay for the next period.
    fn tell(&mut self, cx: &mut LoopContext<Traffic>, room: &str, step: Step) {
        let names = self.first_names.join(", ");
        let who = match self.count - self.first_names.len() {
            0 => names,
            others => format!("{names} and {others} more"),
        };
        if self.count > 0 && publish(cx, room, &who, step) {
            *self = Self::default();
        }
    }
}

/// Tells `room` that `name` has joined or left it: at once, or within a period if a crowd does.
pub fn report(cx: &mut LoopContext<Traffic>, room: &str, name: &str, step: Step) {
    let mut period = cx.state().rooms.remove(room).unwrap_or_else(|| {
        plan_summary(cx, room.into());
        Period::default()
    });
    if period.single_notices < SINGLE_NOTICES && publish(cx, room, name, step) {
        period.single_notices += 1;
    } else {
        // Later notices must not overtake this one.
        period.single_notices = SINGLE_NOTICES;
        match step {
            Step::Joined => period.joined.add(name),
            Step::Left => period.left.add(name),
        }
    }
    cx.state().rooms.insert(room.into(), period);
}

fn plan_summary(cx: &mut LoopContext<Traffic>, room: String) {
    cx.after(PERIOD, move |cx| {
        let mut period = cx.state().rooms.remove(&room).unwrap_or_default();
        if period.joined.count + period.left.count > 0 {
            period.joined.tell(cx, &room, Step::Joined);
            period.left.tell(cx, &room, Step::Left);
            cx.state().rooms.insert(room.clone(), period);
            plan_summary(cx, room);
        }
    });
}

/// Returns whether the loops have taken the notice.
fn publish(cx: &mut LoopContext<Traffic>, room: &str, who: &str, step: Step) -> bool {
    let text = match step {
        Step::Joined => format!("{who} joined #{room}"),
        Step::Left => format!("{who} left"),
    };
    cx.publish(topic_of(room), Event::Note(&text).to_payload()).is_ok()
}
