//! The engine's unit of time.

use std::time::Duration;

/// Microseconds: a length of time, or an instant counted from the Unix epoch. Lua's doubles hold
/// these exactly, so Redis and the node do the same arithmetic.
pub type Micros = u64;

pub const SECOND: Micros = 1_000_000;

pub fn micros(duration: Duration) -> Micros {
    duration.as_secs().saturating_mul(SECOND).saturating_add(duration.subsec_micros().into())
}

/// Whole seconds, rounded up.
pub fn seconds_up(length: Micros) -> u64 {
    length.div_ceil(SECOND)
}

/// An instant as a timestamp that prints as RFC 3339.
pub fn timestamp(instant: Micros) -> jiff::Timestamp {
    i64::try_from(instant)
        .ok()
        .and_then(|at| jiff::Timestamp::from_microsecond(at).ok())
        .unwrap_or(jiff::Timestamp::MAX)
}
