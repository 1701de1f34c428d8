//! Tanggul's own answers, as a gRPC client understands them.

use http::{HeaderMap, HeaderName, HeaderValue, Version};

use crate::message::strip_prefix_any_case;
use crate::proxy::context::RequestContext;

/// gRPC-Web is not among these: it is plain HTTP to a proxy.
pub fn is_call(ctx: &RequestContext<'_>) -> bool {
    ctx.head().version == Version::HTTP_2
        && (ctx.request().header("content-type"))
            .and_then(|kind| strip_prefix_any_case(kind, "application/grpc"))
            .is_some_and(|rest| matches!(rest, [] | [b'+' | b';', ..]))
}

/// Ends a call whose response has begun, as a refusal with this status would.
pub fn trailers(status: u16) -> HeaderMap {
    HeaderValue::from_bytes(code(status))
        .map(|code| (HeaderName::from_static("grpc-status"), code))
        .into_iter()
        .collect()
}

/// The `grpc-status` that stands for an HTTP status. Left to itself, a client would read a 429 as
/// UNAVAILABLE and try again at once.
pub fn code(status: u16) -> &'static [u8] {
    const DEADLINE_EXCEEDED: &[u8] = b"4";
    const PERMISSION_DENIED: &[u8] = b"7";
    const RESOURCE_EXHAUSTED: &[u8] = b"8";
    const UNIMPLEMENTED: &[u8] = b"12";
    const INTERNAL: &[u8] = b"13";
    const UNAVAILABLE: &[u8] = b"14";
    match status {
        408 => DEADLINE_EXCEEDED,
        403 => PERMISSION_DENIED,
        413 | 429 | 503 => RESOURCE_EXHAUSTED,
        404 => UNIMPLEMENTED,
        502 | 504 => UNAVAILABLE,
        _ => INTERNAL,
    }
}
