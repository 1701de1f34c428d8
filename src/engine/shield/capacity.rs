//! Finds how much an origin can carry, from how it answers.
//!
//! There is no limit until the origin shows distress. From then on the limit is twice the work that
//! it gets done: its answers, each weighed by what its route takes when the origin is at ease. An
//! origin that keeps up therefore has its limit doubled, and one that is saturated keeps about as
//! many requests waiting as it has workers.

use std::collections::VecDeque;

use super::tick::{TICK, TICKS_IN_A_SECOND};
use crate::engine::time::{Micros, SECOND};

/// Seconds of calm that say what is usual. The newest are left out: they may be a flood's first.
const USUAL_OVER: usize = 60;
const USUAL_LAG: usize = 2;
const MIN_LIMIT: f64 = 4.0;
/// Work is measured over this many ticks, or for a slow origin over two of its answers.
const MIN_WINDOW: usize = 3;
const MAX_WINDOW: usize = 40;
/// With no more demand than usual, a backlog must last this many ticks, and still be growing, to count.
/// An origin that has only become slower is not helped by a limit.
const SLOW_ONSET: usize = 25;
/// A limit is kept this long after it last held anything back, ready for the flood's next wave.
const REMEMBER_FOR: Micros = 600 * SECOND;
/// A limit that has held nothing back for this long is only a memory, and yields to ordinary demand.
const IDLE_AFTER: Micros = 10 * SECOND;
/// Fewer failures than this may be chance.
pub const TELLING_FAILURES: u32 = 3;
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
    pub work: f64,
    /// The sum of their squares.
    pub work_squared: f64,
    /// Those whose client has left, or is still sending, are not counted.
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
    brittle: Option<Brittle>,
}

/// An origin that meets overload with errors, not with a queue. Its limit is raised by trial.
#[derive(Clone, Copy)]
struct Brittle {
    next_rise: Micros,
    rest: Micros,
    /// The limit before the rise that is on trial.
    proven: f64,
    /// It doubles with each rise that the origin bears.
    step: f64,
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

    /// For how many ticks the origin has had a backlog.
    pub fn backlog_ticks(&self) -> usize {
        self.distressed_for
    }

    /// Whether the limit can fall no further.
    pub fn is_at_floor(&self) -> bool {
        self.limit().is_some_and(|limit| limit <= self.floor() as usize)
    }

    /// Returns whether the origin is in distress. `calm` says whether this is a time to learn from.
    pub fn tick(&mut self, tick: Tick, calm: bool, now: Micros) -> bool {
        self.ticks.push_front(tick);
        self.ticks.truncate(MAX_WINDOW);
        self.ticks_seen += 1;

        let (answers, failures) =
            (self.sum(MIN_WINDOW, |tick| tick.answers.into()), self.sum(MIN_WINDOW, |tick| tick.failures.into()));
        let failing = failures >= TELLING_FAILURES.into() && failures > (answers + failures) * 0.1 && tick.failures > 0;
        // Where latencies have a long tail, much of what is in flight is always overdue, but the work accounts for it.
        let backlogged = f64::from(tick.overdue) >= (self.usual_in_flight * 2.0).max(8.0)
            && tick.overdue * 5 >= tick.in_flight
            && f64::from(tick.in_flight) > self.work() * 2.0;
        let surging =
            self.sum(MIN_WINDOW, |tick| tick.demand.into()) > self.usual_demand * MIN_WINDOW as f64 * 1.5 + 10.0;
        self.distressed_for = if backlogged { self.distressed_for + 1 } else { 0 };
        // To a node that has just started, all demand is a surge.
        let knows_usual = self.calm_seconds.len() > USUAL_LAG;
        let overloaded =
            backlogged && ((surging && knows_usual) || (self.distressed_for >= SLOW_ONSET && self.backlog_grows()));

        let idle_for = now.saturating_sub(self.last_needed);
        // An origin that answers nothing is down, which says nothing of what it can carry.
        if failing && surging && answers > 0.0 {
            self.back_off(tick.in_flight, now);
        } else if overloaded || (tick.limited && (surging || !calm || idle_for < IDLE_AFTER)) {
            self.follow_work(now);
        } else if tick.limited || idle_for > REMEMBER_FOR {
            (self.limit, self.brittle) = (None, None);
        }
        if self.ticks_seen.is_multiple_of(TICKS_IN_A_SECOND) && calm && !overloaded {
            self.learn_what_is_usual();
        }
        overloaded || (failing && (surging || failures > answers))
    }

    /// Takes back a rise that the origin has met with failures. It cannot wait for the tick: a place that
    /// fails at once is free again at once, and would spend the whole queue.
    pub fn end_trial(&mut self, now: Micros) {
        if let Some(brittle) = self.brittle.filter(|brittle| self.limit > Some(brittle.proven)) {
            self.rest_at(brittle.proven, now);
        }
    }

    /// In each of the last two seconds, by more than chance would have it.
    fn backlog_grows(&self) -> bool {
        let ago = |seconds| self.ticks.get(seconds * TICKS_IN_A_SECOND).map_or(0.0, |tick| f64::from(tick.in_flight));
        (0..2).all(|second| ago(second) - ago(second + 1) > 3.0 * ago(second + 1).sqrt() + 4.0)
    }

    fn follow_work(&mut self, now: Micros) {
        let wanted = (self.work() * 2.0 + 2.0).max(self.floor());
        let saturated = self.ticks.iter().take(MIN_WINDOW).all(|tick| tick.limited);
        self.limit = Some(match (self.limit, &mut self.brittle) {
            (Some(limit), Some(brittle)) if now < brittle.next_rise => limit,
            (Some(limit), Some(brittle)) => {
                let next = wanted.min(limit + brittle.step);
                let step = (brittle.step * 2.0).min(next);
                *brittle = Brittle { next_rise: now + SECOND, proven: limit.min(next), step, ..*brittle };
                next
            }
            // Until then the work shows what was asked of the origin, not what it can do.
            (Some(limit), None) if !saturated => wanted.max(limit),
            _ => wanted,
        });
        self.last_needed = now;
    }

    /// An origin that fails what it cannot take must be sent no more than it holds.
    fn back_off(&mut self, in_flight: u32, now: Micros) {
        let held = f64::from(in_flight).clamp(self.work(), self.work() * 2.0 + 2.0);
        let lower = self.limit.map_or(held, |limit| held.min(limit - (limit / 8.0).max(1.0)));
        self.rest_at(lower.max(self.floor()).floor(), now);
    }

    fn rest_at(&mut self, limit: f64, now: Micros) {
        let rest = match self.brittle {
            Some(brittle) if brittle.next_rise > now + SECOND => brittle.rest,
            Some(brittle) => (brittle.rest * 2).min(LONGEST_REST),
            None => FIRST_REST,
        };
        self.brittle = Some(Brittle { next_rise: now + rest, rest, proven: limit, step: 1.0 });
        (self.limit, self.last_needed) = (Some(limit), now);
    }

    /// How many of the origin's workers its recent answers kept busy.
    fn work(&self) -> f64 {
        // Weighed by work, so that the few slow answers that make up most of it set the window.
        let latency = self.sum(MAX_WINDOW, |tick| tick.work_squared) / self.sum(MAX_WINDOW, |tick| tick.work).max(1.0);
        let window = ((latency * 2.0 / TICK as f64).ceil() as usize).clamp(MIN_WINDOW, MAX_WINDOW);
        self.sum(window, |tick| tick.work) / (window as f64 * TICK as f64)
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
