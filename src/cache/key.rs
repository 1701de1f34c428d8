//! What a request is stored under. Whatever is left out here is kept from the origin too, so that
//! it cannot shape a response that others will get.

use std::collections::HashSet;

use percent_encoding::percent_decode;

use crate::config::RouteCache;
use crate::engine::Request;
use crate::message::cookies::without_own_cookies;
use crate::message::path::glob;
use crate::message::{Header, header_items, reads_as};

/// What a trusted proxy may say about the URL that the client used.
pub const KEYED_HEADERS: [&str; 4] =
    ["x-forwarded-proto", "x-forwarded-host", "x-forwarded-port", "x-forwarded-prefix"];
/// The codings that an origin is offered. Each subset is one variant.
const CODINGS: [&str; 3] = ["gzip", "br", "zstd"];

/// Fields are kept apart by line feeds, which none of them can hold.
#[derive(Clone)]
pub struct CacheKey {
    /// Host, target, then scheme and port, the route, and the keyed headers.
    bytes: Vec<u8>,
    host_end: usize,
    target_end: usize,
}

impl CacheKey {
    /// The route is part of it, since a parameter that the key leaves out may be what chose the route.
    /// Without `options` the whole query is kept.
    pub fn new(request: &Request<'_>, secure: bool, trusted: bool, route: &str, options: Option<&RouteCache>) -> Self {
        let host = request.host();
        let mut bytes = Vec::with_capacity(
            request.authority.len() + request.path.len() + request.query.map_or(0, <[u8]>::len) + route.len() + 16,
        );
        bytes.extend(host.iter().map(u8::to_ascii_lowercase));
        bytes.push(b'\n');
        push_target(&mut bytes, &request.path, request.query, options);
        let target_end = bytes.len();
        bytes.extend_from_slice(if secure { b"\nhttps" } else { b"\nhttp" });
        // As written: an origin may put the port, or the host's letter case, into its links.
        let as_written =
            if host.iter().any(u8::is_ascii_uppercase) { request.authority } else { &request.authority[host.len()..] };
        bytes.extend_from_slice(as_written);
        bytes.push(b'\n');
        bytes.extend_from_slice(route.as_bytes());
        for name in KEYED_HEADERS.iter().filter(|_| trusted) {
            bytes.push(b'\n');
            push_value(&mut bytes, request.headers, name);
        }
        CacheKey { bytes, host_end: host.len(), target_end }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The host and target, which is what a purge names.
    pub fn url(&self) -> &[u8] {
        &self.bytes[..self.target_end]
    }

    pub fn host(&self) -> &[u8] {
        &self.bytes[..self.host_end]
    }

    /// The path and query that the origin is asked for.
    pub fn target(&self) -> &[u8] {
        &self.bytes[self.host_end + 1..self.target_end]
    }

    /// This locator for one variant of a response that varies by `names`.
    pub fn varied(&self, names: &[String], headers: &[Header<'_>]) -> Self {
        let mut varied = self.clone();
        for name in names {
            varied.bytes.extend_from_slice(&[b"\n\n", name.as_bytes()].concat());
            push_value(&mut varied.bytes, headers, name);
        }
        varied
    }

    pub(super) fn shrink(&mut self) {
        self.bytes = self.bytes.clone();
    }
}

/// Appends a path with the query parameters that `options` let through.
pub fn push_target(out: &mut Vec<u8>, path: &[u8], query: Option<&[u8]>, options: Option<&RouteCache>) {
    out.extend_from_slice(path);
    let kept = |pair: &&[u8]| {
        let Some(options) = options else { return true };
        let name: Vec<u8> = percent_decode(pair.split(|b| *b == b'=').next().unwrap_or_default()).collect();
        let among = |patterns: &[String]| patterns.iter().any(|pattern| glob(pattern.as_bytes(), &name));
        !among(&options.drop_query) && options.keep_query.as_deref().is_none_or(among)
    };
    for (index, pair) in query.into_iter().flat_map(|query| query.split(|b| *b == b'&')).filter(kept).enumerate() {
        out.push(if index == 0 { b'?' } else { b'&' });
        out.extend_from_slice(pair);
    }
}

/// The `Accept-Encoding` that the origin is sent. Browsers spell it in many ways, and a flood in
/// endless ones; this makes eight of them.
pub fn accepted_codings(headers: &[Header<'_>]) -> String {
    let accepts = |coding: &&str| {
        header_items(headers, "accept-encoding").any(|item| {
            let mut parts = item.split(|b| *b == b';').map(<[u8]>::trim_ascii);
            let refused = |weight: &[u8]| weight.len() > 2 && weight[2..].iter().all(|b| matches!(b, b'0' | b'.'));
            parts.next().is_some_and(|name| name.eq_ignore_ascii_case(coding.as_bytes())) && !parts.any(refused)
        })
    };
    let codings: Vec<&str> = CODINGS.into_iter().filter(accepts).collect();
    if codings.is_empty() { "identity".to_owned() } else { codings.join(", ") }
}

/// Appends a header as the origin will see it. One that `Connection` names never gets there.
fn push_value(out: &mut Vec<u8>, headers: &[Header<'_>], name: &str) {
    if name == "accept-encoding" {
        return out.extend_from_slice(accepted_codings(headers).as_bytes());
    }
    let named: HashSet<Vec<u8>> = header_items(headers, "connection")
        .filter(|item| reads_as(item, name))
        .map(<[u8]>::to_ascii_lowercase)
        .collect();
    let lines = headers.iter().filter(|header| {
        reads_as(header.name.as_bytes(), name)
            && (named.is_empty() || !named.contains(&header.name.as_bytes().to_ascii_lowercase()))
    });
    if name == "cookie" {
        return out.extend_from_slice(&without_own_cookies(lines.map(|header| header.value)));
    }
    for header in lines {
        if !header.name.eq_ignore_ascii_case(name) {
            out.push(b'\r');
            out.extend(header.name.bytes().map(|b| b.to_ascii_lowercase()));
        }
        for item in header.value.split(|b| *b == b',') {
            out.push(b',');
            out.extend_from_slice(item.trim_ascii());
        }
    }
}
