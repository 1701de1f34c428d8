//! Keeps one client, or long polls from many, from holding all of an origin's places while others wait.
//!
//! A client that has many requests open waits behind those that have few. Under `max_concurrent`, overdue requests
//! may keep three quarters of the places once others have had to wait for them. Beyond that they are displaced, and
//! requests like them are refused.

use std::collections::HashMap;

use super::brake::LONGEST_WORK;
use super::holders::{Holders, REMEMBERED_FOR};
use super::terms::{Slot, Target, Turn};
use super::{ConcurrencyLimiter, Route};
use crate::engine::shield::rank::{Rank, Tier};
use crate::engine::shield::tick::since;
use crate::engine::time::Micros;

/// The open requests that any client may have without falling behind.
const USUAL_SHARE: usize = 8;
/// In seconds. A request is long at four times its route's usual time, but no sooner than the first of these. The
/// second is for a route that has not answered yet.
const LONG_AFTER: (f64, f64) = (0.5, 2.0);
const MAX_DISPLACED: usize = 256;

pub(super) fn reserve(max: usize) -> usize {
    max.div_ceil(4).min(max.saturating_sub(1))
}

impl<W> ConcurrencyLimiter<W> {
    pub fn is_displaced(&self, slot: Slot) -> bool {
        self.holders.displaced.contains(&slot.1)
    }

    /// Whether any request has been displaced since the last call.
    pub fn has_displaced(&mut self) -> bool {
        std::mem::take(&mut self.holders.has_news)
    }

    /// A reader's standing is spent by what it asks already.
    pub(super) fn rank_fairly(&self, target: Target, rank: Rank) -> Rank {
        let share = self.rules.max_concurrent.map_or(USUAL_SHARE, |max| (max / 2).clamp(1, USUAL_SHARE));
        match self.holders.open.get(&target.client).filter(|_| rank.tier == Tier::Newcomer) {
            Some(open) if *open >= share => rank.behind(2.0 * ((open + 1) as f32 / share as f32).log2()),
            // This only breaks ties.
            Some(open) => rank.behind(*open as f32 / 256.0),
            None => rank,
        }
    }

    /// Anyone can make a path slow, so that alone counts against neither a reader nor a path that is also quick.
    pub(super) fn is_like_a_long_one(&self, Target { route, path, client, .. }: Target, rank: Rank) -> bool {
        let long = &self.holders.long;
        let is_quick_too = || self.routes.get(&route).is_some_and(|route| route.lane.was_answered(path));
        !long.is_empty()
            && (long.contains_key(&client)
                || long.contains_key(&(client ^ path))
                || (long.contains_key(&path) && rank.tier != Tier::Reader && !is_quick_too()))
    }

    pub(super) fn is_kept_out(&self, target: Target, rank: Rank, now: Micros) -> bool {
        now < self.holders.reserved_until
            && self.rules.max_concurrent.is_some_and(|max| self.holders.long_flights >= max - reserve(max))
            && self.is_like_a_long_one(target, rank)
    }

    pub(super) fn watch_long_flights(&mut self, now: Micros) {
        self.holders.long.retain(|_, until| now < *until);
        let Some(max) = self.rules.max_concurrent else { return };
        let overdue = self.remember_overdue(max, now);
        let waiters = self.routes.iter().flat_map(|(id, Route { queue, .. })| {
            queue.waiters.iter().map(|(ticket, waiter)| (Turn(*id, *ticket), waiter.target))
        });
        let (long, others): (Vec<_>, Vec<_>) =
            waiters.partition(|(Turn(_, (rank, _)), target)| self.is_like_a_long_one(*target, *rank));
        let excess = self.holders.long_flights.saturating_sub(max - reserve(max));
        if excess > 0 && !others.is_empty() && self.flights.len() >= max {
            self.holders.reserved_until = now + REMEMBERED_FOR;
            let count = excess.min(others.len()).min(reserve(max).saturating_sub(self.holders.in_vain));
            for key in overdue.into_iter().take(count) {
                self.displace(key);
            }
        }
        for (turn, target) in long {
            if self.is_kept_out(target, turn.1.0, now) {
                self.dequeue(turn);
            }
        }
    }

    /// Returns those that can give way: of the client with the most first, and of those the youngest.
    fn remember_overdue(&mut self, max: usize, now: Micros) -> Vec<usize> {
        let (mut overdue, mut by_client) = (Vec::new(), HashMap::<u64, usize>::new());
        for (key, flight) in &mut self.flights {
            let Target { route, path, client, is_safe } = flight.target;
            let usual = self.routes.get(&route).and_then(|route| route.lane.pace());
            if since(flight.sent, now) <= usual.map_or(LONG_AFTER.1, |usual| (4.0 * usual).max(LONG_AFTER.0)) {
                continue;
            }
            self.holders.long_flights += usize::from(!std::mem::replace(&mut flight.is_long, true));
            let count = by_client.entry(client).or_default();
            *count += 1;
            for key in [path, client ^ path].into_iter().chain((*count > reserve(max).max(1)).then_some(client)) {
                self.holders.remember(key, now);
            }
            if flight.answered.is_none() && !flight.is_abandoned {
                overdue.push((client, is_safe, flight.sent, key));
            }
        }
        // The origin may be acting on a write, so that is left alone unless it is plainly no ordinary one.
        overdue.retain(|(client, is_safe, sent, _)| {
            *is_safe || by_client[client] > reserve(max).max(1) || since(*sent, now) > LONGEST_WORK
        });
        overdue.sort_unstable_by_key(|(client, is_safe, sent, _)| (by_client[client], *is_safe, *sent));
        overdue.into_iter().rev().map(|(.., key)| key).collect()
    }

    fn displace(&mut self, key: usize) {
        let Some(flight) = self.flights.get(key) else { return };
        let Holders { displaced, in_vain, has_news, .. } = &mut self.holders;
        displaced.insert(0, flight.id);
        displaced.truncate(MAX_DISPLACED);
        (*in_vain, *has_news) = (*in_vain + 1, true);
        if let Some(route) = self.routes.get_mut(&flight.target.route) {
            route.lane.uncount(flight.number);
        }
        self.land(key);
    }
}
