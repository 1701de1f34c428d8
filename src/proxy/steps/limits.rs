//! Access lists, bans and rate limits.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::route::Destination;
use super::shield;
use crate::config::BanAction;
use crate::downstream::{ConnectionState, Downstream};
use crate::engine::{Decision, SECOND};
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::RequestContext;
use crate::proxy::log;
use crate::proxy::response::cors_origin;
use crate::proxy::semaphore::{SemaphorePermit, Semaphores};
use crate::telemetry::CloseReason;

/// Requests that leaky buckets may hold at once. Further ones are shed.
const MAX_PACED: usize = 16_384;

pub async fn enforce(
    ctx: &mut RequestContext<'_>,
    client: &mut impl Downstream,
    destination: Destination,
    semaphores: &Semaphores,
    draining: &CancellationToken,
) -> Step {
    let (node, snapshot, request, started) = (ctx.node(), ctx.snapshot(), ctx.request(), ctx.started());
    // A redirect or a solution spends nothing, since the request that follows it will.
    let is_free = matches!(destination, Destination::Redirect(_) | Destination::Solution);
    let routes = is_free.then(|| std::mem::take(&mut ctx.who_mut().routes));
    *ctx.verdict_mut() = node.enforcer.decide(snapshot, request, ctx.who_mut(), started).await;
    if let Some(routes) = routes {
        ctx.who_mut().routes = routes;
    }

    shield::note_reader(ctx);
    let paced = reserve_pacing(ctx, semaphores);
    let decision = ctx.verdict().decision;
    node.top_clients.note(ctx.who().client, request, decision != Decision::Allowed, started);
    tracing::debug!(
        decision = decision.into_str(),
        limit = ctx.verdict().refused_by(&snapshot.policy).map(|limit| limit.name.as_str()),
        "checked against bans and limits"
    );
    match (decision, paced) {
        (Decision::Allowed, None) => Continue(()),
        (Decision::Allowed, Some(_permit)) => {
            let hold = sleep(Duration::from_micros(ctx.verdict().hold));
            Box::pin(client.unless_closed(hold)).await.map_or(Break(Answer::Nothing), Continue)
        }
        (Decision::Denied, _) => {
            if !ctx.is_from_proxy() {
                client.close_after_response();
            }
            Break(Answer::Status(403))
        }
        _ => Break(refuse(ctx, client, semaphores, draining).await),
    }
}

/// The permit of a request that a leaky bucket holds. One that finds none is shed.
fn reserve_pacing(ctx: &mut RequestContext<'_>, semaphores: &Semaphores) -> Option<SemaphorePermit> {
    if ctx.verdict().hold == 0 {
        return None;
    }
    let (permit, retry_at) = (semaphores.paced.try_acquire(MAX_PACED), ctx.started() + SECOND);
    if permit.is_none() {
        let verdict = ctx.verdict_mut();
        (verdict.decision, verdict.retry_at) = (Decision::Shed, retry_at);
    }
    permit
}

async fn refuse(
    ctx: &mut RequestContext<'_>,
    client: &mut impl Downstream,
    semaphores: &Semaphores,
    draining: &CancellationToken,
) -> Answer {
    let (request, bans) = (ctx.request(), &ctx.snapshot().policy.bans);
    let action = if ctx.verdict().decision == Decision::Banned { bans.action } else { BanAction::Reject };
    if action == BanAction::Drop && !ctx.is_from_proxy() {
        ctx.node().metrics.closed(CloseReason::Banned).inc();
        client.connection().close();
        return Answer::Nothing;
    }
    // A refused preflight would hide the refusal itself from the script.
    if request.method == "OPTIONS"
        && request.header("access-control-request-method").is_some()
        && cors_origin(ctx).is_some()
    {
        return Answer::Preflight;
    }
    if action != BanAction::Tarpit {
        return Answer::Refusal;
    }
    let Some(_permit) = semaphores.tarpit.try_acquire(bans.tarpit.max_held.get()) else {
        client.close_after_response();
        return Answer::Refusal;
    };
    log::count_decision(ctx);
    client.set_state(ConnectionState::Tarpitted);
    // A draining node answers at once.
    let held = Box::pin(client.unless_closed(timeout(bans.tarpit.delay, draining.cancelled()))).await;
    if held.is_ok() { Answer::Refusal } else { Answer::Nothing }
}
