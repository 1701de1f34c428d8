//! The shield's clock.

use crate::engine::time::{Micros, SECOND};

/// How often `Shield::tick` and `ConcurrencyLimiter::tick` are to be called.
pub const TICK: Micros = SECOND / TICKS_IN_A_SECOND as u64;
pub const TICKS_IN_A_SECOND: usize = 10;
pub const TICK_SECONDS: f64 = 1.0 / TICKS_IN_A_SECOND as f64;

/// The seconds from `then` until `now`.
pub fn since(then: Micros, now: Micros) -> f64 {
    now.saturating_sub(then) as f64 / SECOND as f64
}

pub fn after(now: Micros, seconds: f64) -> Micros {
    now.saturating_add((seconds * SECOND as f64) as Micros)
}
