//! The pieces that text logs are made of.

use std::borrow::Cow;

use crate::engine::{Micros, SECOND};

const MONTHS: [&[u8]; 12] =
    [b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec"];

/// Takes the next quoted field, undoing nginx's `\x22` and Apache's `\"`.
pub fn quoted<'a>(rest: &mut &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let mut inside = &rest[memchr::memchr(b'"', rest)? + 1..];
    let mut undone = Vec::new();
    loop {
        let (plain, marked) = inside.split_at(memchr::memchr2(b'"', b'\\', inside)?);
        let mut byte = [0];
        inside = match marked {
            [b'"', after @ ..] => {
                *rest = after;
                return Some(if undone.is_empty() { plain.into() } else { [&undone, plain].concat().into() });
            }
            [_, b'x', high, low, after @ ..] if hex::decode_to_slice([*high, *low], &mut byte).is_ok() => after,
            [_, escaped, after @ ..] => {
                byte = [*escaped];
                after
            }
            _ => return None,
        };
        undone.extend_from_slice(plain);
        undone.extend(byte);
    }
}

pub fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

pub fn status(word: &[u8]) -> Option<u16> {
    number(word).filter(|_| word.len() == 3).map(|status| status as u16)
}

/// Seconds or milliseconds since the Unix epoch.
pub fn unix_time(number: f64) -> Option<Micros> {
    let seconds = [1.0, 1e3, 1e6, 1e9].into_iter().map(|unit| number / unit).find(|seconds| *seconds < 1e11)?;
    (seconds >= 0.0).then(|| (seconds * 1e6).round() as Micros)
}

/// `25/Dec/2026:08:30:00 +0700`, or ISO 8601 with an offset.
pub fn time(text: &[u8]) -> Option<Micros> {
    let usual = || {
        let mut parts = text.split(|b| matches!(b, b'/' | b':' | b' '));
        let (day, month) = (number(parts.next()?)?, parts.next()?);
        let month = MONTHS.iter().position(|name| name.eq_ignore_ascii_case(month))? as i8 + 1;
        let [year, hour, minute] = [(); 3].map(|()| parts.next().and_then(number));
        let (second, fraction) = crate::message::split_once(parts.next()?, b'.');
        let fraction =
            fraction.map_or(Some(0), |digits| Some(number(digits)? * 10i64.pow(9 - digits.len() as u32) / 1000))?;
        let (sign, offset) =
            parts.next()?.split_first().filter(|(sign, offset)| b"+-".contains(sign) && offset.len() == 4)?;
        let offset =
            number(offset).map(|offset| offset / 100 * 3600 + offset % 100 * 60)? * if *sign == b'-' { -1 } else { 1 };
        let small = |number: i64| i8::try_from(number).ok();
        let civil = jiff::civil::DateTime::new(
            i16::try_from(year?).ok()?,
            month,
            small(day)?,
            small(hour?)?,
            small(minute?)?,
            small(number(second)?.min(59))?,
            0,
        )
        .ok()?;
        Some((jiff::tz::Offset::UTC.to_timestamp(civil).ok()?.as_second() - offset) * SECOND as i64 + fraction)
    };
    let iso = || Some(str::from_utf8(text).ok()?.parse::<jiff::Timestamp>().ok()?.as_microsecond());
    Micros::try_from(usual().or_else(iso)?).ok()
}

fn number(digits: &[u8]) -> Option<i64> {
    ((1..=9).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
}
