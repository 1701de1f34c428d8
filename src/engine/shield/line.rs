//! Counts the browsers that wait their turn, so that each can be shown its place.

use std::collections::BTreeMap;

use crate::engine::time::{Micros, SECOND};

/// A waiting browser asks again this often, so each is counted about once in such a period.
pub const RETURN_AFTER: Micros = 3 * SECOND;

#[derive(Default)]
pub struct Line {
    /// By the second of their tickets, whose lifetime bounds these.
    this_period: BTreeMap<u64, u32>,
    /// The same for the last period, with each count summed over all older tickets.
    last_period: Vec<(u64, u32)>,
    period_ends: Micros,
}

impl Line {
    /// The place, from 1, of a ticket issued at this time. A new one is not counted until it comes back.
    pub fn place(&mut self, issued: Micros, now: Micros) -> u32 {
        if now >= self.period_ends {
            let counted =
                std::mem::take(&mut self.this_period).into_iter().filter(|_| now < self.period_ends + RETURN_AFTER);
            let summed = counted.scan(0, |sum: &mut u32, (second, count)| {
                *sum = sum.saturating_add(count);
                Some((second, *sum))
            });
            (self.last_period, self.period_ends) = (summed.collect(), now + RETURN_AFTER);
        }
        if issued < now {
            let count = self.this_period.entry(issued / SECOND).or_default();
            *count = count.saturating_add(1);
        }
        let older = self.last_period.partition_point(|(second, _)| *second < issued / SECOND);
        self.last_period[..older].last().map_or(0, |(_, sum)| *sum).saturating_add(1)
    }
}
