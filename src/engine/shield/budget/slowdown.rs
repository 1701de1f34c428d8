//! Tells a slower origin from a queue: a queue shortens when fewer requests are sent, and slowness does not.

use crate::engine::shield::tick::since;
use crate::engine::time::Micros;

/// A batch is judged when it has both.
const ENOUGH_ANSWERS: f64 = 5.0;
const ENOUGH_SECONDS: f64 = 0.5;
/// It is no queue if the load has fallen to one of these shares, and the time hardly at all. The second is for while
/// calm traffic would still be carried: no reader pays for the doubt then, and a wrong answer buries the origin.
const FEWER: (f64, f64) = (0.65, 0.35);
const NO_QUICKER: f64 = 0.88;

#[derive(Default)]
pub struct Slowdown {
    batch: Batch,
    /// The load and the seconds of the late batch that others are compared with.
    before: Option<(f64, f64)>,
}

/// Sums over some answers. A request's load is what the fleet had in flight when it began and when it ended.
#[derive(Default)]
struct Batch {
    began: Micros,
    answers: f64,
    seconds: f64,
    lower_load: f64,
    higher_load: f64,
}

impl Slowdown {
    pub fn note(&mut self, seconds: f64, loads: (usize, usize)) {
        self.batch.answers += 1.0;
        self.batch.seconds += seconds;
        self.batch.lower_load += loads.0.min(loads.1) as f64;
        self.batch.higher_load += loads.0.max(loads.1) as f64;
    }

    /// The origin's new pace, if it has one that is slower than `late`.
    pub fn tick(&mut self, late: f64, is_urgent: bool, now: Micros) -> Option<f64> {
        if self.batch.answers < ENOUGH_ANSWERS || since(self.batch.began, now) < ENOUGH_SECONDS {
            return None;
        }
        let batch = std::mem::replace(&mut self.batch, Batch { began: now, ..Batch::default() });
        let [seconds, lower, higher] =
            [batch.seconds, batch.lower_load, batch.higher_load].map(|sum| sum / batch.answers);
        let fewer = if is_urgent { FEWER.0 } else { FEWER.1 };
        match self.before.take() {
            Some((load, took)) if seconds >= late.max(NO_QUICKER * took) && higher <= fewer * load => {
                return Some(seconds);
            }
            Some((load, took))
                if seconds >= NO_QUICKER * took && seconds * NO_QUICKER <= took && lower * NO_QUICKER <= load =>
            {
                self.before = Some((load, took))
            }
            _ => self.before = Some((lower, seconds)),
        }
        None
    }
}
