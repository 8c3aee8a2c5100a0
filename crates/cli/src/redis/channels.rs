//! Publish and subscribe. A channel is a topic.

use spheromak::Connection;
use spheromak::resp::Arguments;

use super::client::Client;
use super::handshake::ping_message;
use super::refusal::{Outcome, Refusal};
use super::table::{Run, Spec, required};

/// The most memory that one connection's subscriptions take.
const LIMIT_BYTES: usize = 64 * 1024 * 1024;

/// The memory that a subscription is charged for.
fn cost(channel: &[u8]) -> usize {
    channel.len() + 256
}

pub fn publish(
    client: &mut Client,
    connection: &mut Connection<'_>,
    mut arguments: Arguments<'_>,
) -> Outcome {
    let channel = required(&mut arguments);
    let subscribers = connection.subscribers(channel);
    // As in Redis, a publisher that also subscribes gets its reply before its message.
    client.reply(connection, |out| _ = out.integer(subscribers as i64));
    if subscribers > 0 {
        connection.publish(channel, required(&mut arguments));
    }
    Ok(())
}

pub fn subscribe(
    client: &mut Client,
    connection: &mut Connection<'_>,
    channels: Arguments<'_>,
) -> Outcome {
    if client.subscription_bytes + channels.clone().map(cost).sum::<usize>() > LIMIT_BYTES {
        return Err(Refusal::new("ERR this connection's subscriptions would be over 64 MiB"));
    }
    for channel in channels {
        if connection.subscribe(channel) {
            client.subscription_bytes += cost(channel);
        }
        confirm(client, connection, "subscribe", Some(channel));
    }
    Ok(())
}

pub fn unsubscribe(
    client: &mut Client,
    connection: &mut Connection<'_>,
    channels: Arguments<'_>,
) -> Outcome {
    let channels: Vec<_> = match channels.len() {
        0 => connection.subscriptions().map(<[u8]>::to_vec).collect(),
        _ => channels.map(<[u8]>::to_vec).collect(),
    };
    if channels.is_empty() {
        confirm(client, connection, "unsubscribe", None);
    }
    for channel in &channels {
        if connection.unsubscribe(channel) {
            client.subscription_bytes -= cost(channel);
        }
        confirm(client, connection, "unsubscribe", Some(channel));
    }
    Ok(())
}

fn confirm(client: &Client, connection: &mut Connection<'_>, what: &str, channel: Option<&[u8]>) {
    let count = connection.subscriptions().len() as i64;
    client.reply(connection, |out| _ = out.push(3).bulk(what).bulk_or_null(channel).integer(count));
}

/// What a command does for a RESP2 subscriber, which could not tell most replies from messages.
#[cold]
pub fn while_subscribed(spec: &Spec) -> Result<Run, Refusal> {
    match spec.name {
        "subscribe" | "unsubscribe" | "quit" => Ok(spec.run),
        "ping" => Ok(Run::Anywhere(|_, arguments, out| {
            let message = ping_message(arguments)?.unwrap_or_default();
            out.array(2).bulk("pong").bulk(message);
            Ok(())
        })),
        name => {
            let allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
            Err(format!("ERR Can't execute '{name}': only {allowed} are allowed in this context")
                .into())
        }
    }
}
