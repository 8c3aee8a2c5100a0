//! One person in the chat, whichever protocol brought them. A room is a topic, and nothing more.

use spheromak::{Connection, Context};

use super::event::{Event, printable};
use super::topic_of;
use super::traffic::{self, Step, Traffic};

/// In characters.
const LONGEST_NAME: usize = 32;

/// The topic of what concerns all rooms.
pub const NOTICES: &str = "chat";

const HELP: &str = "Commands: /name NAME, /join ROOM, /who, /quit. Begin with // to say a /.";

/// A member enters their room once they have a name.
pub struct Member {
    name: Option<String>,
    room: String,
    /// In characters.
    longest_message: usize,
}

impl Member {
    pub fn new(longest_message: usize) -> Self {
        Self { name: None, room: "lobby".into(), longest_message }
    }

    /// Enough of a line to show that it is too long, as a message or as a command, in any script.
    pub fn telling_bytes(&self) -> usize {
        self.longest_message.max(2 * LONGEST_NAME).saturating_add(2).saturating_mul(4)
    }

    /// Acts on a line that the member typed. One that is refused gets a note, and changes nothing.
    pub fn hear<H>(&mut self, cx: &mut Context<H, Traffic>, line: &str) {
        if let Err(refusal) = self.act(cx, line.trim_end()) {
            tell(cx, Event::Note(&refusal));
        }
    }

    /// Tells the room that the member has gone.
    pub fn leave<H>(&self, cx: &mut Context<H, Traffic>) {
        if let Some(name) = &self.name {
            cx.unsubscribe(self.topic());
            traffic::report(&mut cx.event_loop(), &self.room, name, Step::Left);
        }
    }

    fn act<H>(&mut self, cx: &mut Context<H, Traffic>, line: &str) -> Result<(), String> {
        let command = match line.strip_prefix('/') {
            None if line.is_empty() => return Ok(()),
            None => return self.say(cx, line),
            Some(text) if text.starts_with('/') => return self.say(cx, text),
            Some(command) => command,
        };
        let (command, argument) = command.split_once(' ').unwrap_or((command, ""));
        match command.to_lowercase().as_str() {
            "name" | "nick" => self.rename(cx, checked_name(argument)?),
            "join" => {
                let room = argument.trim().trim_start_matches('#').to_lowercase();
                self.join(cx, checked_name(&room)?);
            }
            "who" => {
                let (count, room) = (cx.subscribers(self.topic()), &self.room);
                let note = format!("{count} in #{room} on this server");
                tell(cx, Event::Note(&note));
            }
            "quit" => cx.close(),
            "help" => tell(cx, Event::Note(HELP)),
            _ => return Err(format!("No such command. {HELP}")),
        }
        Ok(())
    }

    /// The first thing that a member says is their name.
    fn say<H>(&mut self, cx: &mut Context<H, Traffic>, text: &str) -> Result<(), String> {
        match &self.name {
            None => self.rename(cx, checked_name(text)?),
            Some(_) if text.chars().count() > self.longest_message => {
                return Err(format!("Not sent: the limit is {} characters.", self.longest_message));
            }
            Some(name) => self.announce(cx, Event::Say { name, text }),
        }
        Ok(())
    }

    fn rename<H>(&mut self, cx: &mut Context<H, Traffic>, name: String) {
        let Some(old) = self.name.replace(name.clone()) else {
            return self.enter(cx);
        };
        let room = &self.room;
        tell(cx, Event::You { name: &name, room });
        if old != name {
            self.announce(cx, Event::Note(&format!("{old} is now {name}")));
        }
    }

    fn join<H>(&mut self, cx: &mut Context<H, Traffic>, room: String) {
        if room != self.room {
            self.leave(cx);
            self.room = room;
            self.enter(cx);
        }
    }

    fn enter<H>(&self, cx: &mut Context<H, Traffic>) {
        let (Some(name), room) = (&self.name, &self.room) else {
            return;
        };
        cx.subscribe(NOTICES);
        cx.subscribe(self.topic());
        tell(cx, Event::You { name, room });
        traffic::report(&mut cx.event_loop(), room, name, Step::Joined);
    }

    fn announce(&self, connection: &mut Connection<'_>, event: Event<'_>) {
        connection.publish(self.topic(), event.to_payload());
    }

    fn topic(&self) -> String {
        topic_of(&self.room)
    }
}

/// Sends an event to one member.
pub fn tell(connection: &mut Connection<'_>, event: Event<'_>) {
    connection.send(event.to_payload());
}

/// The name of a member or a room, with single spaces. It has no angle brackets, since a terminal
/// shows the speaker between them.
fn checked_name(typed: &str) -> Result<String, String> {
    let name = typed.split_whitespace().collect::<Vec<_>>().join(" ");
    let fits = (1..=LONGEST_NAME).contains(&name.chars().count());
    if fits && name == printable(&name) && !name.contains(['<', '>']) {
        return Ok(name);
    }
    Err(format!("A name has 1 to {LONGEST_NAME} printable characters, without < or >."))
}
