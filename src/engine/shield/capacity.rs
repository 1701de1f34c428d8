//! Finds how much an origin can carry, from how it answers.
//!
//! There is no limit until the origin shows distress. From then on the limit is twice the work that
//! it gets done: its answers, each weighed by what its route takes when the origin is at ease. An
//! origin that keeps up therefore has its limit doubled, and one that is saturated keeps about as
//! many requests waiting as it has workers.

use std::collections::VecDeque;

use super::{TICK, TICKS_IN_A_SECOND};
use crate::engine::time::{Micros, SECOND};

/// Seconds of calm that say what is usual. The newest are left out: they may be a flood's first.
const USUAL_OVER: usize = 60;
const USUAL_LAG: usize = 2;
const MIN_LIMIT: f64 = 4.0;
/// Work is measured over this many ticks, or for a slow origin over two of its answers.
const MIN_WINDOW: usize = 3;
const MAX_WINDOW: usize = 40;
/// With no more demand than usual, distress must last this many ticks, and grow, to count. An origin
/// that has only become slower is not helped by a limit.
const SLOW_ONSET: usize = 15;
/// A limit is kept this long after it last held anything back, ready for the flood's next wave.
const REMEMBER_FOR: Micros = 600 * SECOND;
/// After errors the limit stays put for this long, and twice as long each time that they return.
const FIRST_REST: Micros = 5 * SECOND;
const LONGEST_REST: Micros = 60 * SECOND;

/// What happened to one upstream in one tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tick {
    /// Requests that wanted the origin, whether they got it or not.
    pub demand: u32,
    pub answers: u32,
    pub failures: u32,
    /// The sum of the usual latencies of the answers' routes.
    pub work: Micros,
    pub in_flight: u32,
    /// In flight for far longer than their routes usually take.
    pub overdue: u32,
    /// The limit held a request back.
    pub limited: bool,
}

#[derive(Default)]
pub struct Capacity {
    /// Newest first.
    ticks: VecDeque<Tick>,
    ticks_seen: usize,
    /// Demand and requests in flight in each calm second, newest first.
    calm_seconds: VecDeque<(f64, f64)>,
    usual_demand: f64,
    usual_in_flight: f64,
    distressed_for: usize,
    limit: Option<f64>,
    last_needed: Micros,
    /// Set once the origin has met overload with errors, not with a queue: when the limit may next
    /// rise by one, and the length of the last rest.
    brittle: Option<(Micros, Micros)>,
}

impl Capacity {
    pub fn limit(&self) -> Option<usize> {
        self.limit.map(|limit| limit as usize)
    }

    /// Up to this many requests in flight, a latency is the route's own and not a queue's.
    pub fn at_ease(&self) -> usize {
        match self.limit {
            Some(_) => self.floor() as usize,
            None => (self.usual_in_flight * 2.0) as usize + 8,
        }
    }

    /// Returns whether the origin is in distress. `calm` says whether this is a time to learn from.
    pub fn tick(&mut self, tick: Tick, calm: bool, now: Micros) -> bool {
        self.ticks.push_front(tick);
        self.ticks.truncate(MAX_WINDOW);
        self.ticks_seen += 1;
        if self.ticks_seen.is_multiple_of(TICKS_IN_A_SECOND) && calm && self.distressed_for == 0 {
            self.learn_what_is_usual();
        }

        let (answers, failures) =
            (self.sum(MIN_WINDOW, |tick| tick.answers.into()), self.sum(MIN_WINDOW, |tick| tick.failures.into()));
        let failing = failures >= 3.0 && failures > (answers + failures) * 0.1 && tick.failures > 0;
        let backlogged =
            f64::from(tick.overdue) >= (self.usual_in_flight * 2.0).max(8.0) && tick.overdue * 5 >= tick.in_flight;
        let surging =
            self.sum(MIN_WINDOW, |tick| tick.demand.into()) > self.usual_demand * MIN_WINDOW as f64 * 1.5 + 10.0;
        self.distressed_for = if backlogged { self.distressed_for + 1 } else { 0 };
        let second_ago = self.ticks.get(TICKS_IN_A_SECOND).map_or(0, |tick| tick.in_flight);
        let overloaded = backlogged
            && (surging || (self.distressed_for >= SLOW_ONSET && tick.in_flight > second_ago + second_ago / 4));

        if failing && surging {
            self.back_off(now);
        } else if overloaded || tick.limited {
            self.follow_work(now);
        } else if now > self.last_needed + REMEMBER_FOR {
            (self.limit, self.brittle) = (None, None);
        }
        overloaded || (failing && (surging || failures > answers))
    }

    fn follow_work(&mut self, now: Micros) {
        let wanted = (self.work() * 2.0 + 2.0).max(self.floor());
        self.limit = Some(match (self.limit, &mut self.brittle) {
            (Some(limit), Some((next_rise, _))) if now < *next_rise => limit,
            (Some(limit), Some((next_rise, _))) => {
                *next_rise = now + SECOND;
                wanted.min(limit + (limit / 16.0).max(1.0))
            }
            _ => wanted,
        });
        self.last_needed = now;
    }

    /// An origin that fails what it cannot take must be sent no more than it gets done.
    fn back_off(&mut self, now: Micros) {
        let done = self.work().max(self.floor());
        self.limit = Some(self.limit.map_or(done, |limit| done.min(limit - 1.0).max(self.floor())));
        let rest = match self.brittle {
            Some((next_rise, rest)) if next_rise > now + SECOND => rest,
            Some((_, rest)) => (rest * 2).min(LONGEST_REST),
            None => FIRST_REST,
        };
        (self.brittle, self.last_needed) = (Some((now + rest, rest)), now);
    }

    /// How many of the origin's workers its recent answers kept busy.
    fn work(&self) -> f64 {
        let latency =
            self.sum(MAX_WINDOW, |tick| tick.work as f64) / self.sum(MAX_WINDOW, |tick| tick.answers.into()).max(1.0);
        let window = ((latency * 2.0 / TICK as f64).ceil() as usize).clamp(MIN_WINDOW, MAX_WINDOW);
        self.sum(window, |tick| tick.work as f64) / (window as f64 * TICK as f64)
    }

    /// The origin can carry at least what it usually does.
    fn floor(&self) -> f64 {
        (self.usual_in_flight * 1.5).max(MIN_LIMIT)
    }

    fn learn_what_is_usual(&mut self) {
        let mean = |read: fn(&Tick) -> f64| self.sum(TICKS_IN_A_SECOND, read) / TICKS_IN_A_SECOND as f64;
        self.calm_seconds.push_front((mean(|tick| tick.demand.into()), mean(|tick| tick.in_flight.into())));
        self.calm_seconds.truncate(USUAL_OVER);
        let seconds = || self.calm_seconds.iter().skip(USUAL_LAG);
        (self.usual_demand, self.usual_in_flight) =
            (median(seconds().map(|second| second.0)), median(seconds().map(|second| second.1)));
    }

    fn sum(&self, ticks: usize, read: impl Fn(&Tick) -> f64) -> f64 {
        self.ticks.iter().take(ticks).map(read).sum()
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
