//! Rules, and the answers that they give.

use std::ops::ControlFlow::{Break, Continue};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use http::{HeaderName, HeaderValue};

use super::destination;
use crate::config::{PageKind, Respond};
use crate::engine::shield::{Kind, Visitor, has_fingerprint};
use crate::engine::{BotStatus, Cause, Circumstances, Decision, Ending, Identity, Ruling, SECOND, Verdict};
use crate::node::OpenClaim;
use crate::proxy::answer::{Answer, Step, Written};
use crate::proxy::context::RequestContext;
use crate::proxy::page::written;

/// By then DNS is asked again.
const RETRY_OPEN_CLAIM: u64 = 5 * SECOND;

/// Tries the rules. Passes on a crawler's claim that is still open, and that made no difference to them.
pub async fn apply(ctx: &mut RequestContext<'_>) -> Step<Option<OpenClaim>> {
    let (node, snapshot, now) = (ctx.node(), ctx.snapshot(), ctx.started());
    let claim = node.enforcer.recall_claim(snapshot, ctx.who_mut(), now);
    // A challenge must be open to its solution, and a request that is sent to HTTPS meets the rules there.
    if destination::is_solution(ctx) || destination::https_port(ctx).is_some() {
        return Continue(claim);
    }
    let request = ctx.request();
    snapshot.policy.reroute(request, ctx.who_mut());
    ctx.who_mut().ruling = ruling(ctx, ctx.who());
    if ctx.who().has_open_claim() && snapshot.policy.reads_verdict() {
        return Box::pin(settle(ctx, claim)).await;
    }
    Continue(claim)
}

/// A crawler that is turned away drops the page from its index, so none is while its claim may yet prove true.
async fn settle(ctx: &mut RequestContext<'_>, claim: Option<OpenClaim>) -> Step<Option<OpenClaim>> {
    let (node, snapshot, who) = (ctx.node(), ctx.snapshot(), ctx.who());
    let mut verified = Identity { bot: who.bot.map(|(crawler, _)| (crawler, BotStatus::Verified)), ..who.clone() };
    snapshot.policy.reroute(ctx.request(), &mut verified);
    verified.ruling = ruling(ctx, &verified);
    if (&verified.routes, &verified.ruling) == (&who.routes, &who.ruling) {
        return Continue(claim);
    }
    if let Some(claim) = claim {
        let now = ctx.started();
        node.enforcer.settle_claim(claim, snapshot, ctx.who_mut(), now).await;
    }
    if ctx.who().is_verified_bot() {
        *ctx.who_mut() = verified;
    } else if ctx.who().has_open_claim() && ctx.who().is_refused_by_rule() && !verified.is_refused_by_rule() {
        *ctx.verdict_mut() = Verdict::caused(Decision::Shed, Cause::OpenClaim, node.clock.now() + RETRY_OPEN_CLAIM);
        return Break(Answer::Refusal);
    }
    Continue(None)
}

fn ruling(ctx: &RequestContext<'_>, who: &Identity) -> Option<Box<Ruling>> {
    let (visitor, now) = (Visitor { who, ..ctx.visitor() }, ctx.started());
    let circumstances = Circumstances {
        passes: &|| ctx.node().shield.shows(Kind::Pass, &visitor, now),
        has_fingerprint: &|wanted| has_fingerprint(&visitor, wanted),
        ..Circumstances::unknown(ctx.url().is_https, now)
    };
    visitor.policy.ruling(ctx.request(), who, circumstances)
}

/// The answer of a rule with `redirect` or `respond`.
pub fn answer(ctx: &RequestContext<'_>) -> Answer {
    let ruling = ctx.who().ruling.as_deref();
    let Some((ruling, rule)) = ruling.and_then(|ruling| Some((ruling, ruling.ended_by()?))) else {
        return Answer::Nothing;
    };
    match &rule.ending {
        Some(Ending::Redirect { status, .. }) => {
            let location = HeaderValue::from_bytes(&ruling.location).map(|location| (LOCATION, location));
            let fields = location.into_iter().chain(rule.is_private.then(no_store)).collect();
            let status = status.unwrap_or(ctx.request().redirect_status());
            Answer::Written(Box::new(Written { status, fields, body: Bytes::new() }))
        }
        Some(Ending::Respond(respond)) => Answer::Written(Box::new(response(ctx, respond))),
        _ => Answer::Nothing,
    }
}

fn response(ctx: &RequestContext<'_>, Respond { status, body, page, headers }: &Respond) -> Written {
    let page = || {
        let named = page.as_ref().map(|page| &*page.0);
        named.or_else(|| {
            ctx.snapshot().config.pages.file(PageKind::Status(status.0)).filter(|_| ctx.request().prefers_html())
        })
    };
    let (kind, body) = if let Some(body) = body {
        ("text/plain; charset=utf-8", body.value.clone())
    } else {
        ("text/html; charset=utf-8", page().map(|page| written(ctx, status.0, Some(page))).unwrap_or_default())
    };
    let mut fields: Vec<_> = headers.iter().map(|(name, value)| (name.value.clone(), value.clone())).collect();
    let content_type = (!body.is_empty()).then(|| (CONTENT_TYPE, HeaderValue::from_static(kind)));
    for default in content_type.into_iter().chain([no_store()]) {
        if fields.iter().all(|(name, _)| *name != default.0) {
            fields.push(default);
        }
    }
    Written { status: status.0, fields, body: body.into() }
}

fn no_store() -> (HeaderName, HeaderValue) {
    (CACHE_CONTROL, HeaderValue::from_static("no-store"))
}
