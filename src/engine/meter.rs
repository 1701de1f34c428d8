//! The five algorithms, as arithmetic on one key's state. `fleet/charge.lua` is their twin in Redis.

use std::collections::VecDeque;
use std::time::Duration;

use super::time::{Micros, months_around};
use crate::config::{Algorithm, calendar_months};

/// Rounding slack, as a share of the capacity: a token that is due at 30 s is there at 30 s.
const SLACK: f64 = 1e-12;

/// The size of a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub algorithm: Algorithm,
    pub count: u32,
    pub period: Micros,
    /// The most that can be spent at once: a bucket's burst, or a window's count.
    pub capacity: u32,
}

impl Quota {
    /// The time in which a bucket regains `tokens`.
    pub fn time_for(&self, tokens: f64) -> f64 {
        tokens * self.period as f64 / f64::from(self.count)
    }

    /// The calendar months that a fixed window lasts, if its period is months or years.
    pub fn months(&self) -> Option<u64> {
        calendar_months(Duration::from_micros(self.period)).filter(|_| self.algorithm == Algorithm::FixedWindow)
    }

    /// The start and the end of the window that holds `now`.
    fn window(&self, now: Micros) -> (Micros, Micros) {
        let start = now - now % self.period;
        self.months().and_then(|months| months_around(now, months)).unwrap_or((start, start + self.period))
    }

    fn slack(&self) -> f64 {
        f64::from(self.capacity) * SLACK
    }
}

impl From<&Quota> for crate::config::Rate {
    fn from(quota: &Quota) -> Self {
        Self { count: quota.count, period: Duration::from_micros(quota.period) }
    }
}

/// What a budget says to a charge.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub allowed: bool,
    /// Whole tokens left, after the charge if it was allowed.
    pub remaining: u32,
    /// Allowed: the time until more quota arrives. Refused: the time until this charge would pass.
    pub wait: Micros,
    /// How long a leaky bucket holds the request.
    pub hold: Micros,
}

/// What one key has spent. It names no size, so it outlives a change of rate or burst.
#[derive(Clone, Debug)]
pub enum Meter {
    Bucket { used: f64, at: Micros },
    Window { start: Micros, count: u32, previous: u32 },
    Log(Box<Hits>),
}

/// One stamp for each token spent, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Hits(VecDeque<Micros>);

impl Meter {
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => Meter::Bucket { used: 0.0, at: 0 },
            Algorithm::FixedWindow | Algorithm::SlidingWindow => Meter::Window { start: 0, count: 0, previous: 0 },
            Algorithm::SlidingLog => Meter::Log(Box::default()),
        }
    }

    /// Says whether `cost` fits, and spends it if so and `spend` is set.
    pub fn charge(&mut self, quota: &Quota, cost: u32, now: Micros, spend: bool) -> Reading {
        let now = self.advance(quota, now);
        let used = self.used(quota, now);
        let room = f64::from(quota.capacity) + quota.slack() - used;
        if room < f64::from(cost) {
            return Reading { allowed: false, remaining: room as u32, wait: self.wait_for(quota, cost, now), hold: 0 };
        }
        let remaining = (room - f64::from(cost)) as u32;
        let hold = if quota.algorithm == Algorithm::LeakyBucket { quota.time_for(used) as Micros } else { 0 };
        if !spend {
            return Reading { allowed: true, remaining, wait: 0, hold };
        }
        match self {
            Meter::Bucket { used, .. } => *used += f64::from(cost),
            Meter::Window { count, .. } => *count += cost,
            Meter::Log(hits) => hits.0.extend(std::iter::repeat_n(now, cost as usize)),
        }
        Reading { allowed: true, remaining, wait: self.wait_for(quota, remaining + 1, now), hold }
    }

    /// Takes back a charge that was made at `charged_at`.
    pub fn refund(&mut self, quota: &Quota, cost: u32, charged_at: Micros, now: Micros) {
        self.advance(quota, now);
        match self {
            Meter::Bucket { used, .. } => *used = (*used - f64::from(cost)).max(0.0),
            Meter::Window { start, count, .. } if charged_at >= *start => *count = count.saturating_sub(cost),
            Meter::Window { start, previous, .. } if charged_at + quota.period >= *start => {
                *previous = previous.saturating_sub(cost)
            }
            Meter::Window { .. } => {}
            Meter::Log(hits) if charged_at + quota.period > now => {
                let first = hits.0.partition_point(|hit| *hit < charged_at);
                hits.0.drain(first..hits.0.len().min(first + cost as usize));
            }
            Meter::Log(_) => {}
        }
    }

    /// Lets a bucket show at least `floor` as spent.
    pub fn raise(&mut self, quota: &Quota, floor: f64, now: Micros) {
        self.advance(quota, now);
        if let Meter::Bucket { used, .. } = self {
            *used = used.max(floor.min(quota.capacity.into()));
        }
    }

    /// The share of the capacity that is spent, and the time until none of it is. Call it after a
    /// charge at the same `now`.
    pub fn pressure(&self, quota: &Quota, now: Micros) -> (f64, Micros) {
        (self.used(quota, now) / f64::from(quota.capacity), self.wait_for(quota, quota.capacity, now))
    }

    /// The hits that a log has memory for.
    pub fn stored_hits(&self) -> usize {
        if let Meter::Log(hits) = self { hits.0.capacity() } else { 0 }
    }

    /// Forgets what has run out, and returns the time to go by: threads read the clock before they
    /// take the lock, so `now` may be a little behind the last charge.
    #[inline(always)]
    fn advance(&mut self, quota: &Quota, now: Micros) -> Micros {
        match self {
            Meter::Bucket { used, at } => {
                let regained = now.saturating_sub(*at) as f64 * f64::from(quota.count) / quota.period as f64;
                *used = (used.min(quota.capacity.into()) - regained).max(0.0);
                *at = now.max(*at);
                *at
            }
            Meter::Window { start, count, previous } => {
                let now = now.max(*start);
                let current = quota.window(now).0;
                if *start < current {
                    *previous = if *start + quota.period >= current { *count } else { 0 };
                    *count = 0;
                }
                *start = current;
                now
            }
            Meter::Log(hits) => {
                let now = now.max(hits.0.back().copied().unwrap_or(0));
                let expired = hits.0.partition_point(|hit| hit + quota.period <= now);
                hits.0.drain(..expired);
                now
            }
        }
    }

    fn used(&self, quota: &Quota, now: Micros) -> f64 {
        match self {
            Meter::Bucket { used, .. } => *used,
            Meter::Window { count, .. } if quota.algorithm == Algorithm::FixedWindow => f64::from(*count),
            Meter::Window { start, count, previous } => {
                let left = quota.period.saturating_sub(now.saturating_sub(*start));
                f64::from(*previous) * left as f64 / quota.period as f64 + f64::from(*count)
            }
            Meter::Log(hits) => hits.0.len() as f64,
        }
    }

    /// The time until `tokens` are free.
    #[inline(always)]
    fn wait_for(&self, quota: &Quota, tokens: u32, now: Micros) -> Micros {
        let spare = quota.capacity.saturating_sub(tokens);
        // Half the slack, so that a request that waits this long is surely within the whole of it.
        let target = f64::from(spare) + quota.slack() / 2.0;
        if self.used(quota, now) <= target {
            return 0;
        }
        match self {
            Meter::Bucket { used, .. } => rounded_up(quota.time_for(used - target)),
            Meter::Window { start, count, previous } => {
                let (period, count) = (quota.period as f64, f64::from(*count));
                let from_start = match quota.algorithm {
                    Algorithm::FixedWindow => (quota.window(*start).1 - start) as f64,
                    _ if count <= target => period * (1.0 - (target - count) / f64::from(*previous)),
                    _ => period * (2.0 - target / count),
                };
                (start + rounded_up(from_start)).saturating_sub(now)
            }
            Meter::Log(hits) => {
                let last_to_leave = hits.0.iter().rev().nth(spare as usize);
                last_to_leave.map_or(0, |hit| (hit + quota.period).saturating_sub(now))
            }
        }
    }
}

/// `f64::ceil` is a call into libm on x86-64.
fn rounded_up(time: f64) -> Micros {
    let whole = time as i64;
    whole.max(0) as Micros + Micros::from((whole as f64) < time)
}
