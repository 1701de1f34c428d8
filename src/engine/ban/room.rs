//! Which records give way when the table of bans is full.
//!
//! The table is counted as a whole and not by shard, so that what fitted before a restart fits after it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::record::Ban;
use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, SECOND};

/// Who wants a place.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// A new automatic ban.
    Automatic,
    /// An automatic ban that has been issued before, here or elsewhere. It may use the reserve.
    Known,
    /// It may use the reserve, and then the places of the automatic bans that end soonest.
    Operator,
}

pub struct Room {
    capacity: usize,
    /// After a search for room that found little, by whether it was an operator's.
    next_search: [AtomicU64; 2],
    /// Bans that found no place, or lost theirs while in force.
    pub dropped: AtomicU64,
}

impl Room {
    pub fn new(capacity: usize) -> Self {
        Room { capacity, next_search: Default::default(), dropped: AtomicU64::new(0) }
    }

    /// The capacity, and its reserve.
    pub fn most(&self) -> usize {
        self.capacity + self.capacity / 8
    }

    /// Whether there is a place for one more record, once those that are worth least have gone.
    pub fn make(&self, table: &Table<Ban>, claim: Claim, now: Micros) -> bool {
        let ceiling = if claim == Claim::Automatic { self.capacity } else { self.most() };
        let next_search = &self.next_search[usize::from(claim == Claim::Operator)];
        if table.weight() >= ceiling && now >= next_search.load(Relaxed) {
            self.thin(table, ceiling, claim, now);
            if table.weight() + self.step() > ceiling {
                next_search.store(now + SECOND, Relaxed);
            }
        }
        table.weight() < ceiling
    }

    /// The least that a search frees, so that many records share its cost.
    fn step(&self) -> usize {
        self.capacity.div_ceil(64)
    }

    fn thin(&self, table: &Table<Ban>, ceiling: usize, claim: Claim, now: Micros) {
        let (mut meaningful, mut candidates) = (0usize, Vec::new());
        table.visit(now, |ban| {
            meaningful += 1;
            if now >= ban.until || (claim == Claim::Operator && ban.is_automatic()) {
                candidates.push((ban.worth(now).to_bits(), ban.until, ban.client));
            }
        });
        candidates.sort_unstable();
        candidates.truncate((meaningful + self.step()).saturating_sub(ceiling));
        self.dropped.fetch_add(candidates.iter().filter(|(_, until, _)| now < *until).count() as u64, Relaxed);
        let losers: HashSet<_> = candidates.into_iter().map(|(_, until, client)| (until, client)).collect();
        table.retain(|ban| ban.worth(now) > 0.0 && !losers.contains(&(ban.until, ban.client)));
    }
}
