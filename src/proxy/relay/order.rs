//! Which requests are ordinary, and the bytes that their origin is sent.

use crate::engine::Request;
use crate::proxy::exchange::RequestContext;
use crate::proxy::headers::{ToOrigin, is_hop_by_hop, write_field};

/// What may stand in a target. Pingora has its own views on the rest.
const TARGET_MARKS: &[u8] = b"-._~!$&'()*+,;=:@/?%[]|";

/// A whole HTTP/1.1 request.
pub struct Order {
    pub(super) bytes: Vec<u8>,
    pub(super) idempotent: bool,
}

impl Order {
    /// `None` if the request is for Pingora. `target` is as it was sent, and `body` is all of the body.
    pub fn of(exchange: &mut RequestContext, request: &Request<'_>, target: &[u8], body: &[u8]) -> Option<Self> {
        if !is_ordinary(request, target, body.len()) {
            return None;
        }
        if let Some(caching) = &mut exchange.caching {
            caching.begin_relayed(request.headers, exchange.node.cache).then_some(())?;
        }
        let size: usize = request.headers.iter().map(|field| field.name.len() + field.value.len() + 4).sum();
        let mut bytes = Vec::with_capacity(target.len() + size + body.len() + 320);
        for part in [request.method.as_bytes(), b" ", exchange.origin_target().unwrap_or(target), b" HTTP/1.1\r\n"] {
            bytes.extend_from_slice(part);
        }
        let to_origin = ToOrigin::new(exchange, request.headers);
        for field in request.headers {
            let name = field.name.as_bytes();
            if !is_hop_by_hop(name) && !is_for_the_proxy(name) && to_origin.keeps(name) {
                write_field(&mut bytes, name, field.value);
            }
        }
        to_origin.add(|name, value| write_field(&mut bytes, name.as_bytes(), value));
        bytes.extend_from_slice(b"\r\n");
        bytes.extend_from_slice(body);
        let idempotent = matches!(request.method, "GET" | "HEAD" | "PUT" | "DELETE" | "OPTIONS" | "TRACE" | "QUERY");
        Some(Order { bytes, idempotent })
    }
}

/// Hop-by-hop in a request only.
fn is_for_the_proxy(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"trailer") || name.eq_ignore_ascii_case(b"http2-settings")
}

/// Nothing in it needs checking or undoing, and nothing changes how the connection is used.
fn is_ordinary(request: &Request<'_>, target: &[u8], length: usize) -> bool {
    const IN_TARGET: [bool; 256] = alphanumeric_or(TARGET_MARKS);
    const IN_HOST: [bool; 256] = alphanumeric_or(b"-._:[]");
    let all = |text: &[u8], allowed: &[bool; 256]| text.iter().all(|b| allowed[usize::from(*b)]);
    let (mut hosts, mut lengths) = (0, 0);
    let plain_fields = request.headers.iter().all(|field| {
        let is = |name: &str| field.name.eq_ignore_ascii_case(name);
        if is("host") {
            hosts += 1;
            all(field.value, &IN_HOST)
        } else if is("content-length") {
            lengths += 1;
            field.value == itoa::Buffer::new().format(length).as_bytes()
        } else if is("connection") {
            field.value.eq_ignore_ascii_case(b"keep-alive") || field.value.eq_ignore_ascii_case(b"close")
        } else {
            !is("upgrade") && !is("expect") && !is("transfer-encoding")
        }
    });
    plain_fields && hosts == 1 && lengths <= 1 && target.starts_with(b"/") && all(target, &IN_TARGET)
}

const fn alphanumeric_or(marks: &[u8]) -> [bool; 256] {
    let (mut table, mut at) = ([false; 256], 0);
    while at < table.len() {
        table[at] = (at as u8).is_ascii_alphanumeric();
        at += 1;
    }
    at = 0;
    while at < marks.len() {
        table[marks[at] as usize] = true;
        at += 1;
    }
    table
}
