//! Sends the answers that need no origin: Tanggul's own, and stored responses.

use bytes::Bytes;
use smallvec::SmallVec;

use super::head::{ResponseHead, Source};
use super::writer::ResponseWriter;
use super::{grpc, own, security, stored};
use crate::cache::Feed;
use crate::downstream::{Accounted, BadRequest, Downstream, ResponseStart};
use crate::engine::{Decision, Micros, seconds_up};
use crate::message::{FieldSink, Header, with_http_date};
use crate::proxy::answer::{Answer, Written};
use crate::proxy::context::RequestContext;
use crate::proxy::log;
use crate::proxy::request_id::RequestId;

/// For a 405, which only CONNECT gets (RFC 9110 §15.5.6).
const ALLOW: &[u8] = b"GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS";

pub async fn send(ctx: &mut RequestContext<'_>, client: &mut Accounted<'_, impl Downstream>, answer: Answer) {
    let mut now = ctx.node().clock.now();
    let mut writer = ResponseWriter::new(ctx, client);
    writer.client.discard_body();
    match answer {
        Answer::Nothing => return,
        Answer::Stored(stored) => match stored::write_head(&mut writer, stored, now) {
            Some(Feed::Whole(body)) => writer.body(body),
            Some(Feed::Growing(mut reader)) => match Box::pin(stored::write_body(&mut writer, &mut reader, 0)).await {
                Ok(Ok(())) => now = writer.ctx.node().clock.now(),
                Ok(Err(_)) => return ctx.outcome_mut().error = Some(stored::BROKEN_FILL),
                Err(error) => return ctx.outcome_mut().error = Some(error.into_str()),
            },
            None => return ctx.outcome_mut().error = Some(stored::BROKEN_FILL),
        },
        Answer::Written(written) => write_written(&mut writer, *written, now),
        own => write_own(&mut writer, own, now),
    }
    if !writer.client.is_backlogged() {
        writer.ctx.outcome_mut().ended = Some(now);
    }
    if let Err(error) = writer.end(None).await {
        ctx.outcome_mut().error = Some(error.into_str());
    }
}

/// Answers what could not be read as a request, and so has no context for the filters.
pub fn reject(client: &mut impl Downstream, bad: BadRequest, now: Micros) {
    match bad {
        BadRequest::TimedOut => client.close_without_lingering(),
        _ => client.close_after_response(),
    }
    let (status, id) = (bad.status(), RequestId::random());
    let body = own::status_text(status, &id) + "\n";
    client.write_head(&ResponseStart { status, reason: "", length: Some(body.len() as u64), has_body: true }, |out| {
        out.put("Content-Type", own::TEXT);
        out.put("Cache-Control", b"no-store");
        with_http_date(now, |date| out.put("Date", date));
        out.put("X-Request-Id", id.as_bytes());
    });
    client.write_body(body.into());
    client.write_end(None);
}

fn write_written(writer: &mut ResponseWriter<'_, '_, impl Downstream>, written: Written, now: Micros) {
    let Written { status, fields, body } = written;
    let fields: Vec<_> =
        fields.iter().map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() }).collect();
    write_whole(writer, status, &fields, body, now);
}

fn write_whole(
    writer: &mut ResponseWriter<'_, '_, impl Downstream>,
    status: u16,
    fields: &[Header<'_>],
    mut body: Bytes,
    now: Micros,
) {
    let gained = security::secure(writer.ctx, fields, &mut body);
    let gained = gained.iter().map(|(name, value)| Header { name, value });
    let fields = &fields.iter().copied().chain(gained).collect::<SmallVec<[_; 8]>>();
    let (length, has_body) = ((status != 204).then_some(body.len() as u64), !body.is_empty());
    writer.head(
        &ResponseHead { source: Source::Own, status, reason: "", fields, unfiltered: &[], length, has_body },
        now,
    );
    writer.body(body);
}

fn write_own(writer: &mut ResponseWriter<'_, '_, impl Downstream>, answer: Answer, now: Micros) {
    let (ctx, request) = (&*writer.ctx, writer.ctx.request());
    let wait = seconds_up(ctx.verdict().retry_at.saturating_sub(now)).max(1);
    let (mut number, redirect_location) = (itoa::Buffer::new(), &mut Vec::new());
    let (message, pushback);
    let mut fields = SmallVec::<[Header<'_>; 6]>::new();
    let mut put = |name, value| fields.push(Header { name, value });
    let (status, content) = match answer {
        Answer::Refusal => {
            let status = if ctx.verdict().decision == Decision::Shed { 503 } else { 429 };
            (status, Some(own::refusal(ctx, status, wait)))
        }
        Answer::Status(status) => (status, Some(own::error(ctx, status))),
        Answer::Page { status, html } => (status, Some((own::HTML, html.into_bytes()))),
        Answer::Json { status, json } => (status, Some((own::JSON, json.into_bytes()))),
        Answer::Redirect { status, location } => {
            *redirect_location = location;
            put("Location", redirect_location);
            (status, None)
        }
        Answer::Preflight => {
            put("Access-Control-Allow-Methods", request.header("access-control-request-method").unwrap_or_default());
            put("Access-Control-Allow-Headers", request.header("access-control-request-headers").unwrap_or_default());
            // The origin has not agreed to this request, so the browser must not remember it.
            put("Access-Control-Max-Age", b"0");
            (200, None)
        }
        Answer::Stored(_) | Answer::Written(_) | Answer::Nothing => return,
    };
    match status {
        401 => put("WWW-Authenticate", b"Bearer"),
        405 => put("Allow", ALLOW),
        429 | 503 => put("Retry-After", number.format(wait).as_bytes()),
        _ => {}
    }
    if !(300..400).contains(&status) {
        put("Cache-Control", b"no-store");
    }

    let (status, body) = match content {
        // A gRPC status travels in a 200 that ends with its head. The log keeps the HTTP status.
        _ if status >= 400 && grpc::is_call(writer.ctx) => {
            log::answered(writer.ctx, status, &[]);
            (message, pushback) =
                (own::status_text(status, writer.ctx.id()), wait.saturating_mul(1000).min(i32::MAX as u64).to_string());
            put("Content-Type", b"application/grpc");
            put("Grpc-Status", grpc::code(status));
            put("Grpc-Message", message.as_bytes());
            if matches!(status, 429 | 503) {
                put("Grpc-Retry-Pushback-Ms", pushback.as_bytes());
            }
            (200, Bytes::new())
        }
        Some((kind, body)) => {
            put("Content-Type", kind);
            (status, Bytes::from(body))
        }
        None => (status, Bytes::new()),
    };
    write_whole(writer, status, &fields, body, now);
}
