//! The bodies of Tanggul's own answers.

use http::StatusCode;

use crate::engine::{Cause, Decision};
use crate::proxy::context::RequestContext;
use crate::proxy::page;
use crate::proxy::request_id::RequestId;

pub const HTML: &[u8] = b"text/html; charset=utf-8";
pub const JSON: &[u8] = b"application/json";
pub const TEXT: &[u8] = b"text/plain";

/// A status as a line of text, without its end.
pub fn status_text(status: u16, id: &RequestId) -> String {
    let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("Unknown");
    format!("{status} {reason} (request {})", id.as_str())
}

/// The content type and the body of an error that has no more to say than its status.
pub fn error(ctx: &RequestContext<'_>, status: u16) -> (&'static [u8], Vec<u8>) {
    match ctx.request().prefers_html() {
        true => (HTML, page::error(ctx, status).into_bytes()),
        false => (TEXT, (status_text(status, ctx.id()) + "\n").into_bytes()),
    }
}

/// The content type and the body of a 429 or a 503. `wait` is in seconds.
pub fn refusal(ctx: &RequestContext<'_>, status: u16, wait: u64) -> (&'static [u8], Vec<u8>) {
    if ctx.request().prefers_html() {
        return (HTML, page::refusal(ctx, status, wait).into_bytes());
    }
    let refusal = &ctx.snapshot().config.refusal;
    let custom = refusal.message.as_ref().map(|message| message.as_str());
    let (error, message) = match ctx.verdict().decision {
        Decision::Shed if ctx.verdict().cause == Some(Cause::OpenClaim) => {
            ("unverified_crawler", "The claim to be a crawler cannot be checked right now")
        }
        Decision::Shed => ("overloaded", "The site is very busy right now"),
        Decision::Banned if ctx.verdict().cause == Some(Cause::RouteBan) => {
            ("banned", custom.unwrap_or("Too many requests: this part of the site is paused for a while"))
        }
        Decision::Banned => ("banned", custom.unwrap_or("Too many requests: this address is paused for a while")),
        _ => ("rate_limit_exceeded", custom.unwrap_or("Too many requests")),
    };
    let mut body = Vec::with_capacity(192);
    for part in [r#"{"error":""#, error, r#"","message":"#] {
        body.extend_from_slice(part.as_bytes());
    }
    match custom {
        Some(_) => drop(serde_json::to_writer(&mut body, message)),
        None => {
            body.push(b'"');
            body.extend_from_slice(message.as_bytes());
            body.push(b'"');
        }
    }
    body.extend_from_slice(br#","retry_after_seconds":"#);
    body.extend_from_slice(itoa::Buffer::new().format(wait).as_bytes());
    body.extend_from_slice(br#","request_id":""#);
    body.extend_from_slice(ctx.id().as_bytes());
    body.extend_from_slice(b"\"}\n");
    (JSON, body)
}
