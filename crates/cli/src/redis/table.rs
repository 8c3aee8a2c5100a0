//! The commands that the server knows.

use spheromak::Connection;
use spheromak::resp::{Arguments, Command, Writer};

use super::client::Client;
use super::refusal::{Outcome, Refusal};
use super::store::Store;
use super::{about, channels, handshake, keys};

pub type StoreFn = fn(&Store, Arguments<'_>, &mut Writer<'_>) -> Outcome;
pub type ClientFn = fn(&mut Client, &mut Connection<'_>, Arguments<'_>) -> Outcome;

#[derive(Clone, Copy)]
pub enum Run {
    /// Needs at most the store, so any thread can run it.
    Anywhere(StoreFn),
    /// Needs the connection.
    OnLoop(ClientFn),
}

/// A command, described in the terms of Redis's `COMMAND`.
pub struct Spec {
    folded: u128,
    pub name: &'static str,
    /// The number of words, the name included; if negative, the least number.
    pub arity: i8,
    pub flags: &'static [&'static str],
    /// Where the first and the last key stand, and the step between keys.
    pub keys: [i8; 3],
    pub run: Run,
}

const READ: &[&str] = &["readonly"];
const WRITE: &[&str] = &["write"];
const GROW: &[&str] = &["write", "denyoom"];
const PUBSUB: &[&str] = &["pubsub"];

const NO_KEY: [i8; 3] = [0, 0, 0];
const ONE_KEY: [i8; 3] = [1, 1, 1];
const ALL_KEYS: [i8; 3] = [1, -1, 1];
const PAIRS: [i8; 3] = [1, -1, 2];

/// The most used come first, since they are searched in order.
#[rustfmt::skip]
pub static COMMANDS: [Spec; 24] = {
    use Run::{Anywhere, OnLoop};
    [
        spec("get",          2, READ,   ONE_KEY,  Anywhere(keys::get)),
        spec("set",         -3, GROW,   ONE_KEY,  Anywhere(keys::set)),
        spec("ping",        -1, &[],    NO_KEY,   Anywhere(handshake::ping)),
        spec("publish",      3, PUBSUB, NO_KEY,   OnLoop(channels::publish)),
        spec("incr",         2, GROW,   ONE_KEY,  Anywhere(keys::increment)),
        spec("incrby",       3, GROW,   ONE_KEY,  Anywhere(keys::increment)),
        spec("mget",        -2, READ,   ALL_KEYS, Anywhere(keys::get_many)),
        spec("mset",        -3, GROW,   PAIRS,    Anywhere(keys::set_many)),
        spec("del",         -2, WRITE,  ALL_KEYS, Anywhere(keys::delete)),
        spec("exists",      -2, READ,   ALL_KEYS, Anywhere(keys::exists)),
        spec("ttl",          2, READ,   ONE_KEY,  Anywhere(keys::time_to_live::<1000>)),
        spec("pttl",         2, READ,   ONE_KEY,  Anywhere(keys::time_to_live::<1>)),
        spec("echo",         2, &[],    NO_KEY,   Anywhere(handshake::echo)),
        spec("subscribe",   -2, PUBSUB, NO_KEY,   OnLoop(channels::subscribe)),
        spec("unsubscribe", -1, PUBSUB, NO_KEY,   OnLoop(channels::unsubscribe)),
        spec("dbsize",       1, READ,   NO_KEY,   Anywhere(keys::count)),
        spec("flushall",    -1, WRITE,  NO_KEY,   Anywhere(keys::flush)),
        spec("hello",       -1, &[],    NO_KEY,   OnLoop(handshake::hello)),
        spec("client",      -2, &[],    NO_KEY,   OnLoop(handshake::client)),
        spec("select",       2, &[],    NO_KEY,   Anywhere(handshake::select)),
        spec("quit",        -1, &[],    NO_KEY,   OnLoop(handshake::quit)),
        spec("config",      -2, &[],    NO_KEY,   Anywhere(about::config)),
        spec("command",     -1, &[],    NO_KEY,   Anywhere(about::command)),
        spec("info",        -1, &[],    NO_KEY,   Anywhere(about::info)),
    ]
};

const fn spec(
    name: &'static str,
    arity: i8,
    flags: &'static [&'static str],
    keys: [i8; 3],
    run: Run,
) -> Spec {
    let folded = fold(name.as_bytes());
    Spec { folded, name, arity, flags, keys, run }
}

/// A name of up to 16 letters as one number, whatever their case; a longer one as zero.
#[inline]
const fn fold(name: &[u8]) -> u128 {
    let (mut folded, mut index) = (0, 0);
    while index < name.len() && name.len() <= size_of::<u128>() {
        // This bit turns a capital into its small letter, and nothing else into a letter.
        folded = folded << 8 | (name[index] | 0x20) as u128;
        index += 1;
    }
    folded
}

#[inline(always)]
pub fn named(name: &[u8]) -> Option<&'static Spec> {
    let folded = fold(name);
    COMMANDS.iter().find(|spec| spec.folded == folded)
}

/// Finds the command, and checks its number of words.
#[inline(always)]
pub fn look_up(command: &Command<'_>) -> Result<&'static Spec, Refusal> {
    let spec = named(command.name()).ok_or_else(|| Refusal::unknown_command(command.clone()))?;
    let (words, wanted) = (1 + command.arguments().len(), spec.arity.unsigned_abs().into());
    match words == wanted || (spec.arity < 0 && words > wanted) {
        true => Ok(spec),
        false => Err(Refusal::arity(spec.name)),
    }
}

/// The next argument, which [`look_up`] has found to be there.
#[inline(always)]
pub fn required<'a>(arguments: &mut Arguments<'a>) -> &'a [u8] {
    arguments.next().unwrap_or_default()
}
