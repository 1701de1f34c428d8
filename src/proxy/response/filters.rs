//! The response filters: the one place that decides which fields a client gets.

use http::Version;

use super::head::{ResponseHead, Source};
use super::{location, rate_limit};
use crate::cache::TAG_FIELDS;
use crate::config::HeaderEdits;
use crate::engine::Micros;
use crate::message::{FieldSink, Header, VOUCH_HEADER, header_items, is_any_of, is_hop_by_hop, with_http_date};
use crate::proxy::context::{CacheRole, CacheState, RequestContext};
use crate::telemetry::CacheResult;

const EXPOSE: &str = "Access-Control-Expose-Headers";
const EXPOSED: &[u8] = b"Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, RateLimit, RateLimit-Policy, X-Request-Id";

/// Writes a final response's fields.
#[inline]
pub fn apply(ctx: &RequestContext<'_>, head: &ResponseHead<'_>, now: Micros, out: &mut impl FieldSink) {
    if head.source == Source::Own {
        for field in head.fields {
            out.put(field.name, field.value);
        }
        with_http_date(ctx.node().clock.wall(now), |date| out.put("Date", date));
        cors(ctx, out);
        rate_limit::put(ctx, out);
        return identifiers(ctx, out);
    }
    // A route's edits come last, so they apply to the fields that Tanggul adds too.
    edited(ctx, out, |out| {
        let puts_rate_limit = !rate_limit::origin_is_stricter(ctx, head, now);
        let is_from_cache = ctx.cache().is_some_and(|cache| cache.outcome.age.is_some());
        let exposes = exposes_rate_limit(ctx, head);
        // A cache in front needs them too.
        let hides_tags = ctx.cache().is_some() && !ctx.is_from_proxy();
        let is_replaced = |name: &str| {
            name.eq_ignore_ascii_case("x-request-id")
                || name.eq_ignore_ascii_case(VOUCH_HEADER)
                || (hides_tags && is_any_of(name, &TAG_FIELDS))
                || (puts_rate_limit && rate_limit::puts(ctx, name))
                || (exposes && name.eq_ignore_ascii_case(EXPOSE))
                || (is_from_cache && name.eq_ignore_ascii_case("age"))
                || (name.eq_ignore_ascii_case("trailer") && !takes_trailers(ctx, head))
        };
        out.put_lines(head.unfiltered);
        for field in head.fields.iter().filter(|field| !is_replaced(field.name)) {
            origin_field(ctx, head.status, field, out);
        }
        // A cache in front must not hand one reader's standing to everyone.
        if !ctx.cookies().is_empty() && head.field(VOUCH_HEADER).is_some() {
            out.put("Cache-Control", b"private");
        }
        // RFC 9110 §6.6.1: the origin's date stands, and a response without one gets ours.
        if head.unfiltered.is_empty() && head.field("date").is_none() {
            with_http_date(ctx.node().clock.wall(now), |date| out.put("Date", date));
        }
        if let Some(cache) = ctx.cache() {
            cache_fields(cache, head, out);
        }
        if exposes {
            let theirs = header_items(head.fields, EXPOSE);
            out.put(EXPOSE, &theirs.chain([EXPOSED]).collect::<Vec<_>>().join(&b", "[..]));
        }
        if puts_rate_limit {
            rate_limit::put(ctx, out);
        }
        identifiers(ctx, out);
    });
}

/// Writes a 1xx response's fields.
pub fn apply_to_interim(ctx: &RequestContext<'_>, head: &ResponseHead<'_>, out: &mut impl FieldSink) {
    edited(ctx, out, |out| {
        for field in head.fields {
            origin_field(ctx, head.status, field, out);
        }
    });
}

/// Whether a filter may take out or change a field of a stored response. If not, they can be copied as one.
pub fn reads_stored_fields(ctx: &RequestContext<'_>) -> bool {
    ctx.route().is_some_and(|route| route.response_headers.takes_any() || route.request_headers.host().is_some())
}

/// The `Access-Control-Allow-Origin` for a script that may read this route's own answers.
pub fn cors_origin<'a>(ctx: &RequestContext<'a>) -> Option<&'a str> {
    let allowed = ctx.route().map(|route| &route.cors_origins).filter(|allowed| !allowed.is_empty())?;
    let origin = ctx.request().header("origin")?;
    let named = allowed.iter().find(|own| own.0.as_bytes().eq_ignore_ascii_case(origin));
    named.or(allowed.iter().find(|own| own.0 == "*")).map(|own| own.0.as_str())
}

/// Whether a script on another site gets an answer whose quota it could not otherwise read.
fn exposes_rate_limit(ctx: &RequestContext<'_>, head: &ResponseHead<'_>) -> bool {
    ctx.verdict().tightest.is_some()
        && (cors_origin(ctx).is_some() || head.field("access-control-allow-origin").is_some())
        && ctx.request().header("origin").is_some()
}

/// Leaves out the fields that a route removes or sets.
struct Edited<'a, S> {
    out: &'a mut S,
    takes: Option<&'a HeaderEdits>,
}

impl<S: FieldSink> FieldSink for Edited<'_, S> {
    #[inline(always)]
    fn put(&mut self, name: &str, value: &[u8]) {
        if self.takes.is_none_or(|edits| !edits.takes(name)) {
            self.out.put(name, value);
        }
    }

    fn put_lines(&mut self, lines: &[u8]) {
        self.out.put_lines(lines);
    }
}

#[inline]
fn edited<S: FieldSink>(ctx: &RequestContext<'_>, out: &mut S, fields: impl FnOnce(&mut Edited<'_, S>)) {
    let edits = ctx.route().map(|route| &route.response_headers);
    fields(&mut Edited { out, takes: edits.filter(|edits| edits.takes_any()) });
    for (name, value) in edits.into_iter().flat_map(HeaderEdits::written) {
        // RFC 9113 §8.2.2: a field about the connection makes an HTTP/2 message malformed.
        if ctx.head().version != Version::HTTP_2 || !is_hop_by_hop(name.as_str()) {
            out.put(name.as_str(), value.as_bytes());
        }
    }
}

fn origin_field(ctx: &RequestContext<'_>, status: u16, field: &Header<'_>, out: &mut impl FieldSink) {
    let public = location::made_public(ctx, field);
    let value = public.as_deref().unwrap_or(field.value);
    let is_redirect = (300..400).contains(&status) && field.name.eq_ignore_ascii_case("location");
    let restored = if is_redirect { location::with_dropped_parameters(ctx, value) } else { None };
    out.put(field.name, restored.as_deref().unwrap_or(value));
}

/// RFC 9110 §6.5.1: in HTTP/1 only a chunked body can have trailers.
fn takes_trailers(ctx: &RequestContext<'_>, head: &ResponseHead<'_>) -> bool {
    match ctx.head().version {
        Version::HTTP_2 => head.status != 206,
        Version::HTTP_11 => head.length.is_none(),
        _ => false,
    }
}

fn identifiers(ctx: &RequestContext<'_>, out: &mut impl FieldSink) {
    out.put("X-Request-Id", ctx.id().as_bytes());
    for cookie in ctx.cookies() {
        out.put("Set-Cookie", cookie.as_bytes());
    }
}

fn cors(ctx: &RequestContext<'_>, out: &mut impl FieldSink) {
    let Some(origin) = cors_origin(ctx) else { return };
    out.put("Access-Control-Allow-Origin", origin.as_bytes());
    out.put(EXPOSE, EXPOSED);
    out.put("Vary", b"Origin");
    if origin != "*" {
        out.put("Access-Control-Allow-Credentials", b"true");
    }
}

/// `Age` (RFC 9111 §5.1), `Accept-Ranges` and `Cache-Status` (RFC 9211).
fn cache_fields(cache: CacheState, head: &ResponseHead<'_>, out: &mut impl FieldSink) {
    let outcome = cache.outcome;
    if let Some(age) = outcome.age {
        out.put_number("Age", age.seconds);
    }
    // A stored response has it among its fields.
    let is_unsaid = || head.field("accept-ranges").or(head.field("content-encoding")).is_none();
    if outcome.stored && head.status == 200 && head.length.is_some() && is_unsaid() {
        out.put("Accept-Ranges", b"bytes");
    }
    let mut number = itoa::Buffer::new();
    let parts = match outcome.result {
        CacheResult::Hit | CacheResult::Stale => {
            let ttl = number.format(outcome.age.map_or(0, |age| age.ttl));
            ["Tanggul; hit; ttl=", ttl, if cache.collapsed { "; detail=collapsed" } else { "" }]
        }
        result => {
            let reason = match result {
                CacheResult::Revalidated => "stale; fwd-status=304",
                CacheResult::Expired => "stale",
                CacheResult::Miss => "miss",
                _ if cache.role == CacheRole::Invalidates => "method",
                _ => "bypass",
            };
            ["Tanggul; fwd=", reason, if outcome.stored { "; stored" } else { "" }]
        }
    };
    out.put("Cache-Status", parts.concat().as_bytes());
}
