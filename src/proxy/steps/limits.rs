//! Access lists, bans, what the rules refuse, and rate limits.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::destination::Destination;
use super::{challenge, shield};
use crate::config::BanAction;
use crate::downstream::{ConnectionState, Downstream};
use crate::engine::{self, Cause, Decision, Micros, SECOND};
use crate::node::OpenClaim;
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::RequestContext;
use crate::proxy::log;
use crate::proxy::response::cors_origin;
use crate::proxy::semaphore::{SemaphorePermit, Semaphores};
use crate::telemetry::CloseReason;

/// Requests that limits may hold at once. Further ones are shed.
const MAX_PACED: usize = 16_384;
/// The requests of one client that may wait for its assets in flight, for how long, and their least and greatest pause.
const MAX_WAITING_ASSETS: u32 = 256;
const MAX_ASSET_WAIT: Micros = 15 * SECOND;
const ASSET_PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(250));

pub async fn enforce(
    ctx: &mut RequestContext<'_>,
    client: &mut impl Downstream,
    destination: Destination,
    claim: Option<OpenClaim>,
    semaphores: &Semaphores,
    draining: &CancellationToken,
) -> Step {
    let (node, snapshot, request, started) = (ctx.node(), ctx.snapshot(), ctx.request(), ctx.started());
    // These cost the origin nothing, so they spend none of a route's limits.
    let is_free = matches!(
        destination,
        Destination::Rule | Destination::Redirect(_) | Destination::Solution | Destination::Purge
    );
    let routes = is_free.then(|| std::mem::take(&mut ctx.who_mut().routes));
    ctx.who_mut().is_newcomer = shield::is_newcomer(ctx);
    *ctx.verdict_mut() = node.enforcer.decide(snapshot, request, ctx.who_mut(), claim, started).await;
    if ctx.verdict().cause == Some(Cause::AssetsInFlight) {
        Box::pin(wait_for_assets(ctx, client, semaphores)).await?;
    }
    if let Some(routes) = routes {
        ctx.who_mut().routes = routes;
    }

    shield::note_reader(ctx);
    let paced = reserve_pacing(ctx, semaphores);
    let decision = ctx.verdict().decision;
    log::count_arrival(ctx);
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
        (Decision::Denied, _) => Break(deny(ctx, client)),
        (Decision::Challenged, _) if !is_preflight(ctx) => Break(challenge::by_policy(ctx)),
        _ => Break(refuse(ctx, client, semaphores, draining).await),
    }
}

/// A page may ask for more images at once than its budget can hold, and each that is answered makes room for the next.
async fn wait_for_assets(ctx: &mut RequestContext<'_>, client: &mut impl Downstream, semaphores: &Semaphores) -> Step {
    let (node, snapshot, request, who) = (ctx.node(), ctx.snapshot(), ctx.request(), ctx.who());
    let most = node.engine.crowds.at(who.client, ctx.started()).grow(MAX_WAITING_ASSETS) as usize;
    let permits = (semaphores.paced.try_acquire(MAX_PACED))
        .and_then(|of_node| Some((of_node, semaphores.waiting_assets.try_acquire(who.key.ok_or(who.client), most)?)));
    let (mut pause, gives_up_at) = (ASSET_PAUSES.0, ctx.started() + MAX_ASSET_WAIT);
    while ctx.verdict().cause == Some(Cause::AssetsInFlight) {
        let now = node.clock.now();
        if permits.is_none() || now >= gives_up_at {
            let mut verdict = ctx.verdict().clone();
            node.enforcer.give_final(snapshot, request, ctx.who(), &mut verdict, now);
            *ctx.verdict_mut() = verdict;
            break;
        }
        if client.unless_closed(sleep(pause.mul_f32(0.5 + fastrand::f32()))).await.is_err() {
            return Break(Answer::Nothing);
        }
        pause = (pause * 2).min(ASSET_PAUSES.1);
        *ctx.verdict_mut() = node.enforcer.decide(snapshot, request, ctx.who_mut(), None, node.clock.now()).await;
    }
    Continue(())
}

fn deny(ctx: &RequestContext<'_>, client: &mut impl Downstream) -> Answer {
    match ctx.verdict().cause {
        // A browser sends no key with its preflight.
        Some(Cause::NoKey) if is_preflight(ctx) => Answer::Preflight,
        Some(Cause::NoKey) => {
            let message = format!("Send a listed API key in the header {}", ctx.snapshot().config.api_keys.header);
            let json =
                serde_json::json!({"error": "key_required", "message": message, "request_id": ctx.id().as_str()});
            Answer::Json { status: 401, json: json.to_string() + "\n" }
        }
        cause => {
            // A denied address has no use for its connection, where a rule may deny one path alone.
            if cause.is_none() && !ctx.is_from_proxy() {
                client.close_after_response();
            }
            Answer::Status(403)
        }
    }
}

/// Whether it is a CORS preflight from a script that may read this route's refusals.
fn is_preflight(ctx: &RequestContext<'_>) -> bool {
    engine::is_preflight(ctx.request()) && cors_origin(ctx).is_some()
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
    let bans = &ctx.snapshot().policy.bans;
    let action = if ctx.verdict().decision == Decision::Banned { bans.action } else { BanAction::Reject };
    if action == BanAction::Drop && !ctx.is_from_proxy() {
        ctx.node().metrics.closed(CloseReason::Banned).inc();
        client.connection().close();
        return Answer::Nothing;
    }
    // A refused preflight would hide the refusal itself from the script.
    if is_preflight(ctx) {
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
