//! Joining and leaving topics, and what the library reports about both.

use spheromak::{Connection, Lag, Reactor};

use crate::ledger::{Ledger, check};
use crate::program::{LOSSY, TOPICS};

pub fn subscribe(cx: &mut Connection, ledger: &mut Ledger, who: usize, topic: usize) {
    let lag = if topic == LOSSY { Lag::DropOldest { keep_bytes: 300 } } else { Lag::Disconnect };
    let is_new = cx.subscribe_with(TOPICS[topic], lag);
    let expected = !ledger.accounts[who].subscribes_to(topic) && !cx.is_closing();
    check!(ledger, is_new == expected, "subscribing {who} to topic {topic} gave {is_new}");
    if is_new {
        ledger.subscribe(who, topic);
    }
    check_list(cx, ledger, who);
    check_counts(cx, ledger, None);
}

pub fn unsubscribe(cx: &mut Connection, ledger: &mut Ledger, who: usize, topic: usize) {
    let has_left = cx.unsubscribe(TOPICS[topic]);
    let expected = ledger.accounts[who].subscribes_to(topic);
    check!(ledger, has_left == expected, "unsubscribing {who} from topic {topic} gave {has_left}");
    ledger.unsubscribe(who, topic, cx.loop_index());
    check_list(cx, ledger, who);
    check_counts(cx, ledger, None);
}

/// Runs in `on_close`, where the connection still lists its topics but no longer counts in them.
/// Depending on its number it leaves none, some or all of them, and tries to join one.
pub fn leave_at_close(cx: &mut Connection, ledger: &mut Ledger, who: usize) {
    check_counts(cx, ledger, None);
    let choices = who + ledger.events;
    for topic in (0..TOPICS.len()).filter(|topic| choices >> topic & 1 == 1) {
        unsubscribe(cx, ledger, who, topic);
    }
    if choices.is_multiple_of(5) {
        subscribe(cx, ledger, who, choices % TOPICS.len());
    }
}

/// The connection lists exactly its topics, in byte order.
pub fn check_list(cx: &Connection, ledger: &mut Ledger, who: usize) {
    let topics = (0..TOPICS.len()).filter(|&topic| ledger.accounts[who].subscribes_to(topic));
    let mut expected: Vec<_> = topics.map(|topic| TOPICS[topic].as_bytes()).collect();
    expected.sort_unstable();
    let listed: Vec<_> = cx.subscriptions().collect();
    check!(ledger, listed == expected, "{who} lists the topics {listed:?}, not {expected:?}");
}

/// Each topic counts exactly its subscribers that have not closed, wherever they are. The
/// connection `ending` is getting its last callbacks, and may be counted or not.
pub fn check_counts(reactor: &Reactor, ledger: &mut Ledger, ending: Option<usize>) {
    for (topic, name) in TOPICS.iter().enumerate() {
        let open = ledger.accounts.iter().filter(|account| account.closed.is_none());
        let expected = open.filter(|account| account.subscribes_to(topic)).count();
        let may_lack_one = ending.is_some_and(|who| ledger.accounts[who].subscribes_to(topic));
        let count = reactor.subscribers(name);
        let is_right = count == expected || (may_lack_one && count + 1 == expected);
        check!(ledger, is_right, "{name} counts {count} subscribers, not {expected}");
    }
}
