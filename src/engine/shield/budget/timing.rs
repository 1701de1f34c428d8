//! Which answers show a route's pace: only those that can have met no queue.

use super::capacity::Capacity;
use super::learned::Learned;
use super::slowdown::Slowdown;
use crate::engine::time::Micros;

/// In seconds. A slower pace that was first seen under load is taken to be mostly queue.
pub const SLOWEST_LIKELY: f64 = 2.5;
/// An answer that took this many seconds more than usual is not within the usual spread.
const CLEARLY_SLOWER: f64 = 0.15;
/// Two answers are alike if the slower took at most this many times as long.
const ALIKE: f64 = 1.4;

/// One answer, and what its request met.
pub struct Answer {
    pub number: u64,
    pub seconds: f64,
    /// How many other requests counted when it was sent, and when it was answered.
    pub others: (usize, usize),
    pub met_strangers: bool,
    /// The limit held some request back meanwhile.
    pub was_full: bool,
    /// It was sent before the pace was settled. Taking only the first answers would favour the quickest.
    pub is_early: bool,
}

#[derive(Default)]
pub struct Timing {
    /// Strangers are held back until the pace is measured.
    pub is_draining: bool,
    pub slowdown: Slowdown,
    /// The latest request whose answer showed the pace.
    last_unqueued: u64,
    /// The seconds of the last answer to a request that was sent at usual load.
    at_usual_load: f64,
}

impl Timing {
    /// Returns whether the answer shows the pace.
    pub fn learn(&mut self, learned: &mut Learned, answer: &Answer) -> bool {
        let Answer { number, seconds, others: (before, after), was_full, is_early, .. } = *answer;
        let (usual_room, usual_work) = (learned.usual_room(), learned.capacity.usual_work());
        if self.is_draining {
            let was_alone = !answer.met_strangers && (before as f64) < usual_room.max(3.0);
            if was_alone {
                learned.settle_pace(seconds);
            }
            return was_alone;
        }
        let is_at_usual_load = before as f64 <= usual_room;
        if is_at_usual_load {
            self.at_usual_load = seconds;
        }

        let began_at_ease = before as f64 <= usual_work && !learned.capacity.is_saturated() && !was_full;
        let stayed_at_ease = before.max(after) as f64 + 1.0 <= usual_work;
        let is_like_the_first = learned.pace.seconds().is_none_or(|usual| seconds < ALIKE * usual);
        // It can have waited no longer than a later one did.
        let is_overtaken = number < self.last_unqueued;
        if began_at_ease || stayed_at_ease || (is_early && (!was_full || is_like_the_first || is_overtaken)) {
            self.last_unqueued = self.last_unqueued.max(number);
            learned.is_measured |= !was_full;
        } else if self.has_slowed(learned, seconds) {
            learned.is_measured &= is_at_usual_load;
        } else {
            return false;
        }
        learned.pace.learn(seconds);
        true
    }

    pub fn tick(&mut self, learned: &mut Learned, is_overloaded: bool, now: Micros) {
        let Some(usual) = learned.pace.seconds() else { return };
        let is_urgent = learned.capacity.rate() < learned.capacity.usual_work() / usual;
        if let Some(seconds) = self.slowdown.tick(usual + Capacity::allowed_wait(usual, true), is_urgent, now) {
            learned.settle_pace(seconds);
            learned.capacity.forget_lateness();
        }
        let is_doubtful = learned.capacity.is_saturated() || usual > SLOWEST_LIKELY;
        self.is_draining = !learned.is_measured && (self.is_draining || (is_overloaded && is_doubtful));
    }

    /// With no surge to blame, the origin is taken to have slowed. Should it be a queue, a drain will show that.
    fn has_slowed(&self, Learned { pace, capacity, demand, .. }: &Learned, seconds: f64) -> bool {
        pace.seconds().is_some_and(|usual| seconds > (usual + CLEARLY_SLOWER).max(1.2 * usual))
            && seconds <= SLOWEST_LIKELY.min(ALIKE * self.at_usual_load)
            && !capacity.is_saturated()
            && !demand.has_surged_within(seconds + 0.5)
    }
}
