//! Who waits for a place, who goes next, and who is turned away.

use super::lane::Place;
use super::queue::{LEAST_READERS, Waiter};
use super::terms::{Slot, Turn};
use super::{ConcurrencyLimiter, Route};
use crate::engine::shield::rank::Rank;
use crate::engine::shield::tick::since;
use crate::engine::time::Micros;

const MAX_WAITING: usize = 4096;
/// Waits in seconds: of a stranger and of a reader under pressure, and for an origin that shows no distress.
const STRANGERS_WAIT: f64 = 0.4;
const READERS_WAIT: f64 = 0.7;
const FIRST_WAIT: f64 = 5.0;

impl<W> ConcurrencyLimiter<W> {
    /// Leaves the queue. Nothing happens if the turn has come already.
    pub fn give_up(&mut self, turn: Turn, now: Micros) {
        if self.dequeue(turn).is_some() {
            self.note_loss(turn.0, now);
        }
    }

    /// The best tier first; within it the route with the least in flight, and then the best rank.
    pub(super) fn admit_waiting(&mut self, now: Micros, mut wake: impl FnMut(W, Slot)) {
        while self.waiting > 0 {
            let heads = self.routes.iter().filter_map(|(id, route)| {
                let ticket = *route.queue.waiters.first_key_value()?.0;
                Some((Turn(*id, ticket), route.in_flight, self.place_for(route, ticket.0, now)?))
            });
            let next = heads.min_by_key(|(Turn(_, ticket), in_flight, _)| (ticket.0.tier, *in_flight, *ticket));
            let Some((turn, _, place)) = next else { return };
            self.admit(turn, place, now, &mut wake);
        }
    }

    pub(super) fn probe(&mut self, id: u64, now: Micros, wake: impl FnMut(W, Slot)) {
        let route = &self.routes[&id];
        let wanted = route.lane.probes_for(self.conditions, now).filter(|_| self.is_under_the_cap(route));
        let probe = wanted.and_then(|wanted| route.queue.waiters.iter().find(|(_, waiter)| wanted(waiter.target.path)));
        if let Some(ticket) = probe.map(|(ticket, _)| *ticket) {
            self.admit(Turn(id, ticket), Place::Probe, now, wake);
        }
    }

    fn admit(&mut self, turn: Turn, place: Place, now: Micros, mut wake: impl FnMut(W, Slot)) {
        if let Some(Waiter { target, waker, .. }) = self.dequeue(turn) {
            wake(waker, self.start(target, place, turn.1.0, now));
        }
    }

    /// Pushes out a worse rank if the queue is full, or an equal one on a route with a longer queue.
    pub(super) fn make_room(&mut self, id: u64, rank: Rank, now: Micros) -> bool {
        let Route { lane, queue, .. } = &self.routes[&id];
        let (length, last) = (queue.waiters.len(), queue.waiters.last_key_value().map(|(ticket, _)| *ticket));
        let worst = last.map_or(rank, |last| last.0.max(rank));
        let loser = if queue.is_too_far_back(worst, length, lane.capacity().rate(), lane.pace().unwrap_or(0.0), now) {
            last.filter(|last| last.0 > rank).map(|last| Turn(id, last))
        } else if self.waiting >= MAX_WAITING {
            let tails = self.routes.iter().filter_map(|(id, Route { queue, .. })| {
                Some((*queue.waiters.last_key_value()?.0, queue.waiters.len(), *id))
            });
            let worst = tails.max_by_key(|(ticket, len, _)| (ticket.0, *len));
            worst
                .filter(|(ticket, len, _)| (ticket.0, *len) > (rank, length + 1))
                .map(|(ticket, _, id)| Turn(id, ticket))
        } else {
            return true;
        };
        loser.inspect(|turn| self.give_up(*turn, now)).is_some()
    }

    /// Those whose wait has run out, and those so far back that it would.
    pub(super) fn turn_away_the_hopeless(&mut self, id: u64, is_raised: bool, is_capped: bool, now: Micros) {
        let (rules, is_calm) = (self.rules, self.is_calm);
        let Some(Route { lane, queue, .. }) = self.routes.get_mut(&id) else { return };
        let (usual, rate) = (lane.pace().unwrap_or(0.0), lane.capacity().rate());
        // At usual demand a queue is chance or a stall, and will pass.
        let is_bounded = lane.is_bounded() && (!is_calm || queue.is_overloaded(now));
        let longest = match (rules.max_wait, lane.pace()) {
            (Some(max_wait), _) => since(0, max_wait),
            _ if !rules.adaptive => 1.0,
            // Until the origin shows distress, its limit is still growing.
            (None, Some(usual)) if is_bounded || is_capped || is_raised => (3.0 * usual).max(1.0),
            _ => (3.0 * usual).max(FIRST_WAIT),
        };
        if rules.adaptive && is_bounded && queue.waiters.len() as f64 > rate * longest / 2.0 + 2.0 {
            queue.note_overload(usual, now);
        }
        let is_overloaded = rules.adaptive && queue.is_overloaded(now);
        let is_crowded = rules.max_wait.is_none() || queue.waiters.len() as f64 >= LEAST_READERS;
        let patience = |rank: Rank| match rank.is_likely_a_reader() {
            false if is_overloaded || (rules.adaptive && is_raised) => STRANGERS_WAIT.max(usual).min(longest),
            true if is_overloaded && is_crowded => READERS_WAIT.max(3.0 * usual).min(longest),
            _ => longest,
        };
        for ticket in queue.tick(patience, now) {
            self.give_up(Turn(id, ticket), now);
        }
        while let Some(Route { queue, .. }) = self.routes.get(&id)
            && let Some((ticket, _)) = queue.waiters.last_key_value()
            && queue.is_too_far_back(ticket.0, queue.waiters.len() - 1, rate, usual, now)
        {
            self.give_up(Turn(id, *ticket), now);
        }
    }

    pub(super) fn dequeue(&mut self, Turn(route, ticket): Turn) -> Option<Waiter<W>> {
        let waiter = self.routes.get_mut(&route)?.queue.waiters.remove(&ticket)?;
        self.waiting -= 1;
        self.holders.closed(waiter.target.client);
        Some(waiter)
    }

    pub(super) fn note_loss(&mut self, id: u64, now: Micros) {
        let route = self.route(id, now);
        route.queue.note_loss(route.lane.pace().unwrap_or(0.0), now);
    }
}
