//! What clients ask about the server when they connect.

use std::process;

use spheromak::resp::{Arguments, Writer};

use super::refusal::{Outcome, Refusal, quote};
use super::store::Store;
use super::table::{self, COMMANDS, Spec, required};

/// The version whose replies these are. Clients choose their commands by it.
pub const REDIS_VERSION: &str = "8.0.0";

pub fn help(out: &mut Writer<'_>, subcommands: &[&str]) {
    out.array(subcommands.len() + 1).simple("Subcommands are:");
    subcommands.iter().fold(out, Writer::simple);
}

pub fn config(store: &Store, mut arguments: Arguments<'_>, out: &mut Writer<'_>) -> Outcome {
    let subcommand = required(&mut arguments);
    match (&*quote(subcommand).to_ascii_lowercase(), arguments.len()) {
        ("get", 1..) => config_get(store, arguments, out),
        ("help", 0) => help(out, &["GET <pattern> [<pattern> ...]"]),
        (known @ ("get" | "help"), _) => return Err(Refusal::arity(&format!("config|{known}"))),
        _ => return Err(Refusal::unknown_subcommand("CONFIG", subcommand)),
    }
    Ok(())
}

fn config_get(store: &Store, patterns: Arguments<'_>, out: &mut Writer<'_>) {
    let limit = store.memory_limit().to_string();
    let mut settings = vec![
        ("appendonly", "no"),
        ("databases", "1"),
        ("maxmemory", &limit),
        ("maxmemory-policy", "noeviction"),
        ("save", ""),
    ];
    settings.retain(|(name, _)| {
        let matches =
            |pattern| wildmatch::WildMatch::new_case_insensitive(&quote(pattern)).matches(name);
        patterns.clone().any(matches)
    });
    out.map(settings.len());
    for (name, value) in settings {
        out.bulk(name).bulk(value);
    }
}

pub fn command(_: &Store, mut arguments: Arguments<'_>, out: &mut Writer<'_>) -> Outcome {
    let subcommand = arguments.next().unwrap_or(b"info");
    match (&*quote(subcommand).to_ascii_lowercase(), arguments.len()) {
        ("count", 0) => _ = out.integer(COMMANDS.len() as i64),
        ("list", 0) => _ = out.command(&COMMANDS.each_ref().map(|spec| spec.name)),
        ("info", 0) => _ = COMMANDS.iter().map(Some).fold(out.array(COMMANDS.len()), describe),
        ("info", count) => _ = arguments.map(table::named).fold(out.array(count), describe),
        // The commands are Redis's, and come with no documentation of their own.
        ("docs", _) => _ = out.map(0),
        ("help", 0) => help(out, &["COUNT", "LIST", "INFO [<name> ...]", "DOCS [<name> ...]"]),
        (known @ ("count" | "list" | "help"), _) => {
            return Err(Refusal::arity(&format!("command|{known}")));
        }
        _ => return Err(Refusal::unknown_subcommand("COMMAND", subcommand)),
    }
    Ok(())
}

fn describe<'a, 'b>(out: &'a mut Writer<'b>, spec: Option<&Spec>) -> &'a mut Writer<'b> {
    let Some(spec) = spec else { return out.null() };
    out.array(10).bulk(spec.name).integer(spec.arity.into());
    spec.flags.iter().fold(out.set(spec.flags.len()), Writer::simple);
    let [first, last, step] = spec.keys.map(i64::from);
    out.integer(first).integer(last).integer(step);
    // No access categories, tips, key specifications or subcommands are described.
    out.set(0).set(0).set(0).set(0)
}

pub fn info(store: &Store, wanted: Arguments<'_>, out: &mut Writer<'_>) -> Outcome {
    let (version, pid) = (env!("CARGO_PKG_VERSION"), process::id());
    let server = format!(
        "redis_version:{REDIS_VERSION}\r\nredis_mode:standalone\r\nserver_name:spheromak\r\n\
         spheromak_version:{version}\r\nprocess_id:{pid}\r\n"
    );
    let (used, limit) = (store.used_memory(), store.memory_limit());
    let memory =
        format!("used_memory:{used}\r\nmaxmemory:{limit}\r\nmaxmemory_policy:noeviction\r\n");
    let keyspace = match store.counts() {
        (0, _) => String::new(),
        (keys, expiring) => format!("db0:keys={keys},expires={expiring},avg_ttl=0\r\n"),
    };
    let sections = [
        ("Server", &*server),
        ("Memory", &memory),
        ("Persistence", "loading:0\r\n"),
        ("Replication", "role:master\r\nconnected_slaves:0\r\n"),
        ("Cluster", "cluster_enabled:0\r\n"),
        ("Keyspace", &keyspace),
    ];
    let asks_for =
        |name: &str| wanted.clone().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let wants_all = wanted.len() == 0 || ["all", "default", "everything"].into_iter().any(asks_for);
    let shown = sections.into_iter().filter(|(name, _)| wants_all || asks_for(name));
    let texts = Vec::from_iter(shown.map(|(name, lines)| format!("# {name}\r\n{lines}")));
    out.verbatim(&texts.join("\r\n"));
    Ok(())
}
