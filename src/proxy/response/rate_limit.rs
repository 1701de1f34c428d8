//! The fields that tell a client what is left of its quota.

use super::head::ResponseHead;
use crate::config::{HeaderStyle, ResetStyle};
use crate::engine::{Micros, SECOND, seconds_up};
use crate::message::{FieldSink, decimal, header_items, is_any_of, split_once};
use crate::proxy::context::RequestContext;

const X_FIELDS: [&str; 3] = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];
const IETF_FIELDS: [&str; 2] = ["ratelimit", "ratelimit-policy"];
/// A reset above this is a Unix time, and no number of seconds.
const EPOCH_FROM: u64 = 1_000_000_000;

#[inline]
pub fn put(ctx: &RequestContext<'_>, out: &mut impl FieldSink) {
    let Some((limit, reading)) = ctx.verdict().tightest else { return };
    let (policy, headers) = (&ctx.snapshot().policy, &ctx.snapshot().config.headers);
    let quota = &limit.size(policy).quota;
    if has_style(ctx, HeaderStyle::XRatelimit) {
        // Rounded to the millisecond first, so that the end of a fixed window is a whole second.
        let reset = match headers.reset {
            ResetStyle::Epoch => ctx.node().clock.wall(ctx.started()).saturating_add(reading.wait) / 1000 * 1000,
            ResetStyle::Seconds => reading.wait,
        };
        out.put_number("X-RateLimit-Limit", quota.capacity);
        out.put_number("X-RateLimit-Remaining", reading.remaining);
        out.put_number("X-RateLimit-Reset", seconds_up(reset));
    }
    if has_style(ctx, HeaderStyle::Ietf) {
        let (name, window) =
            (&limit.limit(policy).name, seconds_up(quota.time_for(quota.capacity.into()) as u64).max(1));
        out.put("RateLimit-Policy", format!("\"{name}\";q={};w={window}", quota.capacity).as_bytes());
        out.put("RateLimit", format!("\"{name}\";r={};t={}", reading.remaining, seconds_up(reading.wait)).as_bytes());
    }
}

/// Whether `put` writes a field of this name, so that the origin's must go.
pub fn puts(ctx: &RequestContext<'_>, name: &str) -> bool {
    ctx.verdict().tightest.is_some()
        && ((is_any_of(name, &X_FIELDS) && has_style(ctx, HeaderStyle::XRatelimit))
            || (is_any_of(name, &IETF_FIELDS) && has_style(ctx, HeaderStyle::Ietf)))
}

/// Whether the origin's own quota has less left than ours, or as little for longer. Its fields then
/// stand, since they are what the client must go by.
pub fn origin_is_stricter(ctx: &RequestContext<'_>, head: &ResponseHead<'_>, now: Micros) -> bool {
    let Some((_, ours)) = ctx.verdict().tightest else { return false };
    let is_stricter = |(remaining, reset): (u64, u64)| {
        let wait = if reset > EPOCH_FROM { reset.saturating_sub(now / SECOND) } else { reset };
        remaining < ours.remaining.into() || (remaining == u64::from(ours.remaining) && wait > seconds_up(ours.wait))
    };
    // Some origins write fractions.
    let whole = |value: &[u8]| decimal(split_once(value, b'.').0);
    let pair =
        |remaining, reset| Some((whole(head.field(remaining)?)?, head.field(reset).and_then(whole).unwrap_or(0)));
    pair("x-ratelimit-remaining", "x-ratelimit-reset").is_some_and(is_stricter)
        || pair("ratelimit-remaining", "ratelimit-reset").is_some_and(is_stricter)
        || header_items(head.fields, "ratelimit").filter_map(ietf_quota).any(is_stricter)
}

/// One item of `RateLimit`: `"name";r=0;t=60`, or in an earlier draft's words `remaining=0`.
fn ietf_quota(item: &[u8]) -> Option<(u64, u64)> {
    let parameter = |names: [&[u8]; 2]| {
        let mut pairs = item.split(|b| *b == b';').map(|pair| split_once(pair.trim_ascii(), b'='));
        pairs.find(|(name, _)| names.contains(name)).and_then(|(_, value)| decimal(value?))
    };
    Some((parameter([b"r", b"remaining"])?, parameter([b"t", b"reset"]).unwrap_or(0)))
}

fn has_style(ctx: &RequestContext<'_>, wanted: HeaderStyle) -> bool {
    let style = ctx.snapshot().config.headers.style;
    style == wanted || style == HeaderStyle::Both
}
