//! The headers that Tanggul adds and removes on the way to the origin and back.

use std::io::Write;

use http::header::{CONNECTION, COOKIE, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderName, HeaderValue, Version};
use pingora::Result;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;
use smallvec::SmallVec;

use super::exchange::Exchange;
use super::gate::Lent;
use crate::config::{HeaderStyle, ResetStyle};
use crate::engine::shield::without_own_cookies;
use crate::engine::{Source, seconds_up};

/// Fields that describe one connection and must not cross to the next. Pingora rewrites
/// `Connection` and the framing by itself.
const HOP_BY_HOP: [&str; 7] = [
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "te",
    "upgrade",
];

type Text = SmallVec<[u8; 96]>;

/// What Tanggul adds to every response, for this client alone.
pub fn own_headers(exchange: &Exchange, mut put: impl FnMut(&'static str, &[u8])) {
    rate_limit_headers(exchange, &mut put);
    put("X-Request-Id", exchange.id.as_str().as_bytes());
    exchange.cookie.iter().for_each(|cookie| put("Set-Cookie", cookie.as_bytes()));
}

fn rate_limit_headers(exchange: &Exchange, mut put: impl FnMut(&'static str, &[u8])) {
    let Some((budget, reading)) = exchange.verdict.standing else { return };
    let (policy, headers) = (&exchange.live.policy, &exchange.live.config.headers);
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

pub fn prepare_request(exchange: &Exchange, request: &mut RequestHeader, from_h2: bool) -> Result<()> {
    exchange.caching.iter().try_for_each(|caching| caching.prepare_request(request))?;
    if let Some(target) = exchange.caching.as_ref().and_then(|caching| caching.target()).or(exchange.target.as_deref())
    {
        let absolute = pingora::protocols::http::authority::raw_target_authority(request.raw_path())
            .authority()
            .map(<[u8]>::to_vec);
        request.set_raw_path(target)?;
        if let Some(authority) = absolute {
            request.insert_header(HOST, authority)?;
        }
    } else if let Some(path) = request.uri.path_and_query().filter(|_| from_h2).cloned() {
        // Otherwise the URI's authority would overrule a Host that the route sets.
        request.set_uri(path.into());
    }
    // HTTP/2 splits cookies over several fields, and the shield's own are none of the origin's business.
    let cookies = || request.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
    if (from_h2 && cookies().nth(1).is_some())
        || cookies().any(|line| memchr::memmem::find(line, b"tanggul_").is_some())
    {
        match without_own_cookies(cookies()) {
            none if none.is_empty() => drop(request.remove_header(&COOKIE)),
            line => request.insert_header(COOKIE, line)?,
        }
    }
    forwarding(exchange, request)?;
    if let Some(server) =
        exchange.pool().and_then(|pool| pool.servers.first()).filter(|_| !request.headers.contains_key(HOST))
    {
        request.insert_header(HOST, server.origin.authority())?;
    }
    if let Some(edits) = exchange.route().map(|route| &route.request_headers) {
        edits.remove.iter().for_each(|name| _ = request.remove_header(&name.value));
        edits.set.iter().try_for_each(|(name, value)| request.insert_header(&name.value, value))?;
    }
    Ok(())
}

/// Tells the origin the truth about the client, and takes out what could tell it otherwise.
fn forwarding(exchange: &Exchange, request: &mut RequestHeader) -> Result<()> {
    let (clients, who) = (&exchange.live.policy.clients, &exchange.who);
    let trusted = exchange.is_from_proxy();
    let is_claim = |name: &&HeaderName| {
        // CGI and its heirs read `X_Forwarded_For` as `X-Forwarded-For`.
        let disguised = name.as_str().contains('_').then(|| name.as_str().replace('_', "-"));
        let plain = disguised.as_deref().unwrap_or(name.as_str());
        let claims = plain.starts_with("x-forwarded-")
            || matches!(plain, "forwarded" | "x-real-ip" | "x-request-id")
            || plain == clients.header();
        claims && (!trusted || disguised.is_some())
    };
    let claims: SmallVec<[HeaderName; 4]> = request.headers.keys().filter(is_claim).cloned().collect();
    claims.iter().for_each(|name| _ = request.remove_header(name));

    let client = text(format_args!("{}", who.address));
    // What stood left of the client was the client's own word, so the chain starts anew.
    let chain = if who.source == Source::Header {
        text(format_args!("{}, {}", who.address, exchange.peer))
    } else {
        client.clone()
    };
    request.insert_header("X-Forwarded-For", &chain[..])?;
    request.insert_header("X-Real-IP", &client[..])?;
    if !(trusted && request.headers.contains_key("x-forwarded-proto")) {
        request.insert_header(
            "X-Forwarded-Proto",
            HeaderValue::from_static(if exchange.secure { "https" } else { "http" }),
        )?;
    }
    if let Some(host) =
        request.headers.get(HOST).filter(|_| !(trusted && request.headers.contains_key("x-forwarded-host")))
    {
        request.insert_header("X-Forwarded-Host", host.clone())?;
    }
    request.insert_header("X-Request-Id", exchange.id.as_str())
}

pub fn remove_hop_by_hop(response: &mut ResponseHeader) {
    let named = || {
        response
            .headers
            .get_all(CONNECTION)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(','))
    };
    let is_named = |name: &&HeaderName| named().any(|item| item.trim().eq_ignore_ascii_case(name.as_str()));
    let frames = |name: &&HeaderName| {
        matches!(name.as_str(), "content-length" | "transfer-encoding") || (response.status == 101 && *name == UPGRADE)
    };
    let doomed =
        response.headers.keys().filter(|name| (HOP_BY_HOP.contains(&name.as_str()) || is_named(name)) && !frames(name));
    let doomed: SmallVec<[HeaderName; 4]> = doomed.cloned().collect();
    doomed.iter().for_each(|name| _ = response.remove_header(name));
}

pub fn prepare_response(exchange: &Exchange, response: &mut ResponseHeader, session: &ServerSession) -> Result<()> {
    response.set_version(Version::HTTP_11);
    if session.req_header().version == Version::HTTP_10 {
        // It cannot read chunks, so the end of the connection ends the body.
        response.remove_header(&TRANSFER_ENCODING);
    }
    let edits = exchange.route().map(|route| &route.response_headers).filter(|edits| !edits.is_empty());
    let clashes = |name: &HeaderName| {
        ["x-ratelimit", "ratelimit", "x-request-id"].iter().any(|own| name.as_str().starts_with(own))
    };
    let only_adds = edits.is_none() && !response.status.is_informational() && !response.headers.keys().any(clashes);
    match session.stream().and_then(|stream| stream.as_ref().as_any().downcast_ref::<Lent>()).filter(|_| only_adds) {
        Some(wire) => {
            let mut fields = Vec::with_capacity(256);
            own_headers(exchange, |name, value| write_field(&mut fields, name.as_bytes(), value));
            wire.add_fields(fields);
        }
        None => own_headers(exchange, |name, value| match name {
            "Set-Cookie" => drop(response.append_header(name, value)),
            _ => drop(response.insert_header(name, value)),
        }),
    }
    if let Some(edits) = edits {
        edits.remove.iter().for_each(|name| _ = response.remove_header(&name.value));
        edits.set.iter().try_for_each(|(name, value)| response.insert_header(&name.value, value))?;
    }
    Ok(())
}

/// Appends one HTTP/1 header line.
#[inline]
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
