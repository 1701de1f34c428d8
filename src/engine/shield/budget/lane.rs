//! One route's part of a budget: the requests that the origin may still have queued, and its limit on them.
//!
//! A request counts until it is answered or overtaken. Once a later one has had a worker, the earlier one has
//! left the origin's queue: it is a long poll, or sits on a hung server, or its client has left and it is done.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::capacity::Capacity;
use super::ceiling::Ceiling;
use super::demand::Demand;
use super::pace::Pace;
use super::slowdown::Slowdown;
use crate::engine::shield::rank::{Rank, Tier};
use crate::engine::shield::tick::{TICK_SECONDS, after, since};
use crate::engine::time::Micros;

/// A request is overdue at twice its usual time and this many seconds more.
const OVERDUE_MARGIN: f64 = 0.05;
/// What is assumed of a route that has not answered yet.
const UNKNOWN_PACE: f64 = 0.1;
/// The most that the origin's queue is taken to hold, in seconds. An abandoned request counts no longer.
const LONGEST_QUEUE: f64 = 3.0;
/// A pace beyond this that was first seen in a flood is taken to be mostly queue.
const SLOWEST_LIKELY: f64 = 2.5;
const CLEARLY_SLOWER: f64 = 0.15;
const MAX_PROBES: f64 = 4.0;

/// What a route has learned. It outlives the process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Learned {
    pace: Pace,
    /// The pace was seen without a queue. One that was first seen in a flood may be mostly queue.
    is_measured: bool,
    capacity: Capacity,
    ceiling: Ceiling,
    demand: Demand,
}

/// What the whole upstream tells a lane.
#[derive(Clone, Copy)]
pub struct Conditions {
    /// This node's part of the fleet.
    pub share: f64,
    /// The usual time of the quickest route that has found the origin saturated.
    pub quickest_saturated: Option<f64>,
    /// The requests that count, on all routes and nodes.
    pub load: usize,
}

impl Conditions {
    /// The short wait that a route is held to, if it is saturated itself or is slower than one that is. Routes
    /// share the origin's queue, so a slow one must not fill it beyond what a quick one can bear.
    pub fn wait_for(self, usual: f64) -> Option<f64> {
        self.quickest_saturated
            .filter(|quickest| *quickest <= usual)
            .map(|quickest| Capacity::allowed_wait(quickest, true) / if usual > 2.0 * quickest { 3.0 } else { 1.0 })
    }
}

/// The kind of place that a request has.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Earned,
    /// One of the upstream's few that any route may use beyond what it has earned.
    Spare,
    /// Beyond the limit, to find out whether a silent origin is busy or only holds long polls.
    Probe,
}

pub struct Counted {
    pub sent: Micros,
    pub path: u64,
    pub place: Place,
    pub is_reader: bool,
    pub is_abandoned: bool,
    /// How many others counted when it was sent, and how many of them were strangers'.
    others: usize,
    strangers: usize,
    /// `Conditions::load` at that time.
    load: usize,
    /// It was sent before the pace was settled. Taking only the first answers would favour the quickest.
    is_early: bool,
}

/// The last answer that had a worker: its request's number, and its seconds.
#[derive(Clone, Copy, Default)]
pub struct Overtaker(u64, f64);

impl Overtaker {
    pub fn latest(all: impl Iterator<Item = Self>) -> Self {
        all.max_by_key(|overtaker| overtaker.0).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Lane {
    pub learned: Learned,
    /// By number, which is the order of sending.
    counted: BTreeMap<u64, Counted>,
    readers: usize,
    probes: usize,
    pub spares: usize,
    /// For strangers, and for likely readers. The fraction is a place that is used only for that part of the time.
    limits: [f64; 2],
    fraction_free_at: [Micros; 2],
    /// Strangers are held back until the pace is measured.
    is_draining: bool,
    /// What the process before this one is taken to have in flight still.
    inherited: f64,
    slowdown: Slowdown,
    load: usize,
    pub overtaker: Overtaker,
    last_answer: Micros,
    last_full: Micros,
    answers: f64,
    was_full: bool,
}

impl Lane {
    pub fn pace(&self) -> Option<f64> {
        self.learned.pace.seconds()
    }

    pub fn is_measured(&self) -> bool {
        self.learned.is_measured
    }

    /// Takes another node's word, while this one has had no answer or has measured less.
    pub fn adopt(&mut self, other: &Learned) {
        if self.last_answer == 0 {
            self.learned = other.clone();
        } else if !self.learned.is_measured || other.pace.samples() > self.learned.pace.samples() {
            (self.learned.pace, self.learned.is_measured) = (other.pace, true);
        }
    }

    /// Takes over from a process that had `load` in flight.
    pub fn restore(&mut self, learned: Learned, load: usize) {
        (self.learned, self.inherited) = (learned, load as f64);
    }

    pub fn capacity(&self) -> &Capacity {
        &self.learned.capacity
    }

    pub fn limit(&self) -> f64 {
        self.limits[0]
    }

    pub fn load(&self) -> usize {
        self.counted.len()
    }

    /// Whether the origin has shown that it can take no more.
    pub fn is_bounded(&self) -> bool {
        self.capacity().is_saturated() || self.learned.ceiling.places(false).is_some()
    }

    pub fn place_for(&self, rank: Rank, has_spare: impl FnOnce() -> bool, now: Micros) -> Option<Place> {
        let (count, is_reader) = (self.counted.len() as f64 + self.inherited, rank.tier == Tier::Reader);
        let ceiling = self.learned.ceiling.places(rank.is_likely_a_reader());
        let (limit, fraction_free_at) =
            (self.limit_for(rank), self.fraction_free_at[usize::from(rank.is_likely_a_reader())]);
        let is_within_usual = is_reader
            && self.pace().is_some()
            && (self.readers as f64) < self.usual_room()
            && ceiling.is_none_or(|ceiling| count < ceiling.max(self.capacity().usual_work()));
        if count + 1.0 <= limit || (count < limit && now >= fraction_free_at) || is_within_usual {
            return Some(Place::Earned);
        }
        (ceiling.is_none_or(|ceiling| count + 1.0 <= ceiling) && has_spare()).then_some(Place::Spare)
    }

    /// The path on which the lane is stuck, if a request for another should be sent as a probe.
    pub fn stuck_on(&self, conditions: Conditions, now: Micros) -> Option<u64> {
        let (oldest, overdue) = (self.counted.values().next()?, self.overdue_after(0.0));
        ((self.probes as f64) < MAX_PROBES * conditions.share
            && since(oldest.sent.max(self.last_answer), now) > overdue)
            .then_some(oldest.path)
    }

    pub fn note_demand(&mut self) {
        self.learned.demand.note();
    }

    pub fn note_full(&mut self, now: Micros) {
        (self.was_full, self.last_full) = (true, now);
    }

    pub fn count(&mut self, number: u64, place: Place, rank: Rank, path: u64, now: Micros) {
        let (others, strangers) = (self.counted.len(), self.counted.len() - self.readers);
        let (is_reader, fraction) = (rank.tier == Tier::Reader, self.limit_for(rank) - others as f64);
        if !is_reader && fraction > 0.0 && fraction < 1.0 {
            let held_for = self.pace().unwrap_or(0.0) + self.capacity().lateness().max(0.0);
            self.fraction_free_at[usize::from(rank.is_likely_a_reader())] = after(now, held_for / fraction.max(0.05));
        }
        self.readers += usize::from(is_reader);
        self.probes += usize::from(place == Place::Probe);
        self.spares += usize::from(place == Place::Spare);
        let (load, is_early) = (self.load, !self.learned.pace.is_settled());
        self.counted.insert(
            number,
            Counted { sent: now, path, place, is_reader, is_abandoned: false, others, strangers, load, is_early },
        );
    }

    pub fn uncount(&mut self, number: u64) -> Option<Counted> {
        let request = self.counted.remove(&number)?;
        self.readers -= usize::from(request.is_reader);
        self.probes -= usize::from(request.place == Place::Probe);
        self.spares -= usize::from(request.place == Place::Spare);
        Some(request)
    }

    pub fn abandon(&mut self, number: u64) {
        self.counted.entry(number).and_modify(|request| request.is_abandoned = true);
    }

    pub fn failed(&mut self, number: u64, conditions: Conditions, now: Micros) {
        if let Some(request) = self.uncount(number) {
            let usual = self.pace().unwrap_or(UNKNOWN_PACE);
            self.learned.ceiling.failed(
                request.others + self.inherited as usize,
                usual,
                &self.learned.demand,
                conditions.share / 4.0,
                now,
            );
        }
    }

    pub fn answered(&mut self, number: u64, sent: Micros, now: Micros) {
        let seconds = since(sent, now);
        let Some(request) = self.uncount(number) else {
            if self.pace().is_none() {
                self.learned.pace.learn(seconds);
            }
            return;
        };
        let shows_pace = self.learn_pace(&request, seconds);
        let Learned { pace, capacity, ceiling, .. } = &mut self.learned;
        let weight = pace.weight_of(seconds);
        capacity.note_lateness(if shows_pace { 0.0 } else { seconds - pace.seconds().unwrap_or(seconds) }, weight);
        ceiling.answered(request.others, self.last_full >= sent);
        if weight >= 1.0 {
            self.slowdown.note(seconds, (request.load, self.load));
        }
        (self.answers, self.last_answer) = (self.answers + weight, now);
        if weight >= 1.0 && number > self.overtaker.0 {
            self.overtaker = Overtaker(number, seconds);
        }
    }

    /// `elsewhere` is the upstream's last overtaker, which stands in while the route has had no answer.
    pub fn tick(&mut self, elsewhere: Overtaker, is_overloaded: bool, now: Micros) {
        self.forget_overtaken(if self.pace().is_some() { self.overtaker } else { elsewhere }, now);
        self.inherited = (self.inherited - (self.capacity().rate() * TICK_SECONDS).max(0.05)).max(0.0);
        let (was_full, answers) = (std::mem::take(&mut self.was_full), std::mem::take(&mut self.answers));
        let (usual, oldest) = (self.pace(), self.counted.values().next().map(|oldest| oldest.sent));
        let Learned { pace, capacity, ceiling, demand, is_measured } = &mut self.learned;
        demand.tick(usual.unwrap_or(UNKNOWN_PACE), !was_full && !ceiling.is_failing());
        ceiling.tick(demand);
        if let Some(usual) = usual {
            let silence = oldest.map_or(0.0, |oldest| since(oldest.max(self.last_answer), now));
            if self.inherited == 0.0 {
                capacity.tick(
                    answers,
                    usual,
                    was_full,
                    was_full
                        && silence > 3.0 * usual + if demand.has_surged_within(silence) { 1.0 } else { SLOWEST_LIKELY },
                );
            }
            let is_urgent = capacity.rate() < capacity.usual_work() / usual;
            if let Some(seconds) = self.slowdown.tick(usual + Capacity::allowed_wait(usual, true), is_urgent, now) {
                (*pace, *is_measured) = (Pace::of(seconds), true);
                capacity.forget_lateness();
            }
        }
        let is_doubtful = capacity.is_saturated() || usual.is_some_and(|usual| usual > SLOWEST_LIKELY);
        self.is_draining = !*is_measured && (self.is_draining || (is_overloaded && is_doubtful));
    }

    pub fn set_limits(&mut self, conditions: Conditions) {
        self.load = conditions.load;
        let Some(usual) = self.pace() else { return };
        let rate = self.capacity().rate();
        let (limit, margin) = match conditions.wait_for(usual) {
            Some(wait) => (rate * (usual + wait) + conditions.share / 2.0, conditions.share + rate * wait),
            None => ((rate * (usual + Capacity::allowed_wait(usual, false))).max(1.0), 0.0),
        };
        self.limits = if self.is_draining { [1.0, 2.0] } else { [limit, limit + margin] };
    }

    fn limit_for(&self, rank: Rank) -> f64 {
        let limit = self.limits[usize::from(rank.is_likely_a_reader())];
        self.learned.ceiling.places(rank.is_likely_a_reader()).map_or(limit, |ceiling| ceiling.min(limit))
    }

    /// The places that readers keep, whatever holds the rest.
    fn usual_room(&self) -> f64 {
        (1.5 * self.capacity().usual_work() + 1.0).floor()
    }

    /// Only an answer that can have met no queue shows the pace. Returns whether this one does.
    fn learn_pace(&mut self, request: &Counted, seconds: f64) -> bool {
        let usual_room = self.usual_room();
        let Learned { pace, is_measured, capacity, demand, .. } = &mut self.learned;
        let (was_full, usual_work) = (self.last_full >= request.sent, capacity.usual_work());
        if self.is_draining {
            let was_alone = request.strangers == 0 && (request.others as f64) < usual_room.max(3.0);
            if was_alone {
                (*pace, *is_measured) = (Pace::of(seconds), true);
            }
            return was_alone;
        }
        let is_at_ease =
            request.others as f64 <= usual_work && self.inherited == 0.0 && !capacity.is_saturated() && !was_full;
        let stayed_at_ease = request.others.max(self.counted.len()) as f64 + 1.0 <= usual_work;
        let is_first = request.is_early && pace.seconds().is_none_or(|usual| !was_full || seconds < 1.4 * usual);
        if is_first || is_at_ease || stayed_at_ease {
            pace.learn(seconds);
            *is_measured |= !was_full;
            return true;
        }
        // With no surge to blame, the origin is taken to have slowed. Should it be a queue, a drain will show that.
        let is_slower = pace
            .seconds()
            .is_some_and(|usual| (usual + CLEARLY_SLOWER..SLOWEST_LIKELY).contains(&seconds) && seconds > 1.2 * usual);
        let has_slowed = is_slower && !capacity.is_saturated() && !demand.has_surged_within(seconds + 0.5);
        if has_slowed {
            *is_measured &= request.others as f64 <= usual_room;
            pace.learn(seconds);
        }
        has_slowed
    }

    fn forget_overtaken(&mut self, Overtaker(latest, seconds): Overtaker, now: Micros) {
        let (overdue, longest) = (self.overdue_after(seconds), self.overdue_after(0.0) + LONGEST_QUEUE);
        let is_gone = |(number, request): &(&u64, &Counted)| match (**number < latest, request.is_abandoned) {
            (true, true) => true,
            (true, false) => since(request.sent, now) > overdue,
            (false, true) => since(request.sent, now) > longest,
            (false, false) => false,
        };
        let gone: Vec<u64> = self.counted.iter().filter(is_gone).map(|(number, _)| *number).collect();
        for number in gone {
            // The origin may have finished it at any time since it was sent.
            let age = self.uncount(number).map_or(0.0, |request| since(request.sent, now));
            self.answers += if number < latest { (2.0 * seconds / age.max(1e-6)).min(1.0) } else { 0.0 };
        }
    }

    fn overdue_after(&self, seconds: f64) -> f64 {
        2.0 * seconds.max(self.pace().unwrap_or(UNKNOWN_PACE)) + OVERDUE_MARGIN
    }
}
