//! One route's part of a budget: the requests that the origin may still have queued, and its limit on them.
//!
//! A request counts until it is answered or overtaken. Once a later one has had a worker, the earlier one has
//! left the origin's queue: it is a long poll, or sits on a hung server, or its client has left and it is done.

use std::collections::BTreeMap;

use super::capacity::Capacity;
use super::learned::Learned;
use super::stragglers::{self, Stragglers};
use super::timing::{Answer, SLOWEST_LIKELY, Timing};
use crate::engine::shield::rank::{Rank, Tier};
use crate::engine::shield::tick::{TICK, TICK_SECONDS, after, since};
use crate::engine::time::Micros;

/// A request is overdue at twice its usual time and this many seconds more.
const OVERDUE_MARGIN: f64 = 0.05;
/// What is assumed of a route that has not answered yet.
const UNKNOWN_PACE: f64 = 0.1;
/// The most that the origin's queue is taken to hold, in seconds. An abandoned request counts no longer.
const LONGEST_QUEUE: f64 = 3.0;
/// In seconds: how late the origin may be in a surge while readers keep their usual rate.
const BEARABLE_LATENESS: f64 = 0.5;
const MAX_PROBES: f64 = 4.0;
const PATHS: usize = 32;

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
    stragglers: Stragglers<Counted>,
    readers: usize,
    probes: usize,
    answered_paths: [u64; PATHS],
    pub spares: usize,
    /// For strangers, and for likely readers. The fraction is a place that is used only for that part of the time.
    limits: [f64; 2],
    fraction_free_at: [Micros; 2],
    /// What the process before this one is taken to have in flight still.
    inherited: f64,
    /// Until then, or until the first request comes here, the connections are still with that process.
    handed_over_at: Micros,
    timing: Timing,
    load: usize,
    pub overtaker: Overtaker,
    pub last_answer: Micros,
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
    pub fn restore(&mut self, learned: Learned, load: usize, now: Micros) {
        (self.learned, self.inherited, self.handed_over_at) = (learned, load as f64, after(now, 2.0));
        // That process also sends the requests that were waiting, so failures mean nothing until it is done.
        self.learned.ceiling.hold_until(after(now, 1.0 + 3.0 * self.pace().unwrap_or(0.0)));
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
        if !is_reader && self.stragglers.are_too_many(&self.learned.stragglers) && self.is_surging(1.0) {
            return None;
        }
        let usual_work = self.capacity().usual_work();
        let is_within_usual = is_reader
            && self.pace().is_some_and(|usual| {
                let lateness =
                    if self.is_surging(1.0) { self.capacity().lateness().clamp(0.0, BEARABLE_LATENESS) } else { 0.0 };
                (self.readers as f64) < self.learned.usual_room() + (usual_work * lateness / usual).floor()
            })
            && ceiling.is_none_or(|ceiling| count < ceiling.max(usual_work + usual_work.sqrt() / 2.0));
        if count + 1.0 <= limit || (count < limit && now >= fraction_free_at) || is_within_usual {
            return Some(Place::Earned);
        }
        let may_have_spare = !self.timing.is_draining && ceiling.is_none_or(|ceiling| count + 1.0 <= ceiling);
        (may_have_spare && has_spare()).then_some(Place::Spare)
    }

    /// Whether an answer is overdue, and no other has come meanwhile.
    pub fn is_stuck(&self, now: Micros) -> bool {
        let oldest = self.counted.values().next();
        oldest.is_some_and(|oldest| since(oldest.sent.max(self.last_answer), now) > self.overdue_after(0.0))
    }

    /// Which paths may be sent as a probe, if the lane is stuck. Long polls can each have a path of their own, so the
    /// last probe is kept for one that has been answered.
    pub fn probes_for(&self, conditions: Conditions, now: Micros) -> Option<impl Fn(u64) -> bool> {
        let (oldest, most) = (self.counted.values().next()?, MAX_PROBES * conditions.share);
        let probes = self.probes as f64;
        (self.is_stuck(now) && probes < most + 1.0)
            .then_some(move |path| path != oldest.path && (probes < most || self.was_answered(path)))
    }

    /// Whether it was among the last that were answered in time.
    pub fn was_answered(&self, path: u64) -> bool {
        self.answered_paths[path as usize % PATHS] == path
    }

    pub fn note_demand(&mut self) {
        self.handed_over_at = 0;
        self.learned.demand.note();
    }

    pub fn note_full(&mut self, now: Micros) {
        (self.was_full, self.last_full) = (true, now);
    }

    pub fn count(&mut self, number: u64, place: Place, rank: Rank, path: u64, now: Micros) {
        let (others, strangers) = (self.counted.len(), self.counted.len() - self.readers);
        let (is_reader, fraction) = (rank.tier == Tier::Reader, self.limit_for(rank) - others as f64);
        if is_reader {
            self.stragglers.note_reader();
        } else if fraction > 0.0 && fraction < 1.0 {
            let held_for = self.pace().unwrap_or(0.0) + self.capacity().lateness().max(0.0);
            self.fraction_free_at[usize::from(rank.is_likely_a_reader())] = after(now, held_for / fraction.max(0.05));
        }
        let (load, is_early) =
            (self.load, self.pace().is_none() || (!self.learned.pace.is_settled() && now > self.last_full + TICK));
        self.insert(
            number,
            Counted { sent: now, path, place, is_reader, is_abandoned: false, others, strangers, load, is_early },
        );
    }

    pub fn uncount(&mut self, number: u64) -> Option<Counted> {
        self.stragglers.remove(number);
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
        if self.pace().is_none() && self.stragglers.has(number) {
            // They were overdue only by another route's pace.
            for (number, request) in self.stragglers.take_all() {
                self.insert(number, request);
            }
        }
        let is_calm = !self.is_surging(seconds) && self.last_full < sent;
        self.stragglers.answered(number, seconds, &mut self.learned.stragglers, is_calm);
        if self.learned.quick_pace().is_none_or(|quick| seconds < 2.0 * quick + OVERDUE_MARGIN) {
            self.stragglers.note_quick_answer(now);
        }
        let Some(request) = self.uncount(number) else {
            if self.pace().is_none() {
                self.learned.pace.learn(seconds);
            }
            return;
        };
        self.answered_paths[request.path as usize % PATHS] = request.path;
        let answer = Answer {
            number,
            seconds,
            others: (request.others + self.inherited.ceil() as usize, self.counted.len()),
            met_strangers: request.strangers > 0,
            was_full: self.last_full >= request.sent,
            is_early: request.is_early,
        };
        let shows_pace = self.timing.learn(&mut self.learned, &answer);
        let Learned { pace, capacity, ceiling, .. } = &mut self.learned;
        let weight = pace.weight_of(seconds);
        capacity.note_lateness(if shows_pace { 0.0 } else { seconds - pace.seconds().unwrap_or(seconds) }, weight);
        ceiling.answered(request.others, self.last_full >= sent);
        if weight >= 1.0 {
            self.timing.slowdown.note(seconds, (request.load, self.load));
        }
        (self.answers, self.last_answer) = (self.answers + weight, now);
        if weight >= 1.0 && number > self.overtaker.0 {
            self.overtaker = Overtaker(number, seconds);
        }
    }

    /// `elsewhere` is the upstream's last overtaker, which stands in while the route has had no answer.
    pub fn tick(&mut self, elsewhere: Overtaker, is_overloaded: bool, is_braked: bool, now: Micros) {
        self.forget_overtaken(if self.pace().is_some() { self.overtaker } else { elsewhere }, now);
        self.watch_stragglers(now);
        if now >= self.handed_over_at {
            self.inherited = (self.inherited - (self.capacity().rate() * TICK_SECONDS).max(0.05)).max(0.0);
        }
        let (was_full, answers) = (std::mem::take(&mut self.was_full), std::mem::take(&mut self.answers));
        let (usual, oldest) = (self.pace(), self.counted.values().next().map(|oldest| oldest.sent));
        let Learned { capacity, ceiling, demand, .. } = &mut self.learned;
        demand.tick(usual.unwrap_or(UNKNOWN_PACE), !was_full && !ceiling.is_failing());
        ceiling.tick(demand);
        if let Some(usual) = usual.filter(|_| self.inherited == 0.0) {
            let silence = oldest.map_or(0.0, |oldest| since(oldest.max(self.last_answer), now));
            let longest_silence = 3.0 * usual + if demand.has_surged_within(silence) { 1.0 } else { SLOWEST_LIKELY };
            capacity.tick(answers, usual, was_full, was_full && silence > longest_silence, is_braked);
        }
        self.timing.tick(&mut self.learned, is_overloaded, now);
    }

    pub fn set_limits(&mut self, conditions: Conditions) {
        self.load = conditions.load;
        let Some(usual) = self.pace() else { return };
        let rate = self.capacity().rate();
        let (limit, margin) = match conditions.wait_for(usual) {
            Some(wait) => (rate * (usual + wait) + conditions.share / 2.0, conditions.share + rate * wait),
            None => ((rate * (usual + Capacity::allowed_wait(usual, false))).max(1.0), 0.0),
        };
        self.limits = if self.timing.is_draining { [1.0, 2.0] } else { [limit, limit + margin] };
    }

    fn limit_for(&self, rank: Rank) -> f64 {
        let limit = self.limits[usize::from(rank.is_likely_a_reader())];
        self.learned.ceiling.places(rank.is_likely_a_reader()).map_or(limit, |ceiling| ceiling.min(limit))
    }

    fn insert(&mut self, number: u64, request: Counted) {
        self.readers += usize::from(request.is_reader);
        self.probes += usize::from(request.place == Place::Probe);
        self.spares += usize::from(request.place == Place::Spare);
        self.counted.insert(number, request);
    }

    pub fn is_surging(&self, within: f64) -> bool {
        self.learned.demand.has_surged_within(within.max(1.0))
    }

    fn watch_stragglers(&mut self, now: Micros) {
        let is_calm = !self.is_surging(1.0);
        let slower = self.stragglers.tick(&mut self.learned.stragglers, is_calm, now);
        // Where all answers are late, the stragglers are only the latest.
        let usual = self.pace().filter(|usual| !self.capacity().is_late(*usual));
        if self.stragglers.share_the_workers(now) || !self.is_surging(stragglers::COUNT_FOR) {
            self.learned.judge_as_usual();
        } else if let Some(seconds) = slower.filter(|slower| usual.is_some_and(|usual| *slower > 3.0 * usual)) {
            self.learned.judge_by_stragglers(seconds);
            self.overtaker = Overtaker::default();
            for (number, request) in self.stragglers.take_all() {
                self.insert(number, Counted { is_early: false, ..request });
            }
        }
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
            let Some(request) = self.uncount(number) else { continue };
            let age = since(request.sent, now);
            if !request.is_abandoned {
                self.stragglers.add(number, request, now);
            }
            self.answers += if number < latest { (2.0 * seconds / age.max(1e-6)).min(1.0) } else { 0.0 };
        }
    }

    fn overdue_after(&self, seconds: f64) -> f64 {
        2.0 * seconds.max(self.pace().unwrap_or(UNKNOWN_PACE)) + OVERDUE_MARGIN
    }
}
