//! Sends a stored response without Pingora's proxy, and refreshes one in the background.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use pingora::protocols::http::ServerSession;

use super::answer::status_line;
use super::exchange::RequestContext;
use super::gate::Worker;
use super::header_maps;
use super::headers::{add_for_client, keeps_for_client, write_field};
use crate::cache::Object;
use crate::engine::Request;

/// A body is written in pieces over HTTP/2, so that each has a deadline of its own.
const PIECE: usize = 64 << 10;
const MAX_REFRESHES: usize = 256;
const REFRESH_TIMEOUT: Duration = Duration::from_secs(120);
/// What is written anew, and what the client that set a refresh off had asked for itself.
const NOT_REPEATED: [&str; 9] =
    ["host", "cookie", "range", "if-range", "if-none-match", "if-modified-since", "content-length", "expect", "te"];

/// Appends the HTTP/1.1 head, and returns the body to send after it.
pub fn write_h1<'o>(
    out: &mut Vec<u8>,
    exchange: &mut RequestContext,
    object: &'o Object,
    keep_alive: bool,
) -> &'o [u8] {
    let now = exchange.node.clock.now();
    let body: &[u8] = if exchange.head_only { &[] } else { &object.body };
    exchange.answered(object.status);
    exchange.bytes = body.len();
    status_line(out, object.status, "");
    // The fields that Tanggul writes itself are never stored, so only a route's edits can take one out.
    let edited = exchange.response_edits().is_some();
    if !edited {
        out.extend_from_slice(&object.fields);
    }
    let mut put = |name: &[u8], value: &[u8]| {
        if !edited || keeps_for_client(exchange, name) {
            write_field(out, name, value);
        }
    };
    object.lines().take_while(|_| edited).for_each(|(name, value)| put(name, value));
    put(b"Connection", if keep_alive { b"keep-alive" } else { b"close" });
    if object.status != 204 {
        put(b"Content-Length", itoa::Buffer::new().format(object.body.len()).as_bytes());
    }
    cache_headers(exchange, object, now, |name, value| put(name.as_bytes(), value));
    add_for_client(exchange, |name, value| write_field(out, name, value));
    out.extend_from_slice(b"\r\n");
    body
}

/// Sends it through a Pingora session.
pub async fn send(session: &mut ServerSession, exchange: &mut RequestContext, object: &Object) -> pingora::Result<()> {
    let mut head = object.head()?;
    exchange.answered(object.status);
    cache_headers(exchange, object, exchange.node.clock.now(), |name, value| _ = head.append_header(name, value));
    header_maps::prepare_response(exchange, &mut head, session.req_header().version)?;
    session.write_response_header(Box::new(head)).await?;
    let mut body = if exchange.head_only { Default::default() } else { object.body.clone() };
    while !body.is_empty() {
        let piece = body.split_to(body.len().min(PIECE));
        session.set_write_timeout(session.is_http2().then(|| exchange.time_to_read(piece.len())));
        exchange.bytes += piece.len();
        session.write_response_body(piece, body.is_empty()).await?;
    }
    session.finish_body().await
}

fn cache_headers(exchange: &RequestContext, object: &Object, now: u64, mut put: impl FnMut(&'static str, &[u8])) {
    put("Age", itoa::Buffer::new().format(object.age(now)).as_bytes());
    let origin_says = memchr::memmem::find(&object.fields, b"anges: ").is_some()
        && object.lines().any(|(name, _)| name.eq_ignore_ascii_case(b"accept-ranges"));
    if object.status == 200 && !origin_says {
        put("Accept-Ranges", b"bytes");
    }
    exchange.caching.iter().for_each(|caching| put("Cache-Status", caching.status(false, now).as_bytes()));
}

impl Worker {
    /// Asks the origin for `object` again, as a request of the node's own that spends nobody's quota.
    pub(super) fn refresh(self: &Arc<Self>, exchange: &RequestContext, request: &Request<'_>, object: Arc<Object>) {
        let Some(place) = self.limiter.refreshes.take(MAX_REFRESHES) else {
            return object.end_refresh(exchange.started);
        };
        let mut head = BytesMut::from(
            &[b"GET ", object.key.target(), b" HTTP/1.1\r\nHost: ", request.authority, b"\r\n"].concat()[..],
        );
        for header in request
            .headers
            .iter()
            .filter(|header| !NOT_REPEATED.iter().any(|name| header.name.eq_ignore_ascii_case(name)))
        {
            head.extend_from_slice(&[header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        // HTTP/2 may split cookies over many fields, and HTTP/1.1 may not.
        let cookies: Vec<&[u8]> = request.header_lines("cookie").collect();
        if !cookies.is_empty() {
            head.extend_from_slice(&[b"Cookie: ", &cookies.join(&b"; "[..])[..], b"\r\n"].concat());
        }
        head.extend_from_slice(b"\r\n");
        let (gate, exchange) = (self.clone(), exchange.for_refresh());
        tokio::spawn(async move {
            let (near, mut far) = tokio::io::duplex(PIECE);
            let mut session = ServerSession::new_http1(Box::new(near));
            session.set_pipelined_prefix(head);
            // Closing the far end makes Pingora give up in good order, lock and all.
            let discard = async move {
                tokio::time::timeout(REFRESH_TIMEOUT, tokio::io::copy(&mut far, &mut tokio::io::sink())).await
            };
            let _ = tokio::join!(gate.forward(session, exchange, None), discard);
            object.end_refresh(gate.node.clock.now());
            drop(place);
        });
    }
}
