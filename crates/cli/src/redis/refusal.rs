//! Error replies, in Redis's words.

use std::borrow::Cow;

use spheromak::OverBudget;
use spheromak::resp::{Command, parse_integer};

use super::store::Full;

/// The most bytes of a client's words that an error repeats.
const QUOTED_BYTES: usize = 128;

/// Why a command did nothing.
#[derive(Debug)]
pub struct Refusal(pub Cow<'static, str>);

/// A command's reply has been written, or it was refused and nothing has.
pub type Outcome = Result<(), Refusal>;

impl Refusal {
    pub const SYNTAX: Self = Self::new("ERR syntax error");

    pub const fn new(text: &'static str) -> Self {
        Self(Cow::Borrowed(text))
    }

    #[cold]
    pub fn arity(name: &str) -> Self {
        format!("ERR wrong number of arguments for '{name}' command").into()
    }

    #[cold]
    pub fn unknown_command(command: Command<'_>) -> Self {
        let mut text = format!("ERR unknown command '{}'", quote(command.name()));
        let mut shown = String::new();
        for argument in command.arguments() {
            let Some(room @ 1..) = QUOTED_BYTES.checked_sub(shown.len()) else { break };
            shown += &format!("'{}' ", quote(&argument[..room.min(argument.len())]));
        }
        if !shown.is_empty() {
            text += &format!(", with args beginning with: {shown}");
        }
        text.into()
    }

    pub fn unknown_subcommand(command: &str, subcommand: &[u8]) -> Self {
        format!("ERR unknown subcommand '{}'. Try {command} HELP.", quote(subcommand)).into()
    }
}

impl From<String> for Refusal {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<Full> for Refusal {
    fn from(_: Full) -> Self {
        Self::new("OOM command not allowed when used memory > 'maxmemory'.")
    }
}

impl From<OverBudget> for Refusal {
    fn from(error: OverBudget) -> Self {
        format!("OOM {error}").into()
    }
}

/// The start of a client's word, as text.
pub fn quote(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&word[..word.len().min(QUOTED_BYTES)])
}

pub fn integer(word: &[u8]) -> Result<i64, Refusal> {
    parse_integer(word).ok_or(Refusal::new("ERR value is not an integer or out of range"))
}
