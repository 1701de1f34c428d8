//! Admission to the origin: a place in its budget by the shield's rank, or else a stale copy, a challenge
//! or a 503.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use super::challenge;
use crate::cache::{CacheOutcome, Lookup, Object};
use crate::config::ShieldMode;
use crate::downstream::{Accounted, Downstream, Turnstile};
use crate::engine::shield::{Rank, Target, Tier};
use crate::engine::{Decision, Listed, Micros, SECOND};
use crate::node::{OriginBudget, Permit};
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::RequestContext;
use crate::proxy::log;
use crate::proxy::semaphore::{KeyedPermit, Semaphores};
use crate::telemetry::{CacheResult, ShieldOutcome};

const RETRY_AFTER: Micros = 3 * SECOND;
/// An expired copy is not given out in place of a refusal once it is older than this.
const MAX_STALENESS: Micros = 86_400 * SECOND;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(250);
/// The requests on `long_lived` routes that one client may have open, and one API key.
const MAX_LONG_LIVED: u32 = 64;
const MAX_LONG_LIVED_OF_A_KEY: usize = 1024;

/// Holds a client to its share of the node. Passes on its place for a request on a `long_lived` route, which takes
/// none in the origin's budget.
pub async fn admit_to_node<'a>(
    ctx: &mut RequestContext<'_>,
    client: &mut Accounted<'a, impl Downstream>,
    route: usize,
    turnstile: &'a Turnstile,
    semaphores: &Semaphores,
) -> Step<Option<KeyedPermit>> {
    let (shield, now) = (&ctx.node().shield, ctx.started());
    let is_known = || shield.has_regulars_at(ctx.who().client, now) || shield.has_cookie(&ctx.visitor(), now);
    match client.pass(turnstile, &ctx.request().path, is_known).await {
        Ok(true) if client.has_room_at_origin() => {}
        Ok(_) => return Break(turn_away(ctx, None)),
        Err(_) => return Break(Answer::Nothing),
    }
    let who = ctx.who();
    if !ctx.snapshot().route(route).long_lived || who.listed == Some(Listed::Allow) {
        return Continue(None);
    }
    let most = if who.key.is_some() {
        MAX_LONG_LIVED_OF_A_KEY
    } else {
        ctx.node().engine.crowds.at(who.client, now).grow(MAX_LONG_LIVED) as usize
    };
    match semaphores.long_lived.try_acquire(who.key.ok_or(who.client), most) {
        Some(permit) => Continue(Some(permit)),
        None => Break(turn_away(ctx, None)),
    }
}

/// Passes on the request's place in the budget, or `None` if it needs none.
pub async fn admit(
    ctx: &mut RequestContext<'_>,
    client: &mut impl Downstream,
    route: usize,
    miss: Option<&Lookup>,
) -> Step<Option<Permit>> {
    let (shield, mode) = (&ctx.node().shield, ctx.node().shield_controller.mode());
    let is_long_lived = ctx.snapshot().route(route).long_lived;
    // In a flood only likely readers take no place on such a route, or it would be the way around the budget.
    if !(has_budget(ctx, route) || (is_long_lived && mode.acts() && shield.is_flooded())) {
        log::count_decision(ctx);
        return Continue(None);
    }
    let ((budget, target), expired) = (budget_for(ctx, route), miss.and_then(Lookup::expired));
    if !shield.is_raised()
        && let Some(permit) = budget.try_acquire(target)
    {
        log::count_decision(ctx);
        return Continue(Some(permit));
    }

    if shield.is_raised() || mode.acts() {
        ctx.set_standing(shield.rank(&ctx.visitor(), ctx.started()));
    }
    let standing = ctx.standing().filter(|_| mode.acts());
    let rank = standing.map_or(Rank::STRANGER, |standing| standing.rank);
    if is_long_lived && rank.is_likely_a_reader() {
        log::count_decision(ctx);
        return Continue(None);
    }
    if mode == ShieldMode::Always && rank.is_stranger() && challenge::is_possible(ctx) {
        return Break(turn_away(ctx, expired));
    }
    match client.unless_closed(budget.acquire(target, promoted(ctx, rank, expired))).await {
        Ok(Some(permit)) => {
            if let Some(standing) = standing {
                shield.charge(&standing, || budget.usual_time(target.route));
            }
            count(ctx, ShieldOutcome::Admitted);
            log::count_decision(ctx);
            Continue(Some(permit))
        }
        Ok(None) => Break(turn_away(ctx, expired)),
        Err(_) => Break(Answer::Nothing),
    }
}

/// The same for the node's own request to renew `stale`. It breaks off if there is no place.
pub fn admit_refresh(
    ctx: &RequestContext<'_>,
    route: usize,
    stale: &Arc<Object>,
) -> impl Future<Output = ControlFlow<(), Option<Permit>>> + use<> {
    let (budget, target) = budget_for(ctx, route);
    let (budget, rank) = (has_budget(ctx, route).then(|| budget.clone()), promoted(ctx, Rank::STRANGER, Some(stale)));
    async move {
        let Some(budget) = budget else { return Continue(None) };
        budget.acquire(target, rank).await.map_or(Break(()), |permit| Continue(Some(permit)))
    }
}

/// The same for more of a response that has begun, which can no longer be turned away. It waits until there is a place.
pub async fn admit_again(ctx: &RequestContext<'_>, route: usize) -> Option<Permit> {
    if let Continue(permit) = admit_if_idle(ctx, route) {
        return permit;
    }
    let ((budget, target), node) = (budget_for(ctx, route), ctx.node());
    let standing = node.shield_controller.mode().acts().then(|| node.shield.rank(&ctx.visitor(), node.clock.now()));
    loop {
        match budget.acquire(target, standing.map_or(Rank::STRANGER, |standing| standing.rank)).await {
            Some(permit) => return Some(permit),
            None => tokio::time::sleep(ASK_AGAIN_AFTER).await,
        }
    }
}

/// The same for what nobody waits for yet. It breaks off unless there is a place at once.
pub fn admit_if_idle(ctx: &RequestContext<'_>, route: usize) -> ControlFlow<(), Option<Permit>> {
    if !has_budget(ctx, route) {
        return Continue(None);
    }
    let (budget, target) = budget_for(ctx, route);
    let permit = if ctx.node().shield.is_raised() { None } else { budget.try_acquire(target) };
    permit.map_or(Break(()), |permit| Continue(Some(permit)))
}

fn budget_for<'a>(ctx: &RequestContext<'a>, route: usize) -> (&'a Arc<OriginBudget>, Target) {
    let ((budget, target), who) = (ctx.snapshot().budget(route, &ctx.request().path), ctx.who());
    // Each request of an exempt client counts as a client of its own.
    let client = if ctx.holder().is_exempt { fastrand::u64(..) } else { ctx.node().engine.client_hash(who) };
    (budget, Target { client, is_safe: ctx.request().is_read(), ..target })
}

/// While slow clients keep an origin waiting, a budget with no limit shows whether others wait for it too.
fn has_budget(ctx: &RequestContext<'_>, route: usize) -> bool {
    !ctx.snapshot().route(route).long_lived
        && (ctx.node().shield_controller.mode() != ShieldMode::Disabled
            || ctx.snapshot().pool(route).config.max_concurrent.is_some()
            || ctx.node().account.holds_an_origin())
}

/// Renewing a stored response serves everyone who will ask for it, so it goes before newcomers.
fn promoted(ctx: &RequestContext<'_>, rank: Rank, expired: Option<&Arc<Object>>) -> Rank {
    let renews = expired.is_some_and(|object| object.policy.may_be_stale);
    if renews && ctx.node().shield_controller.mode().acts() { rank.min(Rank::RENEWAL) } else { rank }
}

fn turn_away(ctx: &mut RequestContext<'_>, expired: Option<&Arc<Object>>) -> Answer {
    let (now, acts) = (ctx.node().clock.now(), ctx.node().shield_controller.mode().acts());
    let will_do = |object: &&Arc<Object>| {
        object.covers_error(now)
            || (acts && object.policy.may_be_stale && now < object.policy.fresh_until + MAX_STALENESS)
    };
    if let Some(object) = expired.filter(will_do) {
        ctx.set_cache_outcome(CacheOutcome::of(CacheResult::Stale));
        count(ctx, ShieldOutcome::Stale);
        return Answer::Stored(object.clone().into());
    }
    ctx.clear_cookies();
    let newcomer = ctx.standing().filter(|standing| acts && standing.rank.tier == Tier::Newcomer);
    let (decision, outcome, answer) = match newcomer.filter(|_| challenge::is_possible(ctx)) {
        Some(standing) => (Decision::Challenged, ShieldOutcome::Challenged, challenge::page(ctx, &standing, now)),
        None => (Decision::Shed, ShieldOutcome::Shed, Answer::Refusal),
    };
    let verdict = ctx.verdict_mut();
    (verdict.decision, verdict.retry_at) = (decision, now + RETRY_AFTER);
    count(ctx, outcome);
    answer
}

fn count(ctx: &RequestContext<'_>, outcome: ShieldOutcome) {
    let class = ctx.standing().map(|standing| standing.rank.class);
    tracing::debug!(
        outcome = outcome.into_str(),
        class = class.map(|class| class.into_str()),
        "at the origin's budget"
    );
    if let Some(class) = class {
        ctx.node().metrics.shield(class, outcome).inc();
    }
}
