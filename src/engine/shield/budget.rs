//! What one upstream has in flight, and who goes next when that is all that it can carry.

use std::collections::{BTreeMap, HashMap};

use slab::Slab;

use super::capacity::{Capacity, TELLING_FAILURES, Tick};
use super::readers::{Class, Rank};
use crate::engine::time::{Micros, SECOND};

const MAX_WAITING: usize = 4096;
/// A request that has waited this long shows a standing queue, and not just a burst.
const STANDING_WAIT: Micros = SECOND / 10;
/// A response that is still being sent this long after its head is a stream, or has a slow reader.
/// It stops counting, or a few such could hold the whole budget. So does an upload that takes this long.
const STREAM_AFTER: Micros = 2 * SECOND;
/// The origin goes on with a request whose client has left, so it keeps its place for twice its route's
/// usual latency, and at most this long. Otherwise hanging up would be a way around the budget.
const LONGEST_ABANDONED: Micros = 2 * SECOND;
/// A route that takes longer than this gives its places back too rarely to be let have them all.
const SLOW_ROUTE: Micros = SECOND / 5;
const ROUTE_ACTIVE_FOR: Micros = 10 * SECOND;
const ROUTE_KEPT_FOR: Micros = 3600 * SECOND;

/// How a budget is to be run. It may change at any time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rules {
    pub max_concurrent: Option<usize>,
    /// Whether the limit that was found is enforced.
    pub adaptive: bool,
    pub has_several_routes: bool,
}

/// A place in flight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot(usize, u64);

/// A place in the queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn(u64, (Rank, u64));

#[derive(Debug, PartialEq)]
pub enum Admission {
    Now(Slot),
    Wait(Turn),
    Refused,
}

/// What a tick says about an upstream.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strain {
    pub demand: u32,
    pub strained: bool,
    /// The age of the origin's backlog, which may have begun well before it counted as strain.
    pub backlog_ticks: usize,
}

/// `W` is whatever wakes a waiting request. One that is pushed out of the queue is dropped.
pub struct ConcurrencyLimiter<W> {
    pub rules: Rules,
    capacity: Capacity,
    flights: Slab<Flight>,
    /// By a hash of the route's name.
    routes: HashMap<u64, Route<W>, ahash::RandomState>,
    /// Waiting requests, and how many of them are strangers'.
    waiting: (usize, usize),
    /// The lowest usual latency among the routes that are in use.
    fastest: Micros,
    numbered: u64,
    tick: Tick,
    refused: bool,
}

struct Flight {
    number: u64,
    route: u64,
    started: Micros,
    answered: Option<Micros>,
    /// Its latency will say what the route usually takes.
    at_ease: bool,
    abandoned: bool,
    uploading: bool,
}

struct Route<W> {
    in_flight: usize,
    queue: BTreeMap<(Rank, u64), (Micros, W)>,
    usual_latency: Option<f64>,
    samples: u32,
    last_asked: Micros,
}

impl<W> Default for ConcurrencyLimiter<W> {
    fn default() -> Self {
        let (rules, capacity, flights, routes, tick) = Default::default();
        ConcurrencyLimiter {
            rules,
            capacity,
            flights,
            routes,
            waiting: (0, 0),
            fastest: Micros::MAX,
            numbered: 0,
            tick,
            refused: false,
        }
    }
}

impl<W> ConcurrencyLimiter<W> {
    pub fn limit(&self) -> Option<usize> {
        self.rules.max_concurrent.into_iter().chain(self.capacity.limit().filter(|_| self.rules.adaptive)).min()
    }

    /// The limit that applies or, where the shield only observes, would.
    pub fn reported_limit(&self) -> Option<usize> {
        self.rules.max_concurrent.into_iter().chain(self.capacity.limit()).min()
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.0
    }

    /// With the shield `raised`, only as many strangers wait as can soon be served, and suspects not at all.
    pub fn request(
        &mut self,
        route: u64,
        rank: Rank,
        raised: bool,
        waker: impl FnOnce() -> W,
        now: Micros,
    ) -> Admission {
        self.tick.demand += 1;
        self.numbered += 1;
        let new = || Route { in_flight: 0, queue: BTreeMap::new(), usual_latency: None, samples: 0, last_asked: now };
        self.routes.entry(route).or_insert_with(new).last_asked = now;
        // Whoever could have had a free place has been given one, so this jumps no queue.
        if self.has_room(&self.routes[&route]) {
            return Admission::Now(self.start(route, now));
        }
        self.tick.limited = true;
        let is_stranger = rank.class >= Class::Stranger;
        let short_queue = self.limit().unwrap_or(0).saturating_mul(4).max(16);
        let crowded = raised
            && is_stranger
            && self.waiting.1 >= short_queue
            && self.routes[&route].queue.len() >= short_queue / 4;
        if rank.class == Class::Suspect || crowded || (self.waiting.0 >= MAX_WAITING && !self.push_out(route, rank)) {
            self.refused = true;
            return Admission::Refused;
        }
        self.waiting = (self.waiting.0 + 1, self.waiting.1 + usize::from(is_stranger));
        self.routes.entry(route).and_modify(|route| _ = route.queue.insert((rank, self.numbered), (now, waker())));
        Admission::Wait(Turn(route, (rank, self.numbered)))
    }

    /// Leaves the queue. Nothing happens if the turn has come already.
    pub fn give_up(&mut self, turn: Turn) {
        self.refused |= self.dequeue(turn).is_some();
    }

    /// Notes whether the client is still sending its body.
    pub fn uploading(&mut self, slot: Slot, uploading: bool) {
        if let Some(flight) = self.flights.get_mut(slot.0).filter(|flight| flight.number == slot.1) {
            flight.uploading = uploading;
        }
    }

    /// Notes the head of the origin's answer, or that there is none. `timed` is false where the
    /// client had a hand in how long it took.
    pub fn answered(&mut self, slot: Slot, failed: bool, timed: bool, now: Micros) {
        let Some(flight) =
            self.flights.get_mut(slot.0).filter(|flight| flight.number == slot.1 && flight.answered.is_none())
        else {
            return;
        };
        flight.answered = Some(now);
        let Some(route) = self.routes.get_mut(&flight.route).filter(|_| !failed) else {
            self.tick.failures += 1;
            if self.tick.failures >= TELLING_FAILURES {
                self.capacity.end_trial(now);
            }
            return;
        };
        let latency = now.saturating_sub(flight.started) as f64;
        if timed && (flight.at_ease || route.usual_latency.is_none()) {
            // Quick to follow at the limit's floor: it got there because the origin is slower than it was thought to be.
            let memory = if self.tick.limited && self.capacity.is_at_floor() { 4 } else { 256 };
            route.samples = (route.samples + 1).min(memory);
            let usual = route.usual_latency.get_or_insert(latency);
            *usual += (latency - *usual) / f64::from(route.samples);
        }
        self.tick.answers += 1;
        let work = route.usual_latency.unwrap_or(latency);
        self.tick.work += work;
        self.tick.work_squared += work * work;
    }

    /// Gives a place back, and hands each place that is now free to `wake`. The place of a request that
    /// the origin has not answered comes free in a later tick.
    pub fn release(&mut self, slot: Slot, now: Micros, wake: impl FnMut(W, Slot)) {
        let Some(flight) = self.flights.get_mut(slot.0).filter(|flight| flight.number == slot.1) else { return };
        flight.abandoned = flight.answered.is_none();
        if !flight.abandoned {
            self.land(slot.0);
            self.admit_waiting(now, wake);
        }
    }

    /// Notes that the origin was never asked, so that `release` frees the place at once.
    pub fn unused(&mut self, slot: Slot, now: Micros) {
        if let Some(flight) = self.flights.get_mut(slot.0).filter(|flight| flight.number == slot.1) {
            flight.answered.get_or_insert(now);
        }
    }

    pub fn tick(&mut self, calm: bool, now: Micros, wake: impl FnMut(W, Slot)) -> Strain {
        let is_over = |flight: &Flight| match flight.answered {
            Some(at) => now > at + STREAM_AFTER,
            None if flight.abandoned => {
                now >= flight.started + self.twice_usual(flight).unwrap_or(Micros::MAX).min(LONGEST_ABANDONED)
            }
            None => flight.uploading && now > flight.started + STREAM_AFTER,
        };
        let over: Vec<usize> = self.flights.iter().filter(|(_, flight)| is_over(flight)).map(|(key, _)| key).collect();
        for key in over {
            self.land(key);
        }
        self.routes.retain(|_, route| {
            route.in_flight > 0 || !route.queue.is_empty() || now < route.last_asked + ROUTE_KEPT_FOR
        });
        let active = self.routes.values().filter(|route| now < route.last_asked + ROUTE_ACTIVE_FOR);
        self.fastest = active
            .filter_map(|route| route.usual_latency)
            .map(|latency| latency as Micros)
            .min()
            .unwrap_or(Micros::MAX);

        let awaited =
            || self.flights.iter().map(|(_, flight)| flight).filter(|flight| !flight.abandoned && !flight.uploading);
        let is_overdue = |flight: &&Flight| {
            flight.answered.is_none()
                && self.twice_usual(flight).is_some_and(|long| now > flight.started + long + SECOND / 20)
        };
        let (in_flight, overdue) = (awaited().count() as u32, awaited().filter(is_overdue).count() as u32);
        let tick = Tick { in_flight, overdue, ..std::mem::take(&mut self.tick) };
        let found_binds = self.capacity.limit().is_some() && self.capacity.limit() == self.limit();
        let distressed = self.capacity.tick(
            Tick { limited: found_binds && (tick.limited || self.waiting.0 > 0), ..tick },
            calm,
            now,
        );
        self.admit_waiting(now, wake);

        let mut waiters = self.routes.values().flat_map(|route| route.queue.values());
        let standing = waiters.any(|(since, _)| now >= since + STANDING_WAIT);
        let strained = std::mem::take(&mut self.refused) || standing || distressed;
        Strain { demand: tick.demand, strained, backlog_ticks: self.capacity.backlog_ticks() }
    }

    fn twice_usual(&self, flight: &Flight) -> Option<Micros> {
        Some(2 * self.routes.get(&flight.route)?.usual_latency? as Micros)
    }

    fn has_room(&self, route: &Route<W>) -> bool {
        let Some(limit) = self.limit() else { return true };
        let share = match route.usual_latency.map(|latency| latency as Micros) {
            Some(..SLOW_ROUTE) => limit,
            _ if !self.rules.has_several_routes => limit,
            // Half of a limit that was found is the origin's queue, where a quick request would sit behind slow ones.
            Some(latency) if Some(limit) != self.rules.max_concurrent && self.fastest < latency / 2 => limit / 3,
            _ => limit - limit.div_ceil(4),
        };
        self.flights.len() < limit && route.in_flight < share.max(1)
    }

    /// The best class first; within it the route with the least in flight, and then the best rank.
    fn admit_waiting(&mut self, now: Micros, mut wake: impl FnMut(W, Slot)) {
        while self.waiting.0 > 0 {
            let heads =
                self.routes.iter().filter_map(|(id, route)| Some((route.queue.first_key_value()?.0, route, *id)));
            let next = heads
                .filter(|(_, route, _)| self.has_room(route))
                .min_by_key(|(key, route, _)| (key.0.class, route.in_flight, **key));
            let Some(turn) = next.map(|(key, _, id)| Turn(id, *key)) else { return };
            if let Some(waker) = self.dequeue(turn) {
                wake(waker, self.start(turn.0, now));
            }
        }
    }

    /// Makes room in a full queue at the cost of a worse rank, or of an equal one on a route with a longer queue.
    fn push_out(&mut self, route: u64, rank: Rank) -> bool {
        let tails = self
            .routes
            .iter()
            .filter_map(|(id, route)| Some((*route.queue.last_key_value()?.0, route.queue.len(), *id)));
        let own = (rank, self.routes[&route].queue.len() + 1);
        let worst = tails.max_by_key(|(key, len, _)| (key.0, *len)).filter(|(key, len, _)| (key.0, *len) > own);
        worst.and_then(|(key, _, id)| self.dequeue(Turn(id, key))).is_some()
    }

    fn dequeue(&mut self, Turn(route, key): Turn) -> Option<W> {
        let (_, waker) = self.routes.get_mut(&route)?.queue.remove(&key)?;
        self.waiting = (self.waiting.0 - 1, self.waiting.1 - usize::from(key.0.class >= Class::Stranger));
        Some(waker)
    }

    fn start(&mut self, route: u64, now: Micros) -> Slot {
        self.numbered += 1;
        self.routes.entry(route).and_modify(|route| route.in_flight += 1);
        let at_ease = self.flights.len() < self.capacity.at_ease();
        let flight = Flight {
            number: self.numbered,
            route,
            started: now,
            answered: None,
            at_ease,
            abandoned: false,
            uploading: false,
        };
        Slot(self.flights.insert(flight), self.numbered)
    }

    fn land(&mut self, key: usize) {
        if let Some(flight) = self.flights.try_remove(key) {
            self.routes.entry(flight.route).and_modify(|route| route.in_flight -= 1);
        }
    }
}
