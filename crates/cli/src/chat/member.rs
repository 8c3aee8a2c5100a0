//! One person in the chat, whichever protocol brought them. A room is a topic, and nothing more.

use spheromak::Connection;

use super::event::{Event, printable};

/// In characters.
pub const LONGEST_MESSAGE: usize = 2000;
const LONGEST_NAME: usize = 32;

/// The topic of what concerns all rooms.
pub const NOTICES: &str = "chat";

const HELP: &str = "Commands: /name NAME, /join ROOM, /who, /quit. Begin with // to say a /.";

/// A member enters their room once they have a name.
pub struct Member {
    name: Option<String>,
    room: String,
}

impl Default for Member {
    fn default() -> Self {
        Self { name: None, room: "lobby".into() }
    }
}

impl Member {
    /// Acts on a line that the member typed. One that is refused gets a note, and changes nothing.
    pub fn hear(&mut self, connection: &mut Connection<'_>, line: &str) {
        if let Err(refusal) = self.act(connection, line.trim_end()) {
            tell(connection, Event::Note(&refusal));
        }
    }

    /// Tells the room that the member has gone.
    pub fn leave(&self, connection: &mut Connection<'_>) {
        if let Some(name) = &self.name {
            connection.unsubscribe(self.topic());
            self.announce(connection, Event::Note(&format!("{name} left")));
        }
    }

    fn act(&mut self, connection: &mut Connection<'_>, line: &str) -> Result<(), String> {
        let command = match line.strip_prefix('/') {
            None if line.is_empty() => return Ok(()),
            None => return self.say(connection, line),
            Some(text) if text.starts_with('/') => return self.say(connection, text),
            Some(command) => command,
        };
        let (command, argument) = command.split_once(' ').unwrap_or((command, ""));
        match command.to_lowercase().as_str() {
            "name" | "nick" => self.rename(connection, checked_name(argument)?),
            "join" => {
                let room = argument.trim().trim_start_matches('#').to_lowercase();
                self.join(connection, checked_name(&room)?);
            }
            "who" => {
                let (count, room) = (connection.subscribers(self.topic()), &self.room);
                let note = format!("{count} in #{room} on this server");
                tell(connection, Event::Note(&note));
            }
            "quit" => connection.close(),
            "help" => tell(connection, Event::Note(HELP)),
            _ => return Err(format!("No such command. {HELP}")),
        }
        Ok(())
    }

    /// The first thing that a member says is their name.
    fn say(&mut self, connection: &mut Connection<'_>, text: &str) -> Result<(), String> {
        match &self.name {
            None => self.rename(connection, checked_name(text)?),
            Some(_) if text.chars().count() > LONGEST_MESSAGE => {
                return Err(format!("Not sent: the limit is {LONGEST_MESSAGE} characters."));
            }
            Some(name) => self.announce(connection, Event::Say { name, text }),
        }
        Ok(())
    }

    fn rename(&mut self, connection: &mut Connection<'_>, name: String) {
        let Some(old) = self.name.replace(name.clone()) else {
            return self.enter(connection);
        };
        let room = &self.room;
        tell(connection, Event::You { name: &name, room });
        if old != name {
            self.announce(connection, Event::Note(&format!("{old} is now {name}")));
        }
    }

    fn join(&mut self, connection: &mut Connection<'_>, room: String) {
        if room != self.room {
            self.leave(connection);
            self.room = room;
            self.enter(connection);
        }
    }

    fn enter(&self, connection: &mut Connection<'_>) {
        let (Some(name), room) = (&self.name, &self.room) else {
            return;
        };
        connection.subscribe(NOTICES);
        connection.subscribe(self.topic());
        tell(connection, Event::You { name, room });
        self.announce(connection, Event::Note(&format!("{name} joined #{room}")));
    }

    fn announce(&self, connection: &mut Connection<'_>, event: Event<'_>) {
        connection.publish(self.topic(), event.to_payload());
    }

    fn topic(&self) -> String {
        format!("chat:{}", self.room)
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
