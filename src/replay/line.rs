//! One line of an access log: common, combined, or Tanggul's JSON.

use std::borrow::Cow;
use std::net::IpAddr;

use serde::Deserialize;

use crate::engine::{Micros, SECOND, parse_node};

const MONTHS: [&[u8]; 12] =
    [b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec"];
/// No more of a field is kept while its line waits to be put in order.
const MAX_FIELD: usize = 2048;

/// What a log says of one request.
#[derive(Debug, PartialEq)]
pub struct Logged {
    pub at: Micros,
    pub peer: IpAddr,
    pub status: u16,
    /// The fields, end to end.
    text: Box<[u8]>,
    ends: [u16; Field::Bot as usize + 1],
}

#[derive(Clone, Copy)]
pub enum Field {
    Method,
    Target,
    Host,
    UserAgent,
    /// The quoted field after the User-Agent, where nginx's usual format has X-Forwarded-For.
    Forwarded,
    /// These two are only in Tanggul's own log.
    ApiKey,
    Bot,
}

#[derive(Deserialize)]
struct Json<'a> {
    time: jiff::Timestamp,
    client: IpAddr,
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    path: Cow<'a, str>,
    #[serde(borrow, default)]
    host: Cow<'a, str>,
    #[serde(borrow, default)]
    user_agent: Cow<'a, str>,
    query: Option<String>,
    api_key: Option<String>,
    bot: Option<String>,
    #[serde(default)]
    status: u16,
}

impl Logged {
    /// The error says what was expected.
    pub fn parse(line: &[u8]) -> Result<Self, &'static str> {
        let logged = if line.starts_with(b"{") { from_json(line)? } else { from_text(line)? };
        let is_method =
            |method: &[u8]| !method.is_empty() && method.iter().all(|b| b.is_ascii_alphabetic() || b"-_".contains(b));
        let is_request = is_method(logged.field(Field::Method))
            && crate::engine::Request::new(logged.peer, logged.method(), logged.field(Field::Target), &[]).is_some();
        if is_request { Ok(logged) } else { Err("what the client sent was not a request for a path") }
    }

    pub fn field(&self, field: Field) -> &[u8] {
        let start = (field as usize).checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start.into()..self.ends[field as usize].into()]
    }

    pub fn method(&self) -> &str {
        str::from_utf8(self.field(Field::Method)).unwrap_or_default()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.text.len()
    }

    fn new(at: Micros, peer: IpAddr, status: u16, fields: [&[u8]; 7]) -> Self {
        let fields = fields.map(|field| &field[..field.len().min(MAX_FIELD)]);
        let mut end = 0;
        let ends = fields.map(|field| {
            end += field.len() as u16;
            end
        });
        Logged { at, peer, status, text: fields.concat().into(), ends }
    }
}

fn from_json(line: &[u8]) -> Result<Logged, &'static str> {
    let json: Json<'_> = serde_json::from_slice(line).map_err(|_| "it is not a line of Tanggul's JSON log")?;
    let at = Micros::try_from(json.time.as_microsecond()).map_err(|_| "its time is before 1970")?;
    let target = json.query.map_or(json.path.clone(), |names| format!("{}?{names}", json.path).into());
    let fields = [
        &*json.method,
        &target,
        &json.host,
        &json.user_agent,
        "",
        json.api_key.as_deref().unwrap_or_default(),
        json.bot.as_deref().unwrap_or_default(),
    ];
    Ok(Logged::new(at, json.client, json.status, fields.map(str::as_bytes)))
}

/// `[vhost] address ident user [time] "request" status bytes ["referer" "agent" ...]`
fn from_text(line: &[u8]) -> Result<Logged, &'static str> {
    match memchr::memchr2(0, b'\r', line).map(|at| line[at]) {
        Some(0) => return Err("it holds NUL bytes; if the log is UTF-16, save it as UTF-8"),
        Some(_) => return Err("it holds a carriage return; lines must end with a line feed"),
        None => {}
    }
    // The time's bracket is the last before the request's quote: a user name may hold one too.
    let close = memchr::memmem::find(line, b"] \"").or_else(|| memchr::memchr(b']', line)).ok_or("it has no [time]")?;
    let open = memchr::memrchr(b'[', &line[..close]).ok_or("it has no [time]")?;
    let at = time(&line[open + 1..close]).ok_or("its time is not like [25/Dec/2026:08:30:00 +0700]")?;
    let (host, peer) = sender(&line[..open]).ok_or("it does not start with an IP address")?;

    let mut rest = &line[close + 1..];
    let request = quoted(&mut rest).ok_or("it has no \"request\"")?;
    let status = rest
        .trim_ascii_start()
        .split(u8::is_ascii_whitespace)
        .next()
        .and_then(|status| number(status).filter(|_| status.len() == 3));
    let status = status.ok_or("it has no status")? as u16;
    let (_referer, agent, forwarded) =
        (quoted(&mut rest), quoted(&mut rest).unwrap_or_default(), quoted(&mut rest).unwrap_or_default());
    let (method, target) = request.split_at(memchr::memchr(b' ', &request).unwrap_or(request.len()));
    let target = memchr::memmem::rfind(target, b" HTTP/").map_or(target, |version| &target[..version]).trim_ascii();
    Ok(Logged::new(at, peer, status, [method, target, host, &agent, &forwarded, b"", b""]))
}

/// The virtual host, if there is one, and the address, from what stands before the time.
fn sender(start: &[u8]) -> Option<(&[u8], IpAddr)> {
    let words = || start.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let (first, second) = (words().next()?, words().nth(1).filter(|word| *word != b"-"));
    // X-Forwarded-For, logged in place of the peer.
    if let Some(client) = first.strip_suffix(b",").and_then(parse_node) {
        return Some((b"", client));
    }
    if let Some(peer) = second.and_then(parse_node) {
        return Some((first, peer));
    }
    // Syslog and `docker compose logs` put words of their own before `address ident user`.
    Some((b"", parse_node(first).or_else(|| parse_node(words().nth_back(2)?))?))
}

/// Takes the next quoted field, undoing nginx's `\x22` and Apache's `\"`.
fn quoted<'a>(rest: &mut &'a [u8]) -> Option<Cow<'a, [u8]>> {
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

/// `25/Dec/2026:08:30:00 +0700`, or ISO 8601 with an offset.
fn time(text: &[u8]) -> Option<Micros> {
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
