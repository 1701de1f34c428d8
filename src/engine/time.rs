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

/// The start and the end of the span of `months` calendar months that holds an instant. Spans count from January
/// 1970, in UTC.
pub fn months_around(instant: Micros, months: u64) -> Option<(Micros, Micros)> {
    let date = jiff::tz::Offset::UTC.to_datetime(timestamp(instant));
    let month = u64::try_from(i64::from(date.year() - 1970) * 12 + i64::from(date.month() - 1)).ok()?;
    let start_of = |month: u64| {
        let first = jiff::civil::Date::new(i16::try_from(1970 + month / 12).ok()?, (month % 12) as i8 + 1, 1).ok()?;
        Micros::try_from(jiff::tz::Offset::UTC.to_timestamp(first.into()).ok()?.as_microsecond()).ok()
    };
    let first = month - month % months;
    start_of(first).zip(start_of(first + months))
}
