//! What members are told. On a topic, and to the page, it is `kind TAB name TAB text`.

/// Something that happened in a room, or an answer to one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Somebody spoke.
    Say { name: &'a str, text: &'a str },
    /// The server's own words.
    Note(&'a str),
    /// The receiver's name or room has changed.
    You { name: &'a str, room: &'a str },
}

impl<'a> Event<'a> {
    pub fn to_payload(self) -> String {
        match self {
            Self::Say { name, text } => ["say", name, text],
            Self::Note(text) => ["note", "", text],
            Self::You { name, room } => ["you", name, room],
        }
        .map(printable)
        .join("\t")
    }

    pub fn from_payload(payload: &'a [u8]) -> Option<Self> {
        let (kind, rest) = str::from_utf8(payload).ok()?.split_once('\t')?;
        let (name, text) = rest.split_once('\t')?;
        match kind {
            "say" => Some(Self::Say { name, text }),
            "note" => Some(Self::Note(text)),
            "you" => Some(Self::You { name, room: text }),
            _ => None,
        }
    }
}

/// `text` without whatever could start a line, steer a terminal or reverse what follows it.
pub fn printable(text: &str) -> String {
    let replace = |character: char| match character {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if character.is_control() => char::REPLACEMENT_CHARACTER,
        _ => character,
    };
    text.chars().map(replace).collect()
}
