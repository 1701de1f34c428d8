//! The last step: a request's metrics and its one line in the access log.

use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use super::context::RequestContext;
use crate::engine::{Answered, Answerer, Cause, Decision, Ending, Micros, timestamp};
use crate::message::Header;
use crate::telemetry::{Record, Refusal, RequestFields, Sample, summary};

/// Logged when the connection ended before an answer began, as nginx does.
const NO_ANSWER: u16 = 499;

/// Logs the request however it ends, also when its connection is closed from outside.
pub struct LogOnDrop<'a>(pub RequestContext<'a>);

impl Drop for LogOnDrop<'_> {
    fn drop(&mut self) {
        let ctx = &mut self.0;
        let (node, snapshot) = (ctx.node(), ctx.snapshot());
        count_decision(ctx);
        if ctx.outcome().status.is_none() {
            count_cache_result(ctx);
            // Once the origin has the request, leaving early must not be a way to try a password for free.
            if !ctx.outcome().reached_origin {
                node.enforcer.release_reservations(
                    snapshot,
                    ctx.verdict_mut(),
                    Answered { status: NO_ANSWER, fields: &[], by: Answerer::Node },
                );
            }
        }
        let duration = ctx.outcome().ended.unwrap_or_else(|| node.clock.now()).saturating_sub(ctx.started());
        snapshot.route_metrics(ctx.who().route()).observe(duration as f64 / 1e6);
        let outcome = ctx.outcome();
        tracing::debug!(parent: &ctx.span(), status = outcome.status, bytes = outcome.bytes, error = outcome.error, micros = duration, "done");
        write_line(ctx, duration);
    }
}

/// Notes the status that the client is about to get. `fields` are those of the whole response.
pub fn answered(ctx: &mut RequestContext<'_>, status: u16, fields: &[Header<'_>]) {
    count_decision(ctx);
    count_cache_result(ctx);
    ctx.outcome_mut().status = Some(status);
    let (node, snapshot) = (ctx.node(), ctx.snapshot());
    snapshot.route_metrics(ctx.who().route()).responses.count(status);
    let by = match ctx.cache().and_then(|cache| cache.outcome.age) {
        _ if ctx.outcome().reached_origin => Answerer::Origin,
        Some(_) => Answerer::Cache,
        None => Answerer::Node,
    };
    node.enforcer.release_reservations(snapshot, ctx.verdict_mut(), Answered { status, fields, by });
}

/// Counts the decision, once nothing can change it. A request that then waits is in the metrics meanwhile.
pub fn count_decision(ctx: &mut RequestContext<'_>) {
    if std::mem::replace(&mut ctx.outcome_mut().is_counted, true) {
        return;
    }
    let (snapshot, who, verdict) = (ctx.snapshot(), ctx.who(), ctx.verdict());
    let policy = &snapshot.policy;
    snapshot.route_metrics(who.route()).count(verdict.decision).inc();
    if let Some(weight) = ctx.outcome().sampled
        && let Some(why) = reason(ctx)
    {
        ctx.node().top.note_refusal(sample(ctx), &why, weight);
    }
    if let Some(key) = who.key.filter(|_| who.route().is_some()) {
        snapshot.key_use[key].count(verdict.decision == Decision::Allowed);
    }
    for rule in who.matched_rules() {
        ctx.node().metrics.rule_matches.with_label_values(&[rule.name.as_str()]).inc();
    }
    if verdict.decision != Decision::Allowed || matches!(who.ending(), Some(Ending::Respond(it)) if it.status.0 >= 400)
    {
        let refused = verdict
            .tightest
            .and_then(|(tightest, _)| verdict.refusals.iter().find(|(limit, ..)| *limit == tightest.limit));
        ctx.node().recent.note(Refusal {
            id: SmallVec::from_slice(ctx.id().as_bytes()),
            at: ctx.started(),
            address: who.address,
            summary: summary(ctx.request()),
            decision: verdict.decision,
            cause: verdict.cause,
            geo: who.geo,
            rule: who.foremost_rule().cloned(),
            route: who.route().map(|route| policy.routes[route].name.clone()),
            limit: refused.map(|(limit, layer, _)| (policy.limits[*limit].name.clone(), *layer)),
            api_key: policy.holder(who).map(|holder| holder.name.clone()),
            class: ctx.standing().map(|standing| standing.rank.class.into_str()),
            retry_at: verdict.retry_at,
        });
    }
}

/// Counts the request among the top clients, before it can be kept waiting.
pub fn count_arrival(ctx: &mut RequestContext<'_>) {
    ctx.outcome_mut().sampled = ctx.node().top.note(sample(ctx), ctx.started());
}

fn sample<'a>(ctx: &RequestContext<'a>) -> Sample<'a> {
    Sample { client: ctx.who().client, geo: ctx.who().geo, request: ctx.request() }
}

/// What turned the request away, in a few words that hold nothing of the client's.
fn reason(ctx: &RequestContext<'_>) -> Option<String> {
    let verdict = Some(ctx.verdict()).filter(|verdict| verdict.decision != Decision::Allowed)?;
    let by = match (verdict.cause, verdict.decision) {
        (Some(Cause::Rule | Cause::OpenClaim), _) => {
            format!("rule {}", ctx.who().foremost_rule().map_or("", |it| it.as_str()))
        }
        (Some(Cause::NoKey), _) => "no listed key".to_owned(),
        (Some(Cause::Newcomers), _) => "newcomers".to_owned(),
        (Some(Cause::SharedAddress), _) => "shared address".to_owned(),
        (Some(Cause::Operator), _) => "by an operator".to_owned(),
        (_, Decision::Banned) => "automatically".to_owned(),
        (_, Decision::Denied) => "deny list".to_owned(),
        _ if let Some(limit) = verdict.refused_by(&ctx.snapshot().policy) => format!("limit {}", limit.name),
        _ if let Some(standing) = ctx.standing() => format!("shield, class {}", standing.rank.class.into_str()),
        _ => "no room".to_owned(),
    };
    Some(format!("{}: {by}", verdict.decision.into_str()))
}

fn count_cache_result(ctx: &RequestContext<'_>) {
    if let Some(cache) = ctx.cache() {
        ctx.node().metrics.cache(cache.outcome.result).inc();
    }
}

fn write_line(ctx: &RequestContext<'_>, duration: Micros) {
    let Some(log) = &ctx.snapshot().access_log else { return };
    let (policy, who, verdict, outcome) = (&ctx.snapshot().policy, ctx.who(), ctx.verdict(), ctx.outcome());
    let refusals = verdict.refusals.iter().map(|(limit, ..)| &policy.limits[*limit]);
    let dry_limits = refusals.filter(|limit| limit.dry_run).map(|limit| limit.name.as_str());
    let dry_rules = who.matched_rules().iter().filter(|rule| rule.dry_run);
    let attempt = outcome.origin.as_ref().and_then(|note| note.lock().clone());
    let waited =
        attempt.as_ref().map(|(_, began, ended)| ended.unwrap_or(ctx.started() + duration).saturating_sub(*began));
    log.write(&Record {
        time: timestamp(ctx.node().clock.wall(ctx.started()) / 1000 * 1000),
        request_id: ctx.id().as_str(),
        client: who.address,
        geo: who.geo,
        request: RequestFields::new(ctx.request()),
        route: who.route().map(|route| policy.routes[route].name.as_str()),
        decision: verdict.decision.into_str(),
        limit: verdict.refused_by(policy).map(|limit| limit.name.as_str()),
        rule: who.foremost_rule().map(|name| name.as_str()),
        dry_run: dry_rules.map(|rule| rule.name.as_str()).chain(dry_limits).collect(),
        api_key: policy.holder(who).map(|holder| holder.name.as_str()),
        bot: who.bot.filter(|_| who.is_verified_bot()).map(|(crawler, _)| policy.crawlers.all[crawler].name.as_str()),
        shield: ctx.standing().map(|standing| standing.rank.class.into_str()),
        cache: ctx.cache().map(|cache| cache.outcome.result.into_str()),
        status: outcome.status.unwrap_or(NO_ANSWER),
        bytes: outcome.bytes,
        duration_ms: duration as f64 / 1000.0,
        upstream_server: attempt.map(|(endpoint, ..)| endpoint.address.to_string()),
        upstream_ms: waited.map(|waited| waited as f64 / 1000.0),
        error: outcome.error,
    });
}

impl<'a> Deref for LogOnDrop<'a> {
    type Target = RequestContext<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for LogOnDrop<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
