//! Choosing which connections to close when memory is short. It only computes.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{LEAST_ALLOWANCE_BYTES, Standing};
use crate::directory::ConnId;

/// What is under way and has not moved for this long is stuck.
const STUCK_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shortage {
    /// The total is over the limit, so someone must go.
    OverLimit,
    /// The total is within the limit, but so near it that new clients are waiting.
    ClientsWait,
    /// The same, and they have waited for long.
    ClientsAreShutOut,
}

impl Shortage {
    /// The most that may stay held for the shortage to be over.
    pub(super) fn bearable_bytes(self, limit_bytes: usize) -> usize {
        match self {
            Self::OverLimit => limit_bytes,
            Self::ClientsWait | Self::ClientsAreShutOut => roomy_bytes(limit_bytes),
        }
    }
}

/// With no more than this held, the server accepts clients again.
fn roomy_bytes(limit_bytes: usize) -> usize {
    limit_bytes / 8 * 7
}

/// A connection with a tab.
pub(super) struct Holder {
    pub(super) id: ConnId,
    standing: Standing,
    /// All that it keeps alive.
    size_bytes: usize,
    /// What closing it is expected to free.
    pub(super) freed_bytes: usize,
}

impl Holder {
    pub(super) fn new(id: ConnId, standing: Standing) -> Self {
        Self { id, standing, size_bytes: standing.own_bytes, freed_bytes: standing.own_bytes }
    }

    /// Takes its shared bytes into account. The server has `all_shared_bytes`, each counted once.
    pub(super) fn weigh_shared(&mut self, all_shared_bytes: usize, sole_share: f64) {
        // One queue can hold the same bytes many times.
        let shared_bytes = self.standing.shared_bytes.min(all_shared_bytes);
        self.size_bytes += shared_bytes;
        self.freed_bytes += (shared_bytes as f64 * sole_share) as usize;
    }

    /// Whether it may be closed for clients that wait. A server that is full of modest clients is simply full.
    fn yields_to_clients(&self, shortage: Shortage, limit_bytes: usize, now: u64) -> bool {
        let is_large = self.rank_bytes(now) > limit_bytes / 256;
        let is_in_the_way = self.standing.is_under_way || shortage == Shortage::ClientsAreShutOut;
        !self.standing.is_outbound && (self.is_behind(now) || (is_large && is_in_the_way))
    }

    /// A healthy connection does not choose its TLS state, nor the size of the spare buffer that it is lent.
    fn rank_bytes(&self, now: u64) -> usize {
        let excused_bytes = if self.is_behind(now) { 0 } else { self.standing.slack_bytes };
        self.size_bytes.saturating_sub(excused_bytes)
    }

    /// Whether it has lately made progress with one message.
    fn is_moving(&self, now: u64) -> bool {
        now - self.standing.moved_at < STUCK_NS && !self.standing.is_piling_up
    }

    /// Whether its peer does not keep up, or has stopped in the middle of a message.
    fn is_behind(&self, now: u64) -> bool {
        self.standing.is_under_way && !self.is_moving(now)
    }
}

/// The part of a holder's shared bytes that closing it frees on average: all if no two hold the
/// same, and a hundredth if a hundred do.
pub(super) fn sole_share(holders: &[Holder], all_shared_bytes: usize) -> f64 {
    let held = holders.iter().map(|holder| holder.standing.shared_bytes.min(all_shared_bytes));
    (all_shared_bytes as f64 / held.sum::<usize>().max(1) as f64).min(1.0)
}

/// Returns the positions in `holders` of those to close, when the server holds `held_bytes`.
pub(super) fn choose(
    holders: &[Holder],
    shortage: Shortage,
    held_bytes: usize,
    limit_bytes: usize,
    now: u64,
) -> Vec<usize> {
    let now = holders.iter().map(|holder| holder.standing.moved_at).fold(now, u64::max);
    let is_behind = |at: &usize| holders[*at].is_behind(now);
    let excess_bytes = held_bytes - shortage.bearable_bytes(limit_bytes);
    let is_enough = |order: &[usize]| {
        order.iter().map(|&at| holders[at].freed_bytes).sum::<usize>() >= excess_bytes
    };

    // Closing a healthy connection that holds next to nothing would not help.
    let trifling_bytes = LEAST_ALLOWANCE_BYTES.min(limit_bytes / 256);
    let matters = |at: &usize| is_behind(at) || holders[*at].rank_bytes(now) > trifling_bytes;
    let mut order: Vec<_> = (0..holders.len()).filter(matters).collect();
    order.sort_by_key(|&at| {
        (holders[at].standing.is_outbound, Reverse(holders[at].rank_bytes(now)))
    });
    if shortage != Shortage::OverLimit {
        order.retain(|&at| holders[at].yields_to_clients(shortage, limit_bytes, now));
    }

    // One large message gets through, if the room for it can be had from those who are behind.
    if let Some(largest) = order.first()
        && holders[*largest].is_moving(now)
    {
        let is_client = |at: &usize| !holders[*at].standing.is_outbound;
        let behind: Vec<_> = order.iter().copied().filter(is_behind).filter(is_client).collect();
        if is_enough(&behind) {
            order = behind;
        } else if shortage == Shortage::ClientsWait
            && holders[*largest].size_bytes > limit_bytes / 2
        {
            // The new clients can wait for that one message.
            order.clear();
        }
    }
    if shortage != Shortage::OverLimit && !is_enough(&order) {
        return Vec::new();
    }

    // A little more is freed than must be, so that the next charge does not start this all again.
    let safe_bytes = shortage.bearable_bytes(limit_bytes).min(limit_bytes - limit_bytes / 64);
    let (mut chosen, mut left_bytes) = (Vec::new(), held_bytes);
    for at in order {
        let goal_bytes = match &holders[at] {
            holder if holder.standing.is_outbound => limit_bytes,
            holder if holder.is_behind(now) => roomy_bytes(limit_bytes),
            _ => safe_bytes,
        };
        if left_bytes <= goal_bytes {
            break;
        }
        left_bytes = left_bytes.saturating_sub(holders[at].freed_bytes);
        chosen.push(at);
    }
    chosen
}

/// Adds the largest holders of a shared backlog until `count` are chosen. A backlog is freed only with
/// the last of its holders, so each round that has not helped is followed by one that closes twice as many.
pub(super) fn add_fellow_sharers(holders: &[Holder], chosen: &mut Vec<usize>, count: usize) {
    let is_chosen: BTreeSet<_> = chosen.iter().copied().collect();
    let is_fellow = |at: &usize| {
        let Standing { own_bytes, shared_bytes, is_piling_up, is_outbound, .. } =
            holders[*at].standing;
        is_piling_up && !is_outbound && shared_bytes > own_bytes && !is_chosen.contains(at)
    };
    let mut fellows: Vec<_> = (0..holders.len()).filter(is_fellow).collect();
    fellows.sort_by_key(|&at| Reverse(holders[at].size_bytes));
    chosen.extend(fellows.into_iter().take(count.saturating_sub(chosen.len())));
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 6400;
    const NOW: u64 = 10 * STUCK_NS;

    fn holder(own_bytes: usize, change: impl FnOnce(&mut Standing)) -> Holder {
        let mut standing =
            Standing { own_bytes, is_under_way: true, moved_at: NOW, ..Standing::default() };
        change(&mut standing);
        Holder::new(ConnId::from_bits(0), standing)
    }

    fn moving(bytes: usize) -> Holder {
        holder(bytes, |_| {})
    }

    fn stuck(bytes: usize) -> Holder {
        holder(bytes, |standing| standing.moved_at = 0)
    }

    fn idle(bytes: usize) -> Holder {
        holder(bytes, |standing| (standing.is_under_way, standing.moved_at) = (false, 0))
    }

    fn chosen(shortage: Shortage, holders: &[Holder]) -> Vec<usize> {
        let held_bytes = holders.iter().map(|holder| holder.freed_bytes).sum();
        choose(holders, shortage, held_bytes, LIMIT, NOW)
    }

    #[test]
    fn the_largest_goes_first() {
        assert_eq!(chosen(Shortage::OverLimit, &[stuck(2000), stuck(3000), moving(1500)]), [1]);
        assert_eq!(chosen(Shortage::OverLimit, &[stuck(2000), idle(3000), moving(1500)]), [1]);
    }

    #[test]
    fn a_backlog_goes_before_smaller_holders_that_are_stuck() {
        let piling = holder(4000, |standing| standing.is_piling_up = true);
        assert_eq!(chosen(Shortage::OverLimit, &[stuck(1500), piling, stuck(1500)]), [1]);
    }

    #[test]
    fn one_large_message_displaces_the_stuck_but_not_the_healthy() {
        assert_eq!(chosen(Shortage::OverLimit, &[moving(4000), idle(1500), stuck(1400)]), [2]);
        assert_eq!(chosen(Shortage::OverLimit, &[moving(4000), idle(2500), stuck(50)]), [0]);
    }

    #[test]
    fn a_spare_buffer_does_not_count_against_a_healthy_borrower() {
        let borrower = holder(4000, |standing| standing.slack_bytes = 3990);
        assert_eq!(chosen(Shortage::OverLimit, &[borrower, idle(2500)]), [1]);
    }

    #[test]
    fn nobody_healthy_is_closed_for_memory_that_no_connection_holds() {
        assert_eq!(choose(&[moving(1), stuck(1)], Shortage::OverLimit, 2 * LIMIT, LIMIT, NOW), [1]);
    }

    #[test]
    fn outbound_connections_go_last() {
        let upstream = || holder(6000, |standing| standing.is_outbound = true);
        assert_eq!(chosen(Shortage::OverLimit, &[upstream(), stuck(500)]), [1]);
        assert_eq!(chosen(Shortage::OverLimit, &[upstream(), stuck(500), upstream()]), [1, 0]);
    }

    #[test]
    fn waiting_clients_displace_only_those_who_keep_them_out() {
        assert_eq!(chosen(Shortage::ClientsWait, &[idle(5000), stuck(1200)]), [1]);
        assert_eq!(chosen(Shortage::ClientsWait, &[idle(6100), moving(100)]), []);
        assert_eq!(chosen(Shortage::ClientsAreShutOut, &[idle(6100), moving(100)]), [0]);
        assert_eq!(chosen(Shortage::ClientsAreShutOut, &[(); 310].map(|()| idle(20))), []);
        assert_eq!(chosen(Shortage::ClientsWait, &[moving(6200)]), []);
    }
}
