//! What a request is stored under. Whatever is left out here is kept from the origin too, so that
//! it cannot shape a response that others will get.

use std::collections::HashSet;

use percent_encoding::percent_decode;

use crate::config::RouteCache;
use crate::engine::{KeyHolder, Request};
use crate::message::cookies::without_own_cookies;
use crate::message::path::glob;
use crate::message::{Accepted, Coding, Header, header_items, is_forwarding, reads_as};

/// What a trusted proxy may say about the URL that the client used.
const KEYED_HEADERS: [&str; 4] = ["x-forwarded-proto", "x-forwarded-host", "x-forwarded-port", "x-forwarded-prefix"];
/// Headers by which frameworks let a request name another URL or method.
const OVERRIDES: [&str; 8] = [
    "x-original-url",
    "x-rewrite-url",
    "x-original-host",
    "x-host",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "forwarded",
];
/// Headers that the cache acts on itself, since it needs the whole response.
const SELECTORS: [&str; 5] = ["accept-encoding", "range", "if-range", "if-none-match", "if-modified-since"];

/// Where a request was sent, beyond what its own target and Host say.
#[derive(Clone, Copy, Default)]
pub struct Site<'a> {
    pub is_https: bool,
    /// It came through a trusted proxy, whose `X-Forwarded-*` fields reach the origin.
    pub is_proxied: bool,
    /// The host in that proxy's `Forwarded`.
    pub forwarded_host: &'a [u8],
    /// A parameter that the key leaves out may be what chose the route.
    pub route: &'a str,
    /// The API key whose name and tier the origin is told.
    pub holder: Option<&'a KeyHolder>,
    /// The route compresses, so its origin is asked not to.
    pub compresses: bool,
}

/// Its parts are kept apart by line feeds, which none of them can hold.
#[derive(Clone)]
pub struct CacheKey {
    /// Host, target, then scheme and port, the route, the keyed headers, and last a variant's headers.
    bytes: Vec<u8>,
    host_end: usize,
    target_end: usize,
    primary_end: usize,
    offers_codings: bool,
}

impl CacheKey {
    /// Without `options` the whole query is kept.
    pub fn new(request: &Request<'_>, site: Site<'_>, options: Option<&RouteCache>) -> Self {
        let host = request.host();
        let mut bytes = Vec::with_capacity(
            request.authority.len() + request.path.len() + request.query.map_or(0, <[u8]>::len) + site.route.len() + 16,
        );
        bytes.extend(host.iter().map(u8::to_ascii_lowercase));
        bytes.push(b'\n');
        push_target(&mut bytes, &request.path, request.query, options);
        let target_end = bytes.len();
        bytes.extend_from_slice(if site.is_https { b"\nhttps" } else { b"\nhttp" });
        // As written: an origin may put the port, or the host's letter case, into its links.
        let as_written =
            if host.iter().any(u8::is_ascii_uppercase) { request.authority } else { &request.authority[host.len()..] };
        bytes.extend_from_slice(as_written);
        bytes.push(b'\n');
        bytes.extend_from_slice(site.route.as_bytes());
        for name in site.holder.into_iter().flat_map(|holder| [&holder.name].into_iter().chain(&holder.tier)) {
            bytes.push(b' ');
            bytes.extend_from_slice(name.as_str().as_bytes());
        }
        if site.is_proxied {
            bytes.push(b'\n');
            bytes.extend_from_slice(site.forwarded_host);
            for name in KEYED_HEADERS {
                bytes.push(b'\n');
                push_value(&mut bytes, request.headers, name);
            }
        }
        CacheKey { primary_end: bytes.len(), bytes, host_end: host.len(), target_end, offers_codings: !site.compresses }
    }

    /// The key of a part of this response.
    pub(super) fn part(&self, name: &str) -> Self {
        let bytes = [&self.bytes, &b"\n\n\n"[..], name.as_bytes()].concat();
        CacheKey { primary_end: bytes.len(), bytes, offers_codings: false, ..*self }
    }

    /// Has the origin offered the client's codings after all, unless that would be another variant.
    pub(super) fn offer_codings(&mut self) {
        self.offers_codings |= self.bytes.len() == self.primary_end;
    }

    /// The `Accept-Encoding` that the origin is sent. Browsers spell it in many ways, and a flood in
    /// endless ones; this makes eight of them.
    pub fn codings(&self, headers: &[Header<'_>]) -> String {
        let accepted = if self.offers_codings { Accepted::of(headers) } else { Accepted::default() };
        let codings: Vec<_> = Coding::ALL.into_iter().filter(|it| accepted.names(*it)).map(Coding::name).collect();
        if codings.is_empty() { "identity".to_owned() } else { codings.join(", ") }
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

    /// The part that all variants of a response share.
    pub(super) fn primary(&self) -> &[u8] {
        &self.bytes[..self.primary_end]
    }

    /// Makes this the key of one variant of a response that varies by `names`.
    pub fn vary(&mut self, names: &[String], headers: &[Header<'_>]) {
        self.bytes.truncate(self.primary_end);
        for name in names {
            self.bytes.extend_from_slice(b"\n\n");
            self.bytes.extend_from_slice(name.as_bytes());
            if name == "accept-encoding" {
                let codings = self.codings(headers);
                self.bytes.extend_from_slice(codings.as_bytes());
            } else {
                push_value(&mut self.bytes, headers, name);
            }
        }
    }
}

/// Whether a field could shape a response although the key leaves it out, so that the origin must not see it.
pub fn is_unkeyed(name: &str) -> bool {
    let among = |names: &[&str]| names.iter().any(|other| reads_as(name.as_bytes(), other));
    among(&OVERRIDES) || among(&SELECTORS) || (is_forwarding(name) && !among(&KEYED_HEADERS))
}

/// Appends a path with the query parameters that `options` let through.
pub fn push_target(out: &mut Vec<u8>, path: &[u8], query: Option<&[u8]>, options: Option<&RouteCache>) {
    out.extend_from_slice(path);
    let kept = |pair: &&[u8]| !options.is_some_and(|options| is_dropped(pair, options));
    for (index, pair) in query.into_iter().flat_map(|query| query.split(|b| *b == b'&')).filter(kept).enumerate() {
        out.push(if index == 0 { b'?' } else { b'&' });
        out.extend_from_slice(pair);
    }
}

/// Whether `options` keep this `name=value` from the cache and the origin.
pub fn is_dropped(pair: &[u8], options: &RouteCache) -> bool {
    let name: Vec<u8> = percent_decode(pair.split(|b| *b == b'=').next().unwrap_or_default()).collect();
    let among = |patterns: &[String]| patterns.iter().any(|pattern| glob(pattern.as_bytes(), &name));
    among(&options.drop_query) || !options.keep_query.as_deref().is_none_or(among)
}

/// Appends a header as the origin will see it. One that `Connection` names never gets there.
fn push_value(out: &mut Vec<u8>, headers: &[Header<'_>], name: &str) {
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
