//! The shield's clock.

use crate::engine::time::{Micros, SECOND};

/// How often `Shield::tick` and `ConcurrencyLimiter::tick` are to be called.
pub const TICK: Micros = SECOND / TICKS_IN_A_SECOND as u64;
pub const TICKS_IN_A_SECOND: usize = 10;
