//! What one upstream has in flight, and who goes next when that is all that it can carry.

mod brake;
mod capacity;
mod ceiling;
mod demand;
mod fairness;
mod flights;
mod holders;
mod lane;
mod learned;
mod pace;
mod queue;
mod slowdown;
mod stragglers;
mod terms;
mod timing;
mod waiting;

use std::collections::BTreeMap;

use slab::Slab;

use self::brake::{Brake, Fares};
use self::demand::Demand;
use self::holders::Holders;
use self::lane::{Conditions, Lane, Overtaker, Place};
pub use self::learned::Learned;
use self::queue::{Queue, Waiter};
pub use self::terms::{Admission, Outlook, Rules, SavedRoute, Slot, Strain, Target, Turn};
use crate::engine::shield::rank::{Class, Rank};
use crate::engine::time::{Micros, SECOND};

/// The places of an upstream that nothing is known of, in its first seconds. With the probes they make 64.
const COLD_PLACES: f64 = 60.0;
const COLD_FOR: Micros = 5 * SECOND;
/// Spare places hold this many seconds of work, within these bounds. A route that has not answered yet has
/// its own, or as many as the others usually take.
const SPARE_WORK: f64 = 2.0;
const SPARE_PLACES: (f64, f64) = (2.0, 48.0);
const SPARE_FOR_THE_UNKNOWN: f64 = 16.0;
/// A wait of this many seconds shows a standing queue.
const STANDING_WAIT: f64 = 0.1;
/// A route that takes longer than this gives its places back too rarely to be let have all of `max_concurrent`.
const SLOW_ROUTE: f64 = 0.2;
/// The seconds after a surge until an upstream is calm.
const CALM_AFTER: f64 = 5.0;
/// How long a request is overdue before it is taken to be waiting for a worker.
const STARVED_AFTER: Micros = SECOND / 5;
const ROUTE_ACTIVE_FOR: Micros = 10 * SECOND;
const ROUTE_KEPT_FOR: Micros = 86_400 * SECOND;

/// `W` is whatever wakes a waiting request. It is dropped if the request is turned away.
pub struct ConcurrencyLimiter<W> {
    pub rules: Rules,
    flights: Slab<Flight>,
    routes: BTreeMap<u64, Route<W>>,
    conditions: Conditions,
    waiting: usize,
    /// Spare places that are taken.
    spares: usize,
    cold_until: Option<Micros>,
    numbered: u64,
    strain: Strain,
    fares: Fares,
    holders: Holders,
    /// The shield is down, and no route is asked for more than usual.
    is_calm: bool,
}

struct Flight {
    id: u64,
    /// Its number in its lane, and since when. An upload gets new ones when it is whole.
    number: u64,
    sent: Micros,
    target: Target,
    rank: Rank,
    answered: Option<Micros>,
    is_abandoned: bool,
    is_uploading: bool,
    /// It has taken far longer than its route usually does.
    is_long: bool,
}

impl Flight {
    fn awaits_answer(&self) -> bool {
        self.answered.is_none() && !self.is_uploading
    }
}

struct Route<W> {
    lane: Lane,
    queue: Queue<W>,
    brake: Brake,
    in_flight: usize,
    last_asked: Micros,
}

impl<W> Route<W> {
    fn new(last_asked: Micros) -> Self {
        Route { lane: Lane::default(), queue: Queue::default(), brake: Brake::default(), in_flight: 0, last_asked }
    }
}

impl<W> Default for ConcurrencyLimiter<W> {
    fn default() -> Self {
        ConcurrencyLimiter {
            rules: Rules::default(),
            flights: Slab::new(),
            routes: BTreeMap::new(),
            conditions: Conditions { share: 1.0, quickest_saturated: None, load: 0 },
            waiting: 0,
            spares: 0,
            cold_until: None,
            numbered: 0,
            strain: Strain::default(),
            fares: Fares::default(),
            holders: Holders::default(),
            is_calm: true,
        }
    }
}

impl<W> ConcurrencyLimiter<W> {
    /// The limit that applies or, where the shield only observes, would.
    pub fn limit(&self, now: Micros) -> usize {
        let active = || self.routes.values().filter(|route| now < route.last_asked + ROUTE_ACTIVE_FOR);
        let spare = active().map(|route| self.spare(route, now)).reduce(f64::max).unwrap_or(COLD_PLACES);
        let found = (active().map(|route| route.lane.limit()).sum::<f64>() + spare).ceil() as usize;
        self.rules.max_concurrent.map_or(found, |max| if self.rules.adaptive { max.min(found) } else { max })
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// How many requests wait for a place, or for an origin that has fallen silent.
    pub fn starved(&self, now: Micros) -> usize {
        let before = now.saturating_sub(STARVED_AFTER);
        let is_silent = self.routes.values().all(|route| route.lane.last_answer < before);
        let of_route = |Route { lane, queue, .. }: &Route<W>| {
            let waiting = if queue.longest_wait(now) >= STANDING_WAIT { queue.waiters.len() } else { 0 };
            waiting + if is_silent && lane.is_stuck(before) { lane.load() } else { 0 }
        };
        self.routes.values().map(of_route).sum()
    }

    /// In seconds, once the route has had an answer.
    pub fn usual_time(&self, route: u64) -> Option<f64> {
        self.routes.get(&route)?.lane.pace()
    }

    /// A place, if there is one for anybody. That spares the ranking of requests in calm.
    pub fn admit_unranked(&mut self, target: Target, now: Micros) -> Option<Slot> {
        self.route(target.route, now);
        let place = self.place_for(&self.routes[&target.route], Rank::STRANGER, now);
        let place = place.filter(|_| !self.is_kept_out(target, Rank::STRANGER, now))?;
        self.note_demand(target.route, now);
        Some(self.start(target, place, Rank::STRANGER, now))
    }

    pub fn request(&mut self, target: Target, rank: Rank, waker: impl FnOnce() -> W, now: Micros) -> Admission {
        self.note_demand(target.route, now);
        if self.is_kept_out(target, rank, now) {
            return Admission::Refused;
        }
        let rank = self.rank_fairly(target, rank);
        // Whoever could have had a free place has been given one, so this jumps no queue.
        if let Some(place) = self.place_for(&self.routes[&target.route], rank, now) {
            return Admission::Now(self.start(target, place, rank, now));
        }
        self.strain.was_full = true;
        self.route(target.route, now).lane.note_full(now);
        if rank.class == Class::Suspect || self.rules.max_wait == Some(0) || !self.make_room(target.route, rank, now) {
            self.note_loss(target.route, now);
            return Admission::Refused;
        }
        (self.numbered, self.waiting) = (self.numbered + 1, self.waiting + 1);
        let (ticket, waiter) = ((rank, self.numbered), Waiter { since: now, target, waker: waker() });
        self.holders.opened(target.client);
        self.route(target.route, now).queue.waiters.insert(ticket, waiter);
        Admission::Wait(Turn(target.route, ticket))
    }

    pub fn tick(&mut self, outlook: Outlook, now: Micros, mut wake: impl FnMut(W, Slot)) -> Strain {
        self.land_stragglers(now);
        self.watch_long_flights(now);
        self.routes
            .retain(|_, route| route.in_flight > 0 || route.lane.load() > 0 || now < route.last_asked + ROUTE_KEPT_FOR);
        let elsewhere = Overtaker::latest(self.routes.values().map(|route| route.lane.overtaker));
        for Route { lane, queue, brake, .. } in self.routes.values_mut() {
            if !queue.waiters.is_empty() {
                lane.note_full(now);
            }
            lane.tick(elsewhere, queue.is_overloaded(now), !brake.allows(Rank::STRANGER), now);
        }
        self.spares = self.routes.values().map(|route| route.lane.spares).sum();
        self.set_limits(outlook.nodes, outlook.load_elsewhere, now);
        self.is_calm = !outlook.is_raised && !self.routes.values().any(|route| route.lane.is_surging(CALM_AFTER));
        self.set_brakes(outlook.is_raised, now);
        self.admit_waiting(now, &mut wake);

        let is_capped = self.rules.max_concurrent.is_some_and(|max| self.flights.len() >= max);
        for id in self.routes.keys().copied().collect::<Vec<_>>() {
            self.probe(id, now, &mut wake);
            self.turn_away_the_hopeless(id, outlook.is_raised, is_capped, now);
            let Route { lane, queue, .. } = &self.routes[&id];
            let is_late = !self.rules.adaptive && lane.capacity().is_late(lane.pace().unwrap_or(0.0));
            self.strain.is_strained |=
                queue.is_overloaded(now) || is_late || (is_capped && queue.longest_wait(now) >= STANDING_WAIT);
        }
        self.strain.was_full |= self.waiting > 0;
        std::mem::take(&mut self.strain)
    }

    pub fn learned(&self) -> Vec<SavedRoute> {
        let saved = |(id, Route { lane, brake, .. }): (&u64, &Route<W>)| SavedRoute {
            brake: brake.clone(),
            route: *id,
            load: lane.load(),
            learned: lane.learned.clone(),
        };
        self.routes.iter().map(saved).collect()
    }

    pub fn restore(&mut self, saved: Vec<SavedRoute>, nodes: usize, now: Micros) {
        for SavedRoute { route, load, learned, brake } in saved {
            let route = self.route(route, now);
            route.lane.restore(learned, load, now);
            route.brake = brake;
            self.cold_until = Some(now);
        }
        self.set_limits(nodes, 0, now);
    }

    /// What has been measured of the routes in use, for nodes that have not.
    pub fn measured(&self, now: Micros) -> impl Iterator<Item = (u64, Learned)> {
        let known = self
            .routes
            .iter()
            .filter(move |(_, route)| route.lane.is_measured() && now < route.last_asked + ROUTE_ACTIVE_FOR);
        known.map(|(id, route)| (*id, route.lane.learned.clone()))
    }

    pub fn adopt(&mut self, route: u64, learned: &Learned, now: Micros) {
        self.routes.entry(route).or_insert_with(|| Route::new(now - ROUTE_ACTIVE_FOR)).lane.adopt(learned);
    }

    fn route(&mut self, id: u64, now: Micros) -> &mut Route<W> {
        self.routes.entry(id).or_insert_with(|| {
            let mut route = Route::new(now);
            if self.cold_until.is_some_and(|until| now > until) {
                route.lane.learned.demand = Demand::none();
            }
            route
        })
    }

    fn note_demand(&mut self, id: u64, now: Micros) {
        self.cold_until.get_or_insert(now + COLD_FOR);
        self.strain.demand += 1;
        let route = self.route(id, now);
        route.last_asked = now;
        route.lane.note_demand();
    }

    fn set_limits(&mut self, nodes: usize, elsewhere: usize, now: Micros) {
        let active = self.routes.values().filter(|route| now < route.last_asked + ROUTE_ACTIVE_FOR);
        let saturated =
            active.filter(|route| route.lane.capacity().is_saturated()).filter_map(|route| route.lane.pace());
        let quickest = saturated.reduce(f64::min);
        self.conditions = Conditions {
            share: 1.0 / nodes.max(1) as f64,
            quickest_saturated: quickest,
            load: self.routes.values().map(|route| route.lane.load()).sum::<usize>() + elsewhere,
        };
        for route in self.routes.values_mut() {
            route.lane.set_limits(self.conditions);
        }
    }

    /// How many spare places may be taken before this route gets none.
    fn spare(&self, route: &Route<W>, now: Micros) -> f64 {
        let is_cold = self.cold_until.is_none_or(|until| now < until)
            || self.routes.values().all(|route| route.lane.pace().is_none());
        let places = match route.lane.pace() {
            Some(usual) if self.conditions.wait_for(usual).is_some() => 0.0,
            Some(usual) => (SPARE_WORK / usual).clamp(SPARE_PLACES.0, SPARE_PLACES.1),
            None if self.conditions.quickest_saturated.is_some() => 2.0 * SPARE_PLACES.0,
            None if is_cold => COLD_PLACES,
            None => SPARE_FOR_THE_UNKNOWN.max(
                self.routes.values().map(|route| route.lane.capacity().usual_work()).sum::<f64>()
                    / self.conditions.share,
            ),
        };
        places * self.conditions.share
    }

    fn place_for(&self, route: &Route<W>, rank: Rank, now: Micros) -> Option<Place> {
        if !self.is_under_the_cap(route) {
            return None;
        }
        if !self.rules.adaptive {
            return Some(Place::Earned);
        }
        if !route.brake.allows(rank) {
            return None;
        }
        let has_spare =
            || (self.spares as f64) < self.spare(route, now) || (route.lane.load() == 0 && route.lane.pace().is_none());
        route.lane.place_for(rank, has_spare, now)
    }

    fn is_under_the_cap(&self, route: &Route<W>) -> bool {
        let Some(max) = self.rules.max_concurrent else { return true };
        let may_have_all = !self.rules.has_several_routes || route.lane.pace().is_some_and(|usual| usual < SLOW_ROUTE);
        let share = if may_have_all { max } else { max - fairness::reserve(max) };
        self.flights.len() < max && route.in_flight < share
    }
}
