//! Tanggul's own answers: the one place that renders them, for every protocol.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::StatusCode;
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;

use super::exchange::RequestContext;
use super::headers::{own_headers, write_field};
use crate::engine::{Decision, Micros, SECOND, seconds_up};
use crate::html;
use crate::telemetry::CloseReason;

const PAGE: &str = include_str!("refused.html");
const EXPOSED: &[u8] = b"Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, RateLimit, RateLimit-Policy, X-Request-Id";

pub enum Reply {
    /// The 429 or 503 that the verdict calls for.
    Refusal,
    /// A status with a line of plain text.
    Status(u16),
    Redirect {
        status: u16,
        location: Vec<u8>,
    },
    Page {
        status: u16,
        html: String,
    },
    Json {
        status: u16,
        json: String,
    },
    Preflight {
        method: Vec<u8>,
        headers: Vec<u8>,
    },
}

impl Reply {
    fn status(&self, exchange: &RequestContext) -> u16 {
        match self {
            Reply::Refusal if exchange.verdict.decision == Decision::Shed => 503,
            Reply::Refusal => 429,
            Reply::Status(status)
            | Reply::Json { status, .. }
            | Reply::Page { status, .. }
            | Reply::Redirect { status, .. } => *status,
            Reply::Preflight { .. } => 200,
        }
    }
}

/// Appends a whole HTTP/1.1 response.
pub fn write_h1(out: &mut Vec<u8>, exchange: &mut RequestContext, reply: &Reply, keep_alive: bool) {
    thread_local! {
        static SPARE_BODY: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    }
    let now = exchange.node.clock.now();
    exchange.ended = Some(now);
    start_h1(out, reply.status(exchange), "", keep_alive, now);
    let mut body = SPARE_BODY.take();
    // Inlined, a name's length is known and its copy is no call.
    render(
        exchange,
        reply,
        now,
        &mut body,
        #[inline(always)]
        |name, value| write_field(out, name.as_bytes(), value),
    );
    out.extend_from_slice(b"\r\n");
    out.extend_from_slice(&body);
    body.clear();
    SPARE_BODY.set(body);
}

/// Appends the answer to what could not be read as a request.
pub fn write_bare(out: &mut Vec<u8>, reason: CloseReason) {
    let status = match reason {
        CloseReason::HeaderTimeout => 408,
        CloseReason::HeaderSize => 431,
        _ => 400,
    };
    start_h1(out, status, "", false, SystemTime::UNIX_EPOCH.elapsed().map_or(0, crate::engine::micros));
    let text = reason_phrase(status);
    let _ = write!(out, "Content-Type: text/plain\r\nContent-Length: {}\r\n\r\n{text}\n", text.len() + 1);
}

/// Sends the answer through a Pingora session.
pub async fn send(session: &mut ServerSession, exchange: &mut RequestContext, reply: &Reply) -> pingora::Result<()> {
    let mut head = ResponseHeader::build(reply.status(exchange), Some(12))?;
    let mut body = Vec::new();
    render(exchange, reply, exchange.node.clock.now(), &mut body, |name, value| _ = head.append_header(name, value));
    session.set_write_timeout(Some(*exchange.snapshot.config.connections.rate_window));
    session.write_response_header(Box::new(head)).await?;
    session.write_response_body(Bytes::from(body), true).await?;
    session.finish_body().await
}

/// Hands each header to `put`, and writes the body to send.
fn render(
    exchange: &mut RequestContext,
    reply: &Reply,
    now: Micros,
    body: &mut Vec<u8>,
    mut put: impl FnMut(&'static str, &[u8]),
) {
    let status = reply.status(exchange);
    exchange.answered(status);
    let wait = seconds_up(exchange.verdict.retry_at.saturating_sub(now)).max(1);
    if matches!(status, 429 | 503) {
        put("Retry-After", itoa::Buffer::new().format(wait).as_bytes());
    }
    match reply {
        Reply::Json { json, .. } => {
            put("Content-Type", b"application/json");
            body.extend_from_slice(json.as_bytes());
        }
        Reply::Page { html, .. } => {
            put("Content-Type", b"text/html; charset=utf-8");
            body.extend_from_slice(html.as_bytes());
        }
        Reply::Refusal => {
            put("Content-Type", if exchange.prefers_html { b"text/html; charset=utf-8" } else { b"application/json" });
            write_refusal(body, exchange, status, wait);
        }
        Reply::Status(_) => {
            put("Content-Type", b"text/plain");
            let _ = writeln!(body, "{status} {} (request {})", reason_phrase(status), exchange.id.as_str());
        }
        Reply::Redirect { location, .. } => put("Location", location),
        Reply::Preflight { method, headers } => {
            put("Access-Control-Allow-Methods", method);
            put("Access-Control-Allow-Headers", headers);
            // The origin has not agreed to this request, so the browser must not remember it.
            put("Access-Control-Max-Age", b"0");
        }
    }
    if !matches!(reply, Reply::Redirect { .. }) {
        put("Cache-Control", b"no-store");
    }
    if let Some(origin) = &exchange.cors_origin {
        put("Access-Control-Allow-Origin", origin.as_bytes());
        put("Access-Control-Expose-Headers", EXPOSED);
        put("Vary", b"Origin");
        if origin != "*" {
            put("Access-Control-Allow-Credentials", b"true");
        }
    }
    own_headers(exchange, &mut put);
    put("Content-Length", itoa::Buffer::new().format(body.len()).as_bytes());
    if exchange.head_only {
        body.clear();
    }
    exchange.bytes = body.len();
}

fn write_refusal(body: &mut Vec<u8>, exchange: &RequestContext, status: u16, wait: u64) {
    let refusal = &exchange.snapshot.config.refusal;
    let custom = refusal.message.as_ref().map(|message| message.as_str());
    let (error, message) = match exchange.verdict.decision {
        Decision::Shed => ("overloaded", "The site is very busy right now"),
        Decision::Banned => ("banned", custom.unwrap_or("Too many requests: this address is paused for a while")),
        _ => ("rate_limit_exceeded", custom.unwrap_or("Too many requests")),
    };
    if exchange.prefers_html {
        let values = [
            ("message", message),
            ("retry_after", &wait.to_string()),
            ("wait", &in_words(wait)),
            ("request_id", exchange.id.as_str()),
            ("status", &status.to_string()),
        ];
        return *body = html::fill(refusal.page.as_ref().map_or(PAGE, |page| &page.text), &values).into_bytes();
    }
    for part in [r#"{"error":""#, error, r#"","message":"#] {
        body.extend_from_slice(part.as_bytes());
    }
    match custom {
        Some(_) => drop(serde_json::to_writer(&mut *body, message)),
        None => [r#"""#, message, r#"""#].into_iter().for_each(|part| body.extend_from_slice(part.as_bytes())),
    }
    body.extend_from_slice(br#","retry_after_seconds":"#);
    body.extend_from_slice(itoa::Buffer::new().format(wait).as_bytes());
    body.extend_from_slice(br#","request_id":""#);
    body.extend_from_slice(exchange.id.as_bytes());
    body.extend_from_slice(b"\"}\n");
}

fn in_words(seconds: u64) -> String {
    match seconds {
        1 => "1 second".to_owned(),
        ..=90 => format!("{seconds} seconds"),
        91..=5400 => format!("{} minutes", seconds.div_ceil(60)),
        _ => format!("{} hours", seconds.div_ceil(3600)),
    }
}

/// Appends a status line, `Date` and `Connection`.
pub fn start_h1(out: &mut Vec<u8>, status: u16, reason: &str, keep_alive: bool, now: Micros) {
    thread_local! {
        static DATE: RefCell<(u64, String)> = const { RefCell::new((0, String::new())) };
    }
    status_line(out, status, reason);
    DATE.with_borrow_mut(|(second, date)| {
        if *second != now / SECOND {
            (*second, *date) =
                (now / SECOND, httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + Duration::from_micros(now)));
        }
        write_field(out, b"Date", date.as_bytes());
    });
    write_field(out, b"Connection", if keep_alive { b"keep-alive" } else { b"close" });
}

/// Without a `reason`, the usual one is written.
pub fn status_line(out: &mut Vec<u8>, status: u16, reason: &str) {
    out.extend_from_slice(b"HTTP/1.1 ");
    out.extend_from_slice(itoa::Buffer::new().format(status).as_bytes());
    out.push(b' ');
    out.extend_from_slice(if reason.is_empty() { reason_phrase(status) } else { reason }.as_bytes());
    out.extend_from_slice(b"\r\n");
}

fn reason_phrase(status: u16) -> &'static str {
    StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("Unknown")
}
