//! A request's time in flight, from its admission until its place is free.

use super::brake::{LONGEST_WORK, Mean};
use super::lane::{Lane, Place};
use super::terms::{Slot, Target};
use super::{ConcurrencyLimiter, Flight, Route};
use crate::engine::shield::rank::{Rank, Tier};
use crate::engine::shield::tick::since;
use crate::engine::time::Micros;

/// An upload that takes longer than this many seconds is not yet the origin's work.
const QUICK_UPLOAD: f64 = 0.1;
/// For `max_concurrent`: a response that is still being sent this long after its head is a stream, or has a slow
/// reader. It stops counting, or a few such could hold the whole budget. So does an upload that takes this long.
const STREAM_AFTER: f64 = 2.0;
/// For `max_concurrent`: the origin goes on with a request whose client has left, so it keeps its place for twice
/// its route's usual time, and at most this long. Otherwise hanging up would be a way around the cap.
const LONGEST_ABANDONED: f64 = 2.0;
/// Work that nobody waits for is overdue after four times its route's usual time, but no sooner than the first of
/// these. The second is for a route that has not answered yet.
const OVERDUE_AFTER: (f64, f64) = (2.0, 10.0);

impl<W> ConcurrencyLimiter<W> {
    /// Notes whether the client is still sending its body. The origin's work, and its clock, start when it has all.
    pub fn uploading(&mut self, slot: Slot, is_uploading: bool, now: Micros) {
        self.numbered += 1;
        let number = self.numbered;
        self.with_flight(slot, |flight, lane| {
            flight.is_uploading = is_uploading;
            if !is_uploading && flight.answered.is_none() {
                let place = lane.uncount(flight.number).map_or(Place::Earned, |counted| counted.place);
                (flight.number, flight.sent) = (number, now);
                lane.count(number, place, flight.rank, flight.target.path, now);
            }
        });
    }

    /// Notes the head of the origin's answer, or that there is none, and hands a place that is now free to `wake`.
    pub fn answered(&mut self, slot: Slot, has_failed: bool, now: Micros, wake: impl FnMut(W, Slot)) {
        self.note_fare(slot, has_failed, now);
        let conditions = self.conditions;
        self.with_flight(slot, |flight, lane| match flight.answered.replace(now) {
            Some(before) => flight.answered = Some(before),
            None if has_failed => lane.failed(flight.number, conditions, now),
            None if flight.is_uploading => drop(lane.uncount(flight.number)),
            None => lane.answered(flight.number, flight.sent, now),
        });
        self.admit_waiting(now, wake);
    }

    /// Notes that nobody waits for the answer any more, though the origin may still be working on it.
    pub fn abandon(&mut self, slot: Slot) {
        self.with_flight(slot, |flight, lane| {
            flight.is_abandoned = true;
            lane.abandon(flight.number);
        });
    }

    /// Notes that the origin was never asked, so that `release` frees the place at once.
    pub fn unused(&mut self, slot: Slot, now: Micros) {
        self.with_flight(slot, |flight, lane| {
            flight.answered.get_or_insert(now);
            lane.uncount(flight.number);
        });
    }

    /// Gives a place back. That of a request which the origin has not answered comes free in a later tick.
    pub fn release(&mut self, slot: Slot, now: Micros, wake: impl FnMut(W, Slot)) {
        match self.flight(slot).map(|flight| flight.answered) {
            Some(Some(_)) => {
                self.land(slot.0);
                self.admit_waiting(now, wake);
            }
            Some(None) => self.abandon(slot),
            None => {}
        }
    }

    /// Whether the origin has the whole request, and has not answered it.
    pub fn awaits_answer(&self, slot: Slot) -> bool {
        self.flight(slot).is_some_and(Flight::awaits_answer)
    }

    /// The seconds for which an answer is still awaited after its client has left.
    pub fn overdue_after(&self, slot: Slot) -> f64 {
        if self.is_displaced(slot) {
            return 0.0;
        }
        self.usual_time(slot.2.route).map_or(OVERDUE_AFTER.1, |usual| (4.0 * usual).max(OVERDUE_AFTER.0))
    }

    pub(super) fn start(&mut self, target: Target, place: Place, rank: Rank, now: Micros) -> Slot {
        self.numbered += 1;
        self.spares += usize::from(place == Place::Spare);
        self.holders.opened(target.client);
        let (id, route) = (self.numbered, self.route(target.route, now));
        route.in_flight += 1;
        route.brake.unanswered += usize::from(rank.tier == Tier::Newcomer);
        route.lane.count(id, place, rank, target.path, now);
        let flight = Flight {
            id,
            number: id,
            sent: now,
            target,
            rank,
            answered: None,
            is_abandoned: false,
            is_uploading: false,
            is_long: false,
        };
        Slot(self.flights.insert(flight), id, target)
    }

    fn note_fare(&mut self, slot: Slot, has_failed: bool, now: Micros) {
        let Some(flight) = self.flight(slot).filter(|flight| flight.awaits_answer()) else { return };
        let (seconds, is_newcomer) = (since(flight.sent, now), flight.rank.tier == Tier::Newcomer);
        if !flight.is_long {
            self.holders.answered_in_time();
        }
        let Some(Route { brake, .. }) = self.routes.get_mut(&slot.2.route) else { return };
        brake.unanswered = brake.unanswered.saturating_sub((is_newcomer && seconds < LONGEST_WORK).into());
        match () {
            () if has_failed => {}
            () if self.is_calm => self.fares.in_calm.note(seconds, 256.0),
            () if is_newcomer => brake.newcomers.note(seconds, 8.0),
            () => self.fares.readers.note(seconds, 16.0),
        }
    }

    pub(super) fn set_brakes(&mut self, is_raised: bool, now: Micros) {
        if self.is_calm {
            self.fares.readers = Mean::default();
            return self.routes.values_mut().for_each(|route| route.brake.release());
        }
        self.routes.values_mut().for_each(|route| route.brake.unanswered = 0);
        for (_, flight) in self.flights.iter().filter(|(_, flight)| flight.rank.tier == Tier::Newcomer) {
            if flight.awaits_answer() && since(flight.sent, now) < LONGEST_WORK {
                self.routes.entry(flight.target.route).and_modify(|route| route.brake.unanswered += 1);
            }
        }
        // A process that began in the flood has seen no calm.
        let quickest = || self.routes.values().filter_map(|route| route.lane.learned.quick_pace()).reduce(f64::min);
        if let Some((usual, readers)) =
            self.fares.in_calm.seconds().or_else(quickest).zip(self.fares.readers.seconds()).filter(|_| is_raised)
        {
            for Route { brake, lane, .. } in self.routes.values_mut() {
                brake.tick(usual, readers, lane.is_surging(1.0), now);
            }
        }
    }

    fn flight(&self, slot: Slot) -> Option<&Flight> {
        self.flights.get(slot.0).filter(|flight| flight.id == slot.1)
    }

    fn with_flight(&mut self, slot: Slot, action: impl FnOnce(&mut Flight, &mut Lane)) {
        if let Some(flight) = self.flights.get_mut(slot.0).filter(|flight| flight.id == slot.1)
            && let Some(Route { lane, .. }) = self.routes.get_mut(&flight.target.route)
        {
            self.spares -= lane.spares;
            action(flight, lane);
            self.spares += lane.spares;
        }
    }

    /// Ends the flights that have held their place long enough with nothing to show for it.
    pub(super) fn land_stragglers(&mut self, now: Micros) {
        let mut over = Vec::new();
        for (key, flight) in &self.flights {
            let Some(Route { lane, .. }) = self.routes.get_mut(&flight.target.route) else { continue };
            let age = since(flight.sent, now);
            let is_over = match flight.answered {
                Some(at) => since(at, now) > STREAM_AFTER,
                None if flight.is_abandoned => {
                    age >= lane.pace().map_or(LONGEST_ABANDONED, |usual| (2.0 * usual).min(LONGEST_ABANDONED))
                }
                None => flight.is_uploading && age > STREAM_AFTER,
            };
            if flight.is_uploading && age > QUICK_UPLOAD {
                lane.uncount(flight.number);
            }
            over.extend(is_over.then_some(key));
        }
        for key in over {
            self.land(key);
        }
    }

    pub(super) fn land(&mut self, key: usize) {
        if let Some(flight) = self.flights.try_remove(key) {
            self.routes.entry(flight.target.route).and_modify(|route| route.in_flight -= 1);
            self.holders.closed(flight.target.client);
            self.holders.long_flights -= usize::from(flight.is_long);
        }
    }
}
