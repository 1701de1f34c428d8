//! What a route's answers usually take when they meet no queue.

use serde::{Deserialize, Serialize};

/// The weight that older samples keep with each new one.
const MEMORY: f64 = 0.97;
/// The same after a sample that is far slower, which was overtaken by none: the whole origin has slowed.
const MEMORY_AFTER_A_JUMP: f64 = 0.5;
const MAX_SAMPLES: u32 = 16;

/// A mean in which answers far quicker than usual count for little. They come from the origin's own cache or
/// its web server, and say nothing of its workers.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pace {
    sum: f64,
    weight: f64,
    samples: u32,
}

impl Pace {
    /// One that is settled.
    pub fn of(seconds: f64) -> Self {
        Pace { sum: seconds * 4.0, weight: 4.0, samples: MAX_SAMPLES }
    }

    pub fn seconds(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| (self.sum / self.weight).max(1e-4))
    }

    pub fn samples(&self) -> u32 {
        self.samples
    }

    pub fn is_settled(&self) -> bool {
        self.samples >= MAX_SAMPLES
    }

    /// How much of a usual answer one that took this long is.
    pub fn weight_of(&self, seconds: f64) -> f64 {
        self.seconds().map_or(1.0, |usual| (2.0 * seconds / usual).min(1.0))
    }

    pub fn learn(&mut self, seconds: f64) {
        let is_jump = self.is_settled() && self.seconds().is_some_and(|usual| seconds > 3.0 * usual);
        let (memory, weight) = (if is_jump { MEMORY_AFTER_A_JUMP } else { MEMORY }, self.weight_of(seconds));
        (self.sum, self.weight) = (self.sum * memory + seconds * weight, self.weight * memory + weight);
        self.samples = (self.samples + 1).min(MAX_SAMPLES);
    }
}
