//! The shield's clock.

use crate::engine::time::{Micros, SECOND};

/// How often `Shield::tick` and `ConcurrencyLimiter::tick` are to be called.
pub const TICK: Micros = SECOND / TICKS_IN_A_SECOND as u64;
pub const TICKS_IN_A_SECOND: usize = 10;
pub const TICK_SECONDS: f64 = 1.0 / TICKS_IN_A_SECOND as f64;
/// The seconds over which what is usual is averaged.
pub const USUAL_MEMORY: f64 = 30.0;

/// The seconds from `then` until `now`.
pub fn since(then: Micros, now: Micros) -> f64 {
    now.saturating_sub(then) as f64 / SECOND as f64
}

pub fn after(now: Micros, seconds: f64) -> Micros {
    now.saturating_add((seconds * SECOND as f64) as Micros)
}

/// Takes one tick's `sample` into the mean of calm traffic, which has been learned for `calm_for` seconds.
pub fn learn_usual(mean: &mut f64, calm_for: &mut f64, sample: f64) {
    *calm_for = (*calm_for + TICK_SECONDS).min(USUAL_MEMORY);
    *mean += (sample - *mean) * TICK_SECONDS / *calm_for;
}
