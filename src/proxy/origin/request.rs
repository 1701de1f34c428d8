//! The request that an origin gets. It is told the truth about the client, and what could tell it otherwise
//! is taken out.

use std::io::Write;
use std::net::IpAddr;

use bytes::Bytes;
use http::header::{COOKIE, HOST};
use http::{HeaderValue, Version};
use percent_encoding::percent_encode_byte;
use pingora::http::RequestHeader;
use pingora::{ErrorType, OrErr};
use smallvec::SmallVec;

use super::response::Asked;
use crate::cache::{CacheKey, is_unkeyed};
use crate::config::{HeaderEdits, Protocol};
use crate::engine::Source;
use crate::message::cookies::without_own_cookies;
use crate::message::{FieldSink, Header, field_lines, is_any_of, is_forwarding, is_hop_by_hop, reads_as};
use crate::proxy::context::RequestContext;
use crate::proxy::referer;
use crate::upstream::Pool;

/// The most that the `http` crate's `Uri`, and so Pingora, can hold.
const MAX_TARGET_BYTES: usize = 65_534;
/// Written anew from what was checked, or meant for this proxy alone.
const NOT_COPIED: [&str; 5] = ["host", "content-length", "expect", "trailer", "http2-settings"];

pub struct UpstreamRequest {
    /// As HTTP/1.1 writes it, but for the blank line at its end.
    head: Vec<u8>,
    method_end: usize,
    target_end: usize,
    /// RFC 9110 §9.2.2.
    pub is_idempotent: bool,
    pub asked: Asked,
}

impl UpstreamRequest {
    /// `key` is given if the response is for the cache. `None` if the target is too long.
    pub fn new(ctx: &RequestContext<'_>, route: usize, key: Option<&CacheKey>) -> Option<Self> {
        let (request, pool) = (ctx.request(), ctx.snapshot().pool(route));
        let is_http2 = pool.config.protocol == Protocol::Http2;
        let method = if key.is_some() { "GET" } else { request.method };
        let size: usize = request.headers.iter().map(|field| field.name.len() + field.value.len() + 4).sum();
        let mut head = Vec::with_capacity(ctx.head().target.len() + size + 320);
        head.extend_from_slice(method.as_bytes());
        head.push(b' ');
        write_target(&mut head, ctx, key, is_http2)?;
        let target_end = head.len();
        head.extend_from_slice(b" HTTP/1.1\r\n");

        let upgrade = offered_upgrade(ctx).filter(|_| !is_http2 && key.is_none());
        let filter = Filter { ctx, pool, edits: &ctx.snapshot().route(route).request_headers, key };
        filter.write_fields(&mut head);
        if let Some(protocol) = upgrade {
            head.put("Connection", b"Upgrade");
            head.put("Upgrade", protocol);
        }
        // RFC 9113 §8.2.2 lets this one cross, and gRPC servers insist on it.
        if is_http2 && request.header_items("te").any(|coding| coding.eq_ignore_ascii_case(b"trailers")) {
            head.put("TE", b"trailers");
        }
        // Without a length, Pingora frames the body in chunks.
        if let Some(length) = ctx.head().body_length.filter(|_| request.header("content-length").is_some()) {
            head.put_number("Content-Length", length);
        }
        let is_idempotent = matches!(method, "GET" | "HEAD" | "PUT" | "DELETE" | "OPTIONS" | "TRACE" | "QUERY");
        let asked = Asked { head_only: method == "HEAD", upgrade: upgrade.map(Box::from), is_http2 };
        Some(UpstreamRequest { head, method_end: method.len(), target_end, is_idempotent, asked })
    }

    /// The whole request in HTTP/1.1. The head is left empty.
    pub fn take_bytes(&mut self, body: &[u8]) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.head);
        bytes.extend_from_slice(b"\r\n");
        bytes.extend_from_slice(body);
        bytes
    }

    /// The head for Pingora. It is left empty here.
    pub fn take_header(&mut self) -> pingora::Result<RequestHeader> {
        let head = Bytes::from(std::mem::take(&mut self.head));
        let (method, target) = (&head[..self.method_end], &head[self.method_end + 1..self.target_end]);
        let lines = &head[self.target_end + " HTTP/1.1\r\n".len()..];
        let mut header = RequestHeader::build(method, target, Some(memchr::memchr_iter(b'\n', lines).count()))?;
        for Header { name, value } in field_lines(lines) {
            let value = HeaderValue::from_maybe_shared(head.slice_ref(value))
                .or_err(ErrorType::InvalidHTTPHeader, "a field's value")?;
            header.append_header(head.slice_ref(name.as_bytes()), value)?;
        }
        Ok(header)
    }
}

/// Appends the client's own path and query, with dot segments resolved (RFC 9112 §3.2.1).
fn write_target(out: &mut Vec<u8>, ctx: &RequestContext<'_>, key: Option<&CacheKey>, is_http2: bool) -> Option<()> {
    let (start, request) = (out.len(), ctx.request());
    match key {
        Some(key) => out.extend_from_slice(key.target()),
        None if ctx.head().target == b"*" => out.push(b'*'),
        None => {
            out.extend_from_slice(&request.path);
            if let Some(query) = request.query {
                out.push(b'?');
                out.extend_from_slice(query);
            }
        }
    }
    if out[start..].iter().any(|b| matches!(b, b'"' | b'<' | b'>' | b'`' | 0x80..)) {
        let target = out.split_off(start);
        escape_target(out, &target, is_http2);
    }
    // Pingora keeps a second copy of a target that is not UTF-8, with three bytes for each stray one.
    let len = out.len() - start;
    (len <= MAX_TARGET_BYTES / 3 || String::from_utf8_lossy(&out[start..]).len() <= MAX_TARGET_BYTES).then_some(())
}

/// Percent-encodes the few bytes that Pingora cannot send, as a browser would have. The relay does so
/// too, so that the origin cannot tell the two apart.
fn escape_target(out: &mut Vec<u8>, target: &[u8], is_http2: bool) {
    let (needs_ascii, mut in_query) = (is_http2 && str::from_utf8(target).is_err(), false);
    for &byte in target {
        in_query |= byte == b'?';
        let is_unsendable = match byte {
            b'<' | b'>' => true,
            b'"' => in_query,
            b'`' => !in_query,
            0x80.. => needs_ascii,
            _ => false,
        };
        if is_unsendable { out.extend_from_slice(percent_encode_byte(byte).as_bytes()) } else { out.push(byte) }
    }
}

/// The first protocol in `Upgrade` that the route allows (RFC 9110 §7.8).
fn offered_upgrade<'a>(ctx: &RequestContext<'a>) -> Option<&'a [u8]> {
    let allowed = &ctx.route()?.upgrades;
    let can_upgrade = ctx.head().version == Version::HTTP_11 && ctx.head().body_length.is_some();
    ctx.request()
        .header_items("upgrade")
        .find(|offered| can_upgrade && allowed.iter().any(|protocol| protocol.matches(offered)))
}

struct Filter<'f, 'a> {
    ctx: &'f RequestContext<'a>,
    pool: &'a Pool,
    edits: &'a HeaderEdits,
    key: Option<&'f CacheKey>,
}

impl Filter<'_, '_> {
    fn write_fields(&self, out: &mut Vec<u8>) {
        let (ctx, request, url) = (self.ctx, self.ctx.request(), self.ctx.url());
        let host = request.header("host").filter(|host| !host.is_empty());
        match (self.edits.host(), host.filter(|_| !self.edits.takes("host"))) {
            (Some(host), _) | (None, Some(host)) => out.put("Host", host),
            (None, None) => out.put(
                "Host",
                self.pool.servers.first().map(|server| server.url.authority()).unwrap_or_default().as_bytes(),
            ),
        }

        // HTTP/2 splits cookies over several fields (RFC 9113 §8.2.3), and the shield's own are none of the origin's business.
        let cookies = || request.header_lines("cookie");
        let added = || self.edits.written().filter(|(name, _)| name.value == COOKIE).map(|(_, value)| value.as_bytes());
        let rewrites_cookies = added().next().is_some()
            || cookies().enumerate().any(|(at, line)| at > 0 || memchr::memmem::find(line, b"tanggul_").is_some());
        for field in request.headers.iter().filter(|field| self.copies(field.name)) {
            match field.name.eq_ignore_ascii_case("referer").then(|| referer::first(request)).flatten() {
                Some(first) if first.is_empty() => {}
                Some(first) => out.put(field.name, &first),
                None if rewrites_cookies && field.name.eq_ignore_ascii_case("cookie") => {}
                None => out.put(field.name, field.value.trim_ascii()),
            }
        }

        if rewrites_cookies {
            // RFC 6265 §5.4: there is one line at most.
            let is_passed = !self.is_named_by_connection("cookie") && !self.edits.takes("cookie");
            let own = without_own_cookies(cookies().filter(|_| is_passed));
            let lines: Vec<_> = [&own[..]].into_iter().chain(added()).filter(|line| !line.is_empty()).collect();
            if !lines.is_empty() {
                out.put("Cookie", &lines.join(&b"; "[..]));
            }
        }
        let mut put = |name: &str, value: &[u8]| {
            if !self.edits.takes(name) {
                out.put(name, value);
            }
        };
        if let Some(key) = self.key {
            put("Accept-Encoding", key.codings(request.headers).as_bytes());
        }
        let mut chain = SmallVec::new();
        write_address(&mut chain, ctx.who().address);
        put("X-Real-IP", &chain);
        // What stood left of the client was the client's own word, so the chain starts anew.
        if ctx.who().source == Source::Header {
            chain.extend_from_slice(b", ");
            write_address(&mut chain, request.peer);
        }
        put("X-Forwarded-For", &chain);
        let is_copied = |name| ctx.is_from_proxy() && request.header(name).is_some() && self.copies(name);
        if !is_copied("x-forwarded-proto") {
            put("X-Forwarded-Proto", if url.is_https { b"https" } else { b"http" });
        }
        if let Some(host) = url.forwarded_host.or(host).filter(|_| !is_copied("x-forwarded-host")) {
            put("X-Forwarded-Host", host);
        }
        put("X-Request-Id", ctx.id().as_bytes());
        if let Some(holder) = ctx.required_key() {
            put("X-Key-Name", holder.name.as_str().as_bytes());
            if let Some(tier) = &holder.tier {
                put("X-Key-Tier", tier.as_str().as_bytes());
            }
        }
        for (name, value) in self.edits.written().filter(|(name, _)| name.value != HOST && name.value != COOKIE) {
            out.put(name.as_str(), value.as_bytes());
        }
    }

    /// Whether the client's field of this name goes on.
    fn copies(&self, name: &str) -> bool {
        let (ctx, is) = (self.ctx, |other: &str| reads_as(name.as_bytes(), other));
        let is_written_anew = is("x-forwarded-for")
            || is("x-real-ip")
            || is("x-request-id")
            || ((is("x-key-name") || is("x-key-tier")) && ctx.required_key().is_some())
            || (ctx.url().scheme_is_forwarded && is("x-forwarded-proto"))
            || (ctx.url().forwarded_host.is_some() && is("x-forwarded-host"));
        let speaks_for_client =
            is("forwarded") || is_forwarding(name) || is(ctx.snapshot().policy.clients.header().as_str());
        !(is_written_anew
            || (speaks_for_client && (!ctx.is_from_proxy() || name.contains('_')))
            || is_hop_by_hop(name)
            || is_any_of(name, &NOT_COPIED)
            || self.is_named_by_connection(name)
            || (self.key.is_some() && is_unkeyed(name))
            || self.edits.takes(name))
    }

    /// RFC 9110 §7.6.1. This takes out only the client's own fields, and never one that Tanggul writes.
    fn is_named_by_connection(&self, name: &str) -> bool {
        self.ctx.head().connection_options.iter().any(|option| option.eq_ignore_ascii_case(name.as_bytes()))
    }
}

/// `Display` takes several times as long over an IPv4 address.
fn write_address(out: &mut SmallVec<[u8; 96]>, address: IpAddr) {
    let IpAddr::V4(address) = address else { return drop(write!(out, "{address}")) };
    for octet in address.octets() {
        out.extend(itoa::Buffer::new().format(octet).bytes());
        out.push(b'.');
    }
    out.pop();
}
