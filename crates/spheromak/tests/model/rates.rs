//! The rates that a program's server may have, and the check that requests come no faster.
//!
//! They are high, so that no pause outlasts the lull after which a program expects all to be done.

use std::time::{Duration, Instant};

use spheromak::Rate;

use crate::ledger::{Ledger, check};

const MESSAGES_PER_SECOND: u64 = 1000;
const MESSAGE_BURST: u64 = 2;
pub const MESSAGE_RATE: Rate = Rate::per_second(MESSAGES_PER_SECOND).burst(MESSAGE_BURST);
/// Most requests are longer than its burst.
pub const BYTE_RATE: Rate = Rate::per_second(20_000).burst(40);

/// A handler has been given a request at `now`. No stretch of time that ends with it may have had
/// more requests than the rate allows.
pub fn check_pace(ledger: &mut Ledger, who: usize, now: Instant) {
    let account = &mut ledger.accounts[who];
    // Only accepted connections get the server's rates, and a drain lifts them.
    let is_exempt = account.is_outbound || account.causes.contains("shutdown");
    if ledger.limits.message_rate.is_none() || is_exempt {
        return;
    }
    account.handled_at.push(now);
    let period = Duration::from_secs(1) / MESSAGES_PER_SECOND as u32;
    for (&start, count) in account.handled_at.iter().rev().zip(1..) {
        let time = now - start;
        let most = MESSAGE_BURST + time.as_nanos().div_ceil(period.as_nanos()) as u64;
        check!(ledger, count <= most, "{who} got {count} requests in {time:?}");
    }
}
