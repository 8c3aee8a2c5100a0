//! What clients ask about the server when they connect.

use std::process;

use spheromak::resp::{Arguments, Writer};

use super::refusal::{Outcome, quote};
use super::reply::Reply;
use super::store::Keyspace;
use super::table::{self, COMMANDS, Spec, Subcommands};

/// The version whose replies these are. Clients choose their commands by it.
pub const REDIS_VERSION: &str = "8.0.0";

pub fn help(out: &mut Writer<'_>, subcommands: &[&str]) {
    out.array(subcommands.len() + 1).simple("Subcommands are:");
    subcommands.iter().fold(out, Writer::simple);
}

pub const CONFIG: Subcommands = &[("get", -3), ("help", 2)];

pub fn config(
    keyspace: &mut Keyspace<'_, '_>,
    mut arguments: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    match table::subcommand("config", CONFIG, &mut arguments)? {
        "get" => out.write(|out| config_get(keyspace, arguments, out)),
        _ => out.write(|out| help(out, &["GET <pattern> [<pattern> ...]"])),
    }
    Ok(())
}

fn config_get(keyspace: &Keyspace<'_, '_>, patterns: Arguments<'_>, out: &mut Writer<'_>) {
    let limit = keyspace.memory_limit().to_string();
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

pub const COMMAND: Subcommands =
    &[("count", 2), ("list", 2), ("info", -2), ("docs", -2), ("help", 2)];

pub fn command(
    _: &mut Keyspace<'_, '_>,
    mut arguments: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    let subcommand = match arguments.len() {
        0 => "info",
        _ => table::subcommand("command", COMMAND, &mut arguments)?,
    };
    if subcommand == "info" && arguments.len() > 0 {
        out.write(|out| _ = out.array(arguments.len()));
        arguments.for_each(|name| out.write(|out| _ = describe(out, table::named(name))));
        return Ok(());
    }
    out.write(|out| match subcommand {
        "count" => _ = out.integer(COMMANDS.len() as i64),
        "list" => _ = out.command(&COMMANDS.each_ref().map(|spec| spec.name)),
        "info" => _ = COMMANDS.iter().map(Some).fold(out.array(COMMANDS.len()), describe),
        // The commands are Redis's, and come with no documentation of their own.
        "docs" => _ = out.map(0),
        _ => help(out, &["COUNT", "LIST", "INFO [<name> ...]", "DOCS [<name> ...]"]),
    });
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

pub fn info(
    keyspace: &mut Keyspace<'_, '_>,
    wanted: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    let (version, pid) = (env!("CARGO_PKG_VERSION"), process::id());
    let server = format!(
        "redis_version:{REDIS_VERSION}\r\nredis_mode:standalone\r\nserver_name:spheromak\r\n\
         spheromak_version:{version}\r\nprocess_id:{pid}\r\n"
    );
    let (used, limit) = (keyspace.used_memory(), keyspace.memory_limit());
    let memory =
        format!("used_memory:{used}\r\nmaxmemory:{limit}\r\nmaxmemory_policy:noeviction\r\n");
    let database = match keyspace.counts() {
        (0, _) => String::new(),
        (keys, expiring) => format!("db0:keys={keys},expires={expiring},avg_ttl=0\r\n"),
    };
    let sections = [
        ("Server", &*server),
        ("Memory", &memory),
        ("Persistence", "loading:0\r\n"),
        ("Replication", "role:master\r\nconnected_slaves:0\r\n"),
        ("Cluster", "cluster_enabled:0\r\n"),
        ("Keyspace", &database),
    ];
    let asks_for =
        |name: &str| wanted.clone().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let wants_all = wanted.len() == 0 || ["all", "default", "everything"].into_iter().any(asks_for);
    let shown = sections.into_iter().filter(|(name, _)| wants_all || asks_for(name));
    let texts = Vec::from_iter(shown.map(|(name, lines)| format!("# {name}\r\n{lines}")));
    out.write(|out| _ = out.verbatim(&texts.join("\r\n")));
    Ok(())
}
