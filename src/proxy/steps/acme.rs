//! Answers a certificate authority's HTTP-01 validation, before anything could turn it away.

use std::ops::ControlFlow::{Break, Continue};

use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

use super::destination::ACME_PATH;
use crate::proxy::answer::{Answer, Step, Written};
use crate::proxy::context::RequestContext;

/// Passes on every request but one for a token that an order is waiting on.
pub fn answer(ctx: &mut RequestContext<'_>) -> Step {
    let token = ctx.request().path.strip_prefix(ACME_PATH).filter(|_| ctx.request().is_read());
    let Some(answer) = token.and_then(|token| ctx.node().acme.obtained.http_answer(token)) else { return Continue(()) };
    ctx.leave_routes();
    let fields = [(CONTENT_TYPE, "text/plain"), (CACHE_CONTROL, "no-store")];
    let fields = fields.map(|(name, value)| (name, HeaderValue::from_static(value))).to_vec();
    Break(Answer::Written(Box::new(Written { status: 200, fields, body: answer.into() })))
}
