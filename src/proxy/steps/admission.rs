//! Admission to the origin: a place in its budget by the shield's rank, or else a stale copy, a challenge
//! or a 503.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use super::shield;
use crate::cache::{CacheOutcome, Lookup, Object};
use crate::config::ShieldMode;
use crate::downstream::Downstream;
use crate::engine::shield::{Class, PUZZLES, Rank};
use crate::engine::{Decision, Micros, SECOND};
use crate::html;
use crate::node::Permit;
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::RequestContext;
use crate::proxy::log;
use crate::telemetry::{CacheResult, ShieldOutcome};

const PAGE: &str = include_str!("challenge.html");
/// Under pressure a stranger waits no longer than this, since a challenge would be quicker.
const STRANGERS_WAIT: Duration = Duration::from_millis(400);
const RETRY_AFTER: Micros = 3 * SECOND;
/// An expired copy is not given out in place of a refusal once it is older than this.
const MAX_STALENESS: Micros = 86_400 * SECOND;

/// Passes on the request's place in the budget, or `None` if its origin has no budget.
pub async fn admit(
    ctx: &mut RequestContext<'_>,
    client: &mut impl Downstream,
    route: usize,
    miss: Option<&Lookup>,
) -> Step<Option<Permit>> {
    shield::rank(ctx);
    let (mode, expired) = (ctx.node().shield_controller.mode(), miss.and_then(Lookup::expired));
    if !has_budget(ctx, route) {
        log::count_decision(ctx);
        return Continue(None);
    }
    let standing = ctx.standing().filter(|_| mode.acts());
    if mode == ShieldMode::Always && standing.is_some_and(|standing| standing.may_be_challenged) {
        return Break(turn_away(ctx, expired));
    }
    let rank = promoted(ctx, standing.map_or(Rank::STRANGER, |standing| standing.rank), expired);
    let max_wait = ctx.snapshot().pool(route).config.max_wait;
    let patience =
        if standing.is_some() && rank.class >= Class::Stranger { max_wait.min(STRANGERS_WAIT) } else { max_wait };
    let (budget, route_id) = ctx.snapshot().budget(route);
    match client.unless_closed(budget.acquire(route_id, rank, standing.is_some(), patience)).await {
        Ok(Some(permit)) => {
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
    let (snapshot, has_budget, rank) =
        (ctx.snapshot().clone(), has_budget(ctx, route), promoted(ctx, Rank::STRANGER, Some(stale)));
    async move {
        if !has_budget {
            return Continue(None);
        }
        let (budget, route_id) = snapshot.budget(route);
        let permit = budget.acquire(route_id, rank, false, snapshot.pool(route).config.max_wait).await;
        if permit.is_some() { Continue(permit) } else { Break(()) }
    }
}

fn has_budget(ctx: &RequestContext<'_>, route: usize) -> bool {
    ctx.node().shield_controller.mode() != ShieldMode::Disabled
        || ctx.snapshot().pool(route).config.max_concurrent.is_some()
}

/// Renewing a stored response serves everyone who will ask for it, so it goes before strangers.
fn promoted(ctx: &RequestContext<'_>, rank: Rank, expired: Option<&Arc<Object>>) -> Rank {
    let node = ctx.node();
    if expired.is_some_and(|object| object.policy.may_be_stale)
        && node.shield_controller.mode().acts()
        && node.shield.is_raised()
    {
        return rank.min(Rank { class: Class::Vouched, usage: u16::MAX });
    }
    rank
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
        return Answer::Stored(object.clone());
    }
    let (decision, outcome, answer) = if acts && ctx.standing().is_some_and(|standing| standing.may_be_challenged) {
        (Decision::Challenged, ShieldOutcome::Challenged, Answer::Page { status: 503, html: challenge_page(ctx, now) })
    } else {
        (Decision::Shed, ShieldOutcome::Shed, Answer::Refusal)
    };
    let verdict = ctx.verdict_mut();
    (verdict.decision, verdict.retry_at) = (decision, now + RETRY_AFTER);
    ctx.set_cookie(None);
    count(ctx, outcome);
    answer
}

fn challenge_page(ctx: &RequestContext<'_>, now: Micros) -> String {
    let rules = &ctx.snapshot().policy.shield;
    let challenge = ctx.node().shield.challenge(rules, ctx.who().client, fastrand::u64(..), now);
    let (bits, puzzles) = (rules.challenge_bits.0.to_string(), PUZZLES.to_string());
    html::fill(
        PAGE,
        &[("challenge", &challenge), ("bits", &bits), ("puzzles", &puzzles), ("request_id", ctx.id().as_str())],
    )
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
