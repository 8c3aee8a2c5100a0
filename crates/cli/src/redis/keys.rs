//! Commands on keys.

use std::iter;
use std::time::{SystemTime, UNIX_EPOCH};

use spheromak::resp::Arguments;

use super::refusal::{Outcome, Refusal, integer};
use super::reply::Reply;
use super::store::Keyspace;
use super::table::required;

/// The most that one `MGET` returns. Without it, a short command that names one large value over
/// and over could ask for a reply of any length.
const MGET_LIMIT_BYTES: usize = 512 * 1024 * 1024;

pub fn get(
    keyspace: &mut Keyspace<'_, '_>,
    mut arguments: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    keyspace.get(required(&mut arguments), |value| out.value(value));
    Ok(())
}

pub fn get_many(
    keyspace: &mut Keyspace<'_, '_>,
    keys: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    keyspace.get_many(keys.clone(), |values| {
        let bytes: usize = values.iter().flatten().map(|value| value.bytes().len()).sum();
        if bytes > MGET_LIMIT_BYTES {
            return Err(Refusal::new("ERR the reply would be over 512 MiB"));
        }
        out.write(|out| _ = out.array(keys.len()));
        for value in values.iter() {
            if out.is_in_vain() {
                break;
            }
            out.value(value);
        }
        Ok(())
    })
}

pub fn exists(
    keyspace: &mut Keyspace<'_, '_>,
    keys: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    let count = keyspace.get_many(keys, |values| values.iter().flatten().count());
    out.write(|out| _ = out.integer(count as i64));
    Ok(())
}

pub fn set(
    keyspace: &mut Keyspace<'_, '_>,
    mut arguments: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    let (key, value) = (required(&mut arguments), required(&mut arguments));
    let (mut if_exists, mut expiry) = (None, None);
    while let Some(option) = arguments.next() {
        let is = |name: &str| option.eq_ignore_ascii_case(name.as_bytes());
        let contradicts = if is("ex") || is("px") {
            let unit_ms = if is("ex") { 1000 } else { 1 };
            let earlier = expiry.replace((arguments.next().ok_or(Refusal::SYNTAX)?, unit_ms));
            earlier.is_some_and(|(_, earlier)| earlier != unit_ms)
        } else if is("nx") || is("xx") {
            if_exists.replace(is("xx")) == Some(is("nx"))
        } else {
            true
        };
        if contradicts {
            return Err(Refusal::SYNTAX);
        }
    }
    let time_to_live_ms = expiry.map(|(count, unit_ms)| milliseconds(count, unit_ms));
    let is_set = keyspace.set(key, value, time_to_live_ms.transpose()?, if_exists)?;
    out.write(|out| _ = if is_set { out.simple("OK") } else { out.null() });
    Ok(())
}

/// Like Redis, this refuses a time whose end is no 64-bit count of milliseconds since 1970.
fn milliseconds(count: &[u8], unit_ms: i64) -> Result<u64, Refusal> {
    let now_ms =
        || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    match integer(count)?.checked_mul(unit_ms) {
        Some(ms @ 1..) if ms < i64::MAX / 2 || ms.checked_add(now_ms()).is_some() => Ok(ms as u64),
        _ => Err(Refusal::new("ERR invalid expire time in 'set' command")),
    }
}

pub fn set_many(
    keyspace: &mut Keyspace<'_, '_>,
    mut arguments: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    if arguments.len() % 2 == 1 {
        return Err(Refusal::arity("mset"));
    }
    keyspace.set_many(iter::from_fn(move || arguments.next_array()))?;
    out.write(|out| _ = out.simple("OK"));
    Ok(())
}

/// `INCR` and `INCRBY`.
pub fn increment(
    keyspace: &mut Keyspace<'_, '_>,
    mut arguments: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    let key = required(&mut arguments);
    let step = arguments.next().map_or(Ok(1), integer)?;
    let sum = keyspace.update_number(key, |value| {
        let sum = value.map_or(Ok(0), integer)?.checked_add(step);
        sum.ok_or(Refusal::new("ERR increment or decrement would overflow"))
    })?;
    out.write(|out| _ = out.integer(sum));
    Ok(())
}

pub fn delete(
    keyspace: &mut Keyspace<'_, '_>,
    keys: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    let count = keyspace.remove(keys);
    out.write(|out| _ = out.integer(count as i64));
    Ok(())
}

pub fn time_to_live<const UNIT_MS: u64>(
    keyspace: &mut Keyspace<'_, '_>,
    mut arguments: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    let left = match keyspace.time_to_live_ms(required(&mut arguments)) {
        None => -2,
        Some(None) => -1,
        Some(Some(ms)) => ((ms + UNIT_MS / 2) / UNIT_MS) as i64,
    };
    out.write(|out| _ = out.integer(left));
    Ok(())
}

pub fn count(
    keyspace: &mut Keyspace<'_, '_>,
    _: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    let (keys, _) = keyspace.counts();
    out.write(|out| _ = out.integer(keys as i64));
    Ok(())
}

pub fn flush(
    keyspace: &mut Keyspace<'_, '_>,
    mut arguments: Arguments<'_>,
    out: &mut Reply<'_, '_>,
) -> Outcome {
    let is_mode =
        |word: &[u8]| word.eq_ignore_ascii_case(b"sync") || word.eq_ignore_ascii_case(b"async");
    if arguments.len() > 1 || !arguments.all(is_mode) {
        return Err(Refusal::SYNTAX);
    }
    keyspace.clear();
    out.write(|out| _ = out.simple("OK"));
    Ok(())
}
