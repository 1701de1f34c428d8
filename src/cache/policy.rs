//! Whether a response may be stored, and for how long: RFC 9111, 9213 and 5861 for a shared cache.

use std::time::SystemTime;

use http::header::{AGE, CONTENT_ENCODING, CONTENT_TYPE, DATE, ETAG, EXPIRES, LAST_MODIFIED, SET_COOKIE, VARY};
use http::{HeaderMap, StatusCode};
use pingora::cache::cache_control::CacheControl;

use crate::config::RouteCache;
use crate::engine::{Micros, SECOND, micros};
use crate::message::VOUCH_HEADER;

/// The statuses that a route's `ttl` applies to.
const CACHEABLE_BY_DEFAULT: [u16; 8] = [200, 203, 204, 300, 301, 308, 404, 410];
/// Tanggul sets these for each client, so a response that varies by one is for that client alone.
const PER_CLIENT: [&str; 5] = ["*", "x-forwarded-for", "x-real-ip", "x-request-id", "forwarded"];
const MAX_LIFETIME: Micros = 10 * 365 * 86_400 * SECOND;
const MAX_VARY_NAMES: usize = 16;

/// What of a request bears on whether its response may be shared.
pub type Requester = crate::compression::Credentials;

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct CachePolicy {
    /// When the origin made it, on the node's clock.
    pub born: Micros,
    pub fresh_until: Micros,
    pub while_revalidating: Micros,
    pub if_error: Micros,
    /// The origin has not forbidden serving it stale.
    pub may_be_stale: bool,
    /// It could answer another request when it arrived, so it is worth waiting for.
    pub shareable: bool,
    /// The origin allows it for authorised requests.
    pub public: bool,
    /// The request headers that it varies by, in lower case and sorted.
    pub vary: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Age {
    pub seconds: u64,
    /// Seconds of freshness left, below zero once it is stale.
    pub ttl: i64,
}

impl CachePolicy {
    /// For what ends only with something else.
    pub(super) fn lasting(now: Micros) -> Self {
        let (while_revalidating, if_error, may_be_stale, vary) = Default::default();
        let (born, fresh_until) = (now, now + MAX_LIFETIME);
        CachePolicy {
            born,
            fresh_until,
            while_revalidating,
            if_error,
            may_be_stale,
            shareable: true,
            public: true,
            vary,
        }
    }

    /// The same on a clock that is ahead by so much.
    pub(super) fn shifted(self, by: i64) -> Self {
        let [born, fresh_until] = [self.born, self.fresh_until].map(|at| at.saturating_add_signed(by));
        CachePolicy { born, fresh_until, ..self }
    }

    pub fn age(&self, now: Micros) -> Age {
        Age {
            seconds: now.saturating_sub(self.born) / SECOND,
            ttl: (self.fresh_until as i64 - now as i64).div_euclid(SECOND as i64),
        }
    }

    /// RFC 9111 §3.5.
    pub fn may_answer(&self, requester: Requester) -> bool {
        self.public || !requester.authorised
    }

    /// `None` if it must not be stored. `asked_at` is when the origin was sent the request.
    pub fn of(
        status: u16,
        headers: &HeaderMap,
        requester: Requester,
        options: &RouteCache,
        asked_at: Micros,
        now: Micros,
    ) -> Option<Self> {
        let is_stream = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        if !is_about_the_resource(status)
            || headers.contains_key(SET_COOKIE)
            || headers.contains_key(VOUCH_HEADER)
            || is_stream
        {
            return None;
        }
        let targeted = targeted_control(headers);
        let accel_age = accel_expires(headers, now).filter(|_| targeted.is_none());
        let surrogate = surrogate_directives(headers);
        let surrogate_age = surrogate.iter().find_map(|directive| directive.strip_prefix("max-age="));
        let surrogate_age = surrogate_age.filter(|_| targeted.is_none()).map(|age| delta_seconds(age).unwrap_or(0));
        let expires = headers.contains_key(EXPIRES) && targeted.is_none();
        let control = targeted.or_else(|| CacheControl::from_headers_named("cache-control", headers));
        let says = |name: &str| control.as_ref().is_some_and(|control| control.has_key(name));
        // A directive with a broken number makes the response stale, not unlimited.
        let seconds = |read: fn(&CacheControl) -> pingora::Result<Option<u32>>| {
            read(control.as_ref()?).unwrap_or(Some(0)).map(|seconds| u64::from(seconds) * SECOND)
        };
        let public = says("public") || says("s-maxage") || says("must-revalidate");
        let no_store =
            says("no-store") || surrogate.iter().any(|directive| directive == "no-store") || accel_age == Some(0);
        let unknown = StatusCode::from_u16(status).ok()?.canonical_reason().is_none();
        if no_store || says("private") || (requester.authorised && !public) || (unknown && says("must-understand")) {
            return None;
        }

        let date = http_date(headers, &DATE);
        let stated = (says("no-cache").then_some(0))
            .or(surrogate_age)
            .or(accel_age)
            .or_else(|| seconds(CacheControl::s_maxage))
            .or_else(|| seconds(CacheControl::max_age))
            .or_else(|| {
                expires.then(|| http_date(headers, &EXPIRES).map_or(0, |at| at.saturating_sub(date.unwrap_or(now))))
            });
        // An origin that says nothing may well have made the page for the cookies that it was sent,
        // unless the operator has named the cookies that matter.
        let impersonal = !requester.authorised && (!requester.has_cookies || !options.bypass_cookies.is_empty());
        let pragma = control.is_none()
            && headers.get("pragma").is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"no-cache"));
        let by_default = options.ttl.filter(|_| impersonal && !pragma && CACHEABLE_BY_DEFAULT.contains(&status));
        let lifetime = stated.or(by_default.map(|ttl| micros(*ttl)))?.min(MAX_LIFETIME);

        // `Date` has whole seconds, so up to one of them is no sign of age. Nor is the time that a
        // slow origin took, unless a cache before it says so: a short lifetime would be over on arrival.
        let apparent_age = date.map_or(0, |date| now.saturating_sub(date + SECOND).saturating_sub(now - asked_at));
        let born =
            now.saturating_sub(apparent_age.max(age(headers).map_or(0, |age| age.saturating_add(now - asked_at))));
        let may_be_stale = !["no-cache", "must-revalidate", "proxy-revalidate"].into_iter().any(says);
        // `s-maxage` forbids staleness too, but not the kinds that the origin asks for beside it.
        let ours = |window| if says("s-maxage") || lifetime == 0 { 0 } else { micros(window) };
        let window = |stated: Option<Micros>, default| if may_be_stale { stated.unwrap_or(ours(default)) } else { 0 };
        let while_revalidating = window(seconds(CacheControl::stale_while_revalidate), options.stale_while_revalidate);
        let policy = CachePolicy {
            born,
            fresh_until: born + lifetime,
            while_revalidating,
            if_error: window(seconds(CacheControl::stale_if_error), options.stale_if_error),
            may_be_stale: may_be_stale && !says("s-maxage") && lifetime > 0,
            shareable: now < born + lifetime + while_revalidating,
            public,
            vary: vary(headers)?,
        };
        let can_revalidate = headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED);
        (can_revalidate || now < policy.fresh_until + policy.while_revalidating.max(policy.if_error)).then_some(policy)
    }
}

/// A `CDN-Cache-Control` with none of these is not understood, and so is ignored.
const KNOWN: [&str; 7] = ["max-age", "s-maxage", "no-store", "no-cache", "private", "public", "must-revalidate"];

/// RFC 9213 §2.1: one that is no structured dictionary, or has a value of the wrong type, is ignored whole.
fn targeted_control(headers: &HeaderMap) -> Option<CacheControl> {
    const NAME: &str = "cdn-cache-control";
    let control = CacheControl::from_headers_named(NAME, headers)?;
    let lines: Vec<_> = headers.get_all(NAME).iter().map(|line| line.as_bytes().to_ascii_lowercase()).collect();
    let members = sfv::Parser::parse_dictionary(&lines.join(&b", "[..])).ok()?;
    let is_number = |member: &_| matches!(member, sfv::ListEntry::Item(item) if item.bare_item.as_int().is_some());
    let is_well_typed = ["max-age", "s-maxage"].into_iter().filter_map(|name| members.get(name)).all(is_number);
    (is_well_typed && KNOWN.iter().any(|name| control.has_key(name))).then_some(control)
}

/// The lifetime in nginx's `X-Accel-Expires`: seconds, or after `@` a Unix time.
fn accel_expires(headers: &HeaderMap, now: Micros) -> Option<Micros> {
    let value = headers.get("x-accel-expires")?.to_str().ok()?.trim();
    match value.strip_prefix('@') {
        Some(time) => Some(delta_seconds(time)?.saturating_sub(now)),
        None => delta_seconds(value),
    }
}

/// Other statuses answer something about one request, such as its credentials or its size, and
/// storing one would let that request spoil the page for everyone.
pub fn is_about_the_resource(status: u16) -> bool {
    !matches!(status, ..200 | 206 | 304 | 400 | 401 | 406..=408 | 411..=417 | 421 | 428 | 429 | 431 | 600..)
}

fn http_date(headers: &HeaderMap, name: &http::HeaderName) -> Option<Micros> {
    let date = httpdate::parse_http_date(headers.get(name)?.to_str().ok()?.trim()).ok()?;
    date.duration_since(SystemTime::UNIX_EPOCH).ok().map(micros)
}

/// The first value. One that cannot be read may hide any age, so it makes the response stale.
fn age(headers: &HeaderMap) -> Option<Micros> {
    let first = headers.get(AGE)?.to_str().ok().and_then(|line| line.split(',').next());
    Some(first.and_then(|first| delta_seconds(first.trim())).unwrap_or(Micros::MAX))
}

fn delta_seconds(text: &str) -> Option<Micros> {
    let is_number = !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    is_number.then(|| u64::from(text.parse().unwrap_or(u32::MAX)) * SECOND)
}

/// The directives of `Surrogate-Control`, in lower case, but for those that name a device.
fn surrogate_directives(headers: &HeaderMap) -> Vec<String> {
    let lines = headers.get_all("surrogate-control").iter().filter_map(|line| line.to_str().ok());
    let directives = lines.flat_map(|line| line.split(',')).filter(|directive| !directive.contains(';'));
    directives.map(|directive| directive.trim().to_ascii_lowercase()).collect()
}

fn vary(headers: &HeaderMap) -> Option<Vec<String>> {
    let lines: Vec<&str> = headers.get_all(VARY).iter().map(|line| line.to_str().ok()).collect::<Option<_>>()?;
    let mut names: Vec<String> =
        lines.iter().flat_map(|line| line.split(',')).map(|name| name.trim().to_ascii_lowercase()).collect();
    // An origin that compresses without saying so must not have that reach a client that cannot read it.
    names.extend(headers.contains_key(CONTENT_ENCODING).then(|| "accept-encoding".to_owned()));
    names.retain(|name| !name.is_empty());
    names.sort();
    names.dedup();
    (names.len() <= MAX_VARY_NAMES && !names.iter().any(|name| PER_CLIENT.contains(&name.as_str()))).then_some(names)
}
