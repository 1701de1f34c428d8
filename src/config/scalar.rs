//! Names, numbers, durations, sizes and rates, in the spellings that people type.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::diagnostic::{Fault, quoted};
use super::value::scalar;

const MAX_DURATION: Duration = Duration::from_secs(3650 * 86_400);
const MAX_COUNT: u32 = 1_000_000_000;
/// The seconds that `month` and `year` are read as, with the calendar months that each stands for.
const CALENDAR_UNITS: [(u64, u64); 2] = [(2_630_016, 1), (31_557_600, 12)];

/// The name of a route, limit, tier, key or upstream. Safe in headers, labels and Redis keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(pub Arc<str>);

impl Name {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let legal = |b: u8| b.is_ascii_alphanumeric() || b"_-.@".contains(&b);
        if text.is_empty() || text.len() > 64 || !text.bytes().all(legal) {
            let help = "use 1 to 64 letters, digits, `_`, `-`, `.` or `@`; write several names as [a, b]";
            return Err(Fault::new(format!("{} is not a valid name", quoted(text)), help));
        }
        Ok(Name(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A pattern for the names of cookies, in lower case.
#[derive(Clone, Debug, PartialEq)]
pub struct CookieName(String);

impl AsRef<str> for CookieName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// Text that never shows in a message or a debug dump.
#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count<const MIN: u32 = 1, const MAX: u32 = MAX_COUNT>(pub u32);

impl<const MIN: u32, const MAX: u32> Count<MIN, MAX> {
    pub fn get(self) -> usize {
        self.0 as usize
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        let number = number(text)?;
        if number.fract() != 0.0 || number < MIN.into() || number > MAX.into() {
            let help = format!("use a whole number from {MIN} to {MAX}");
            return Err(Fault::new(format!("{} is out of range", quoted(text)), help));
        }
        Ok(Count(number as u32))
    }
}

impl<const MIN: u32, const MAX: u32> super::value::Value for Count<MIN, MAX> {
    fn read(node: &super::yaml::Node, reader: &mut super::reader::Reader<'_>) -> Option<Self> {
        reader.scalar(node, Self::parse)
    }

    fn schema() -> serde_json::Value {
        json!({"type": ["integer", "string"], "minimum": MIN, "maximum": MAX})
    }
}

/// A duration above zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period(pub Duration);

impl Period {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let duration = duration(text)?;
        if duration < Duration::from_millis(1) {
            return Err(Fault::new(format!("{} is too short", quoted(text)), "use at least 1ms"));
        }
        Ok(Period(duration))
    }
}

impl Deref for Period {
    type Target = Duration;

    fn deref(&self) -> &Duration {
        &self.0
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

/// `count` requests in each `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: u32,
    pub period: Duration,
}

impl Rate {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let not_a_rate = || {
            Fault::new(format!("{} is not a rate", quoted(text)), "write it like 5/s, 30/m, 100/h, 1000/d or 20/10s")
        };
        let lower = text.to_lowercase().replace("rps", "/s").replace("rpm", "/m");
        let (count, per) = lower.split_once('/').or_else(|| lower.split_once("per")).ok_or_else(not_a_rate)?;
        let count = count.trim();
        let noun = ["requests", "request", "reqs", "req", "r"].iter().find_map(|noun| count.strip_suffix(noun));
        let count = noun.unwrap_or(count).trim();
        if !count.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return Err(not_a_rate());
        }
        let count = number(count)?;
        if count <= 0.0 || count > MAX_COUNT.into() {
            let help = format!("use a count above 0 and up to {MAX_COUNT}; `access.deny` shuts a client out");
            return Err(Fault::new(format!("the rate {} is out of range", quoted(text)), help));
        }
        let per = per.trim();
        let one = if per.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
        let period = Period::parse(&format!("{one}{per}")).map_err(|_| not_a_rate())?;
        // A fraction becomes a whole count over a longer period: 0.5/s is 1/2s.
        let period = Duration::try_from_secs_f64(period.as_secs_f64() * count.ceil() / count).ok();
        let period = period.filter(|period| *period <= MAX_DURATION).ok_or_else(not_a_rate)?;
        Ok(Rate { count: count.ceil() as u32, period: Duration::from_micros(period.as_micros() as u64) })
    }
}

/// How many calendar months a period stands for, if it is whole months or years.
pub fn calendar_months(period: Duration) -> Option<u64> {
    let in_unit = |(seconds, months): (u64, u64)| {
        period.as_secs().is_multiple_of(seconds).then(|| period.as_secs() / seconds * months)
    };
    CALENDAR_UNITS.into_iter().find_map(in_unit).filter(|months| *months > 0 && period.subsec_nanos() == 0)
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period.as_millis() {
            _ if calendar_months(self.period) == Some(1) => write!(f, "{}/month", self.count),
            1_000 => write!(f, "{}/s", self.count),
            60_000 => write!(f, "{}/m", self.count),
            3_600_000 => write!(f, "{}/h", self.count),
            86_400_000 => write!(f, "{}/d", self.count),
            _ => write!(f, "{}/{}", self.count, humantime::format_duration(self.period)),
        }
    }
}

/// A decimal number. Thousands may be set off with `_`, `,` or a space, but `1.000` is refused: it
/// is a thousand in Jakarta and one in London.
fn number(text: &str) -> Result<f64, Fault> {
    let grouped = |mark: char| {
        let mut groups = text.split(mark);
        let lead = groups.next().unwrap_or_default();
        text.contains(mark) && (1..=3).contains(&lead.len()) && !lead.starts_with('0') && groups.all(|g| g.len() == 3)
    };
    if grouped('.') {
        return Err(Fault::new(format!("{} is ambiguous", quoted(text)), "write thousands without dots, as in 1000"));
    }
    let digits = if grouped(',') || grouped(' ') { text.replace([',', ' '], "") } else { text.replace('_', "") };
    digits
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| Fault::new(format!("{} is not a number", quoted(text)), "write digits only, as in 30 or 1000"))
}

pub fn duration(text: &str) -> Result<Duration, Fault> {
    // Lower case first: to humantime `1M` is a month. It panics on a sum that just overflows.
    let parsed = Some(text)
        .filter(|text| {
            text.len() <= 64 && text.split(|c: char| !c.is_ascii_digit() && !c.is_whitespace()).all(|n| n.len() <= 11)
        })
        .and_then(|text| humantime::parse_duration(&text.to_lowercase()).ok());
    match parsed {
        Some(duration) if duration <= MAX_DURATION => Ok(duration),
        Some(_) => Err(Fault::new(format!("{} is too long", quoted(text)), "use at most 3650d")),
        None if number(text).is_ok_and(|number| number > 0.0) => {
            Err(Fault::new(format!("{} has no unit", quoted(text)), format!("write {text}s, {text}ms or {text}m")))
        }
        None => {
            Err(Fault::new(format!("{} is not a duration", quoted(text)), "write it like 50ms, 5s, 1m, 1h30m or 7d"))
        }
    }
}

pub fn boolean(text: &str) -> Result<bool, Fault> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(Fault::new(format!("{} is neither true nor false", quoted(text)), "write true or false")),
    }
}

scalar!(Name, Name::parse);
scalar!(Rate, Rate::parse);
scalar!(Period, Period::parse);
scalar!(Duration, duration);
scalar!(String, |text| Ok(text.to_owned()));
scalar!(CookieName, |text| Ok(CookieName(text.to_ascii_lowercase())));
scalar!(Secret, |text| Ok(Secret(text.to_owned())));
scalar!(Size, json!({"type": ["string", "integer"]}), |text| {
    let size = text.parse::<bytesize::ByteSize>().ok().filter(|size| size.0 <= 1 << 50);
    size.map(|size| Size(size.0))
        .ok_or_else(|| Fault::new(format!("{} is not a size", quoted(text)), "write it like 512, 64KiB or 256MiB"))
});
scalar!(bool, json!({"type": ["boolean", "string"]}), boolean);
