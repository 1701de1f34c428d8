//! The headers that Tanggul adds and removes on the way to the origin and back.

use std::io::Write;
use std::net::IpAddr;

use pingora::{Error, ErrorType};
use smallvec::SmallVec;

use super::caching::is_unkeyed;
use super::exchange::RequestContext;
use crate::cache::Visit;
use crate::config::{HeaderEdits, HeaderStyle, ResetStyle};
use crate::engine::{Source, seconds_up};
use crate::message::cookies::without_own_cookies;
use crate::message::{Header, header_lines, reads_as, split_once};

/// Fields that describe one connection and must not cross to the next.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "te",
    "upgrade",
];

/// The codings that change a body's bytes.
const COMPRESSIONS: [&str; 7] = ["gzip", "x-gzip", "deflate", "compress", "x-compress", "br", "zstd"];

type Text = SmallVec<[u8; 96]>;

/// What Tanggul adds to every response, for this client alone.
pub fn own_headers(exchange: &RequestContext, put: &mut impl FnMut(&'static str, &[u8])) {
    rate_limit_headers(exchange, put);
    put("X-Request-Id", exchange.id.as_bytes());
    exchange.cookie.iter().for_each(|cookie| put("Set-Cookie", cookie.as_bytes()));
}

fn rate_limit_headers(exchange: &RequestContext, put: &mut impl FnMut(&'static str, &[u8])) {
    let Some((budget, reading)) = exchange.verdict.tightest else { return };
    let (policy, headers) = (&exchange.snapshot.policy, &exchange.snapshot.config.headers);
    let quota = &budget.size(policy).quota;
    let mut number = itoa::Buffer::new();
    if matches!(headers.style, HeaderStyle::XRatelimit | HeaderStyle::Both) {
        // Rounded to the millisecond first, so that the end of a fixed window is a whole second.
        let reset = if headers.reset == ResetStyle::Epoch {
            exchange.started.saturating_add(reading.wait) / 1000 * 1000
        } else {
            reading.wait
        };
        put("X-RateLimit-Limit", number.format(quota.capacity).as_bytes());
        put("X-RateLimit-Remaining", number.format(reading.remaining).as_bytes());
        put("X-RateLimit-Reset", number.format(seconds_up(reset)).as_bytes());
    }
    if matches!(headers.style, HeaderStyle::Ietf | HeaderStyle::Both) {
        let (name, window) =
            (&budget.limit(policy).name, seconds_up(quota.time_for(quota.capacity.into()) as u64).max(1));
        put("RateLimit-Policy", &text(format_args!("\"{name}\";q={};w={window}", quota.capacity)));
        put("RateLimit", &text(format_args!("\"{name}\";r={};t={}", reading.remaining, seconds_up(reading.wait))));
    }
}

/// What becomes of a request's fields on the way to the origin: it is told the truth about the client,
/// and what could tell it otherwise is taken out.
pub struct ToOrigin<'a> {
    exchange: &'a RequestContext,
    fields: &'a [Header<'a>],
    edits: Option<&'a HeaderEdits>,
    /// Set if the answer may be stored.
    visit: Option<&'a Visit>,
    /// The `Cookie` line, where it is not the client's own.
    cookies: Option<Vec<u8>>,
}

impl<'a> ToOrigin<'a> {
    pub fn new(exchange: &'a RequestContext, fields: &'a [Header<'a>]) -> Self {
        // HTTP/2 splits cookies over several fields, and the shield's own are none of the origin's business.
        let cookies = || header_lines(fields, "cookie");
        let anew = cookies().enumerate().any(|(at, line)| at > 0 || memchr::memmem::find(line, b"tanggul_").is_some());
        ToOrigin {
            exchange,
            fields,
            edits: exchange.route().map(|route| &route.request_headers).filter(|edits| !edits.is_empty()),
            visit: exchange.caching.as_ref().and_then(|caching| Some(&**caching.visit()?)),
            cookies: anew.then(|| without_own_cookies(cookies())),
        }
    }

    /// Whether the client's field of this name goes on.
    pub fn keeps(&self, name: &[u8]) -> bool {
        let is = |other: &str| reads_as(name, other);
        let written_anew = is("x-forwarded-for") || is("x-real-ip") || is("x-request-id");
        let claims =
            is("forwarded") || is_forwarding(name) || is(self.exchange.snapshot.policy.clients.header().as_str());
        !(written_anew
            || (claims && (!self.exchange.is_from_proxy() || name.contains(&b'_')))
            || (self.cookies.is_some() && is("cookie"))
            || (self.visit.is_some() && is_unkeyed(name))
            || self.edits.is_some_and(|edits| edits.touches(name)))
    }

    /// Hands `put` the fields that Tanggul writes.
    pub fn add(&self, mut put: impl FnMut(&str, &[u8])) {
        let RequestContext { who, peer, secure, id, .. } = self.exchange;
        let mut own = |name: &str, value: &[u8]| {
            if self.edits.is_none_or(|edits| !edits.touches(name.as_bytes())) {
                put(name, value);
            }
        };
        let from_proxy = |name| self.exchange.is_from_proxy() && header_lines(self.fields, name).next().is_some();
        self.visit.iter().for_each(|visit| own("Accept-Encoding", visit.codings().as_bytes()));
        self.cookies.iter().filter(|line| !line.is_empty()).for_each(|line| own("Cookie", line));
        let mut chain = Text::new();
        write_address(&mut chain, who.address);
        own("X-Real-IP", &chain);
        // What stood left of the client was the client's own word, so the chain starts anew.
        if who.source == Source::Header {
            chain.extend_from_slice(b", ");
            write_address(&mut chain, *peer);
        }
        own("X-Forwarded-For", &chain);
        if !from_proxy("x-forwarded-proto") {
            own("X-Forwarded-Proto", if *secure { "https" } else { "http" }.as_bytes());
        }
        match (header_lines(self.fields, "host").next(), self.exchange.pool().and_then(|pool| pool.servers.first())) {
            (Some(host), _) if !from_proxy("x-forwarded-host") => own("X-Forwarded-Host", host),
            (None, Some(server)) => own("Host", server.origin.authority().as_bytes()),
            _ => {}
        }
        own("X-Request-Id", id.as_bytes());
        let set = self.edits.iter().flat_map(|edits| edits.set.iter());
        set.for_each(|(name, value)| put(name.as_str(), value.as_bytes()));
    }
}

pub fn is_forwarding(name: &[u8]) -> bool {
    const START: &str = "x-forwarded-";
    name.get(..START.len()).is_some_and(|start| reads_as(start, START))
}

/// Those that `Connection` names are too.
pub fn is_hop_by_hop(name: &[u8]) -> bool {
    HOP_BY_HOP.iter().any(|own| name.eq_ignore_ascii_case(own.as_bytes()))
}

/// An origin is never offered a compressing transfer coding. HTTP/2, HTTP/1.0 and the cache have no
/// way to name one, so a body's bytes would pass for the page.
pub fn check_codings<'a>(codings: impl Iterator<Item = &'a [u8]>) -> pingora::Result<()> {
    let mut names = codings.map(|coding| split_once(coding, b';').0.trim_ascii());
    if names.any(|name| COMPRESSIONS.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))) {
        return Err(Error::new_up(ErrorType::Custom("CompressedTransferEncoding")));
    }
    Ok(())
}

/// Whether the client gets a field of this name from an origin's answer.
pub fn keeps_for_client(exchange: &RequestContext, name: &[u8]) -> bool {
    !is_own(exchange, name) && exchange.response_edits().is_none_or(|edits| !edits.touches(name))
}

/// Hands `put` the fields that Tanggul adds to an origin's answer.
pub fn add_for_client(exchange: &RequestContext, mut put: impl FnMut(&[u8], &[u8])) {
    let edits = exchange.response_edits();
    own_headers(exchange, &mut |name, value| {
        if edits.is_none_or(|edits| !edits.touches(name.as_bytes())) {
            put(name.as_bytes(), value);
        }
    });
    let set = edits.iter().flat_map(|edits| edits.set.iter());
    set.for_each(|(name, value)| put(name.as_str().as_bytes(), value.as_bytes()));
}

/// Whether `own_headers` writes this field, so that the origin's must go.
fn is_own(exchange: &RequestContext, name: &[u8]) -> bool {
    let among = |names: &[&str]| names.iter().any(|own| name.eq_ignore_ascii_case(own.as_bytes()));
    let styled = |wanted| {
        let style = exchange.snapshot.config.headers.style;
        exchange.verdict.tightest.is_some() && (style == wanted || style == HeaderStyle::Both)
    };
    among(&["x-request-id"])
        || (among(&["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"])
            && styled(HeaderStyle::XRatelimit))
        || (among(&["ratelimit", "ratelimit-policy"]) && styled(HeaderStyle::Ietf))
}

/// `Display` takes several times as long over an IPv4 address.
fn write_address(out: &mut Text, address: IpAddr) {
    let IpAddr::V4(address) = address else { return drop(write!(out, "{address}")) };
    for octet in address.octets() {
        out.extend(itoa::Buffer::new().format(octet).bytes());
        out.push(b'.');
    }
    out.pop();
}

/// Appends one HTTP/1 header line.
#[inline(always)]
pub fn write_field(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    out.extend_from_slice(name);
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

fn text(arguments: std::fmt::Arguments<'_>) -> Text {
    let mut text = Text::new();
    let _ = text.write_fmt(arguments);
    text
}
