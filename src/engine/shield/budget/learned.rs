//! What a route has learned. It outlives the process, and other nodes hear of it.

use serde::{Deserialize, Serialize};

use super::capacity::Capacity;
use super::ceiling::Ceiling;
use super::demand::Demand;
use super::pace::Pace;
use super::stragglers;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Learned {
    pub(super) pace: Pace,
    /// The pace was seen without a queue. One that was first seen in a flood may be mostly queue.
    pub(super) is_measured: bool,
    pub(super) capacity: Capacity,
    pub(super) ceiling: Ceiling,
    pub(super) demand: Demand,
    pub(super) stragglers: stragglers::Usual,
    /// What the route goes back to, while it is judged by its stragglers.
    pub(super) set_aside: Option<(Pace, Capacity)>,
}

impl Learned {
    /// The places that readers keep, whatever holds the rest.
    pub(super) fn usual_room(&self) -> f64 {
        (1.5 * self.capacity.usual_work() + 1.0).floor()
    }

    pub(super) fn judge_by_stragglers(&mut self, seconds: f64) {
        let usual_work = self.capacity.usual_work() + self.stragglers.work;
        let capacity = std::mem::replace(&mut self.capacity, Capacity::of(usual_work, seconds));
        self.set_aside.get_or_insert((self.pace, capacity));
        self.settle_pace(seconds);
    }

    /// The pace of all but the stragglers.
    pub(super) fn quick_pace(&self) -> Option<f64> {
        self.set_aside.as_ref().map_or(self.pace, |(pace, _)| *pace).seconds()
    }

    pub(super) fn judge_as_usual(&mut self) {
        if let Some(usual) = self.set_aside.take() {
            (self.pace, self.capacity) = usual;
        }
    }

    pub(super) fn settle_pace(&mut self, seconds: f64) {
        (self.pace, self.is_measured) = (Pace::of(seconds), true);
    }
}
