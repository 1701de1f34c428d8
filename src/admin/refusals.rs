//! `/api/v1/requests`: why a recent request was refused.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::clients::bans_at;
use super::question::Question;
use super::{aside, failure, json};
use crate::engine::{Cause, Decision, Layer, network_label, seconds_up, timestamp};
use crate::networks::Geo;
use crate::node::Node;
use crate::plain_http::Response;
use crate::telemetry::Refusal;

/// No request has a longer id.
const MAX_ID_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct RefusalEntry {
    pub request_id: String,
    /// The one that refused it.
    #[serde(default)]
    pub node: String,
    pub time: jiff::Timestamp,
    pub client: IpAddr,
    #[serde(flatten)]
    pub geo: Geo,
    pub api_key: Option<String>,
    /// The start of its method and path.
    pub request: String,
    pub route: Option<String>,
    pub decision: String,
    pub limit: Option<String>,
    pub rule: Option<String>,
    pub retry_after_seconds: Option<u64>,
    pub why: String,
}

pub async fn in_fleet(node: &Arc<Node>, id: &str) -> Result<Response, Response> {
    let own = id.to_owned();
    if let Some(entry) = aside(node, move |node| here(node, &own)).await? {
        return Ok(json(200, &entry));
    }
    let question = Question::Why(id.chars().take(MAX_ID_BYTES).collect());
    let mut unasked = Vec::new();
    match question.ask::<Option<RefusalEntry>>(node).await {
        Err(_) => unasked.push("any other node, since Redis is out of reach".to_owned()),
        Ok(answers) => {
            for (member, answer) in answers {
                match answer {
                    Some(Some(entry)) => return Ok(json(200, &entry)),
                    Some(None) => {}
                    None => unasked.push(member.announcement.name),
                }
            }
        }
    }
    let who = if node.fleet().is_some() { "the fleet" } else { "this node" };
    let gap = if unasked.is_empty() { String::new() } else { format!(" (no word from {})", unasked.join(", ")) };
    let advice = "it was allowed, is too old, or its node has started anew; the access log has every request";
    Err(failure(404, &format!("{who} remembers no refusal with that id{gap}: {advice}")))
}

pub fn here(node: &Node, id: &str) -> Option<RefusalEntry> {
    let refusal = node.recent.find(id)?;
    Some(RefusalEntry {
        why: why(node, &refusal),
        request_id: id.to_owned(),
        node: node.presence.name.clone(),
        time: timestamp(node.clock.wall(refusal.at) / 1000 * 1000),
        client: refusal.address,
        geo: refusal.geo,
        rule: refusal.rule.map(|name| name.to_string()),
        api_key: refusal.api_key.map(|name| name.to_string()),
        request: String::from_utf8_lossy(&refusal.summary).into_owned(),
        route: refusal.route.map(|name| name.to_string()),
        decision: refusal.decision.into_str().to_owned(),
        limit: refusal.limit.map(|(name, _)| name.to_string()),
        retry_after_seconds: refusal.retry_at.checked_sub(refusal.at).map(seconds_up),
    })
}

fn why(node: &Node, refusal: &Refusal) -> String {
    let rule = refusal.rule.as_ref().map(|name| name.as_str()).unwrap_or_default();
    match (refusal.cause, refusal.decision) {
        (None, Decision::Allowed) => format!("the rule `{rule}` answered it with an error"),
        (None | Some(Cause::Operator | Cause::RouteBan | Cause::AssetsInFlight), _) => why_not_by_rule(node, refusal),
        (Some(Cause::Rule), Decision::Banned) => {
            format!("the rule `{rule}` banned it until {:.0}", node.clock.timestamp(refusal.retry_at, 1))
        }
        (Some(Cause::Rule), Decision::Challenged) => {
            format!("the rule `{rule}` lets in only browsers that have solved a challenge")
        }
        (Some(Cause::Rule), _) => format!("the rule `{rule}` denied it"),
        (Some(Cause::OpenClaim), _) => {
            format!(
                "the rule `{rule}` turns it away unless it is the crawler that it claims to be, which could not be checked"
            )
        }
        (Some(Cause::NoKey), _) => {
            "its route has `require_key`, and it showed no listed key, or a revoked one".to_owned()
        }
        (Some(Cause::SharedAddress), _) => {
            "its address had run short or was banned, so its browser was set a challenge to earn a quota of its own"
                .to_owned()
        }
        (Some(Cause::Newcomers), _) => "it had no history, and its route's `newcomers` budget was used up".to_owned(),
    }
}

fn why_not_by_rule(node: &Node, refusal: &Refusal) -> String {
    match (refusal.decision, &refusal.limit, refusal.class) {
        (Decision::Limited, Some((limit, Layer::Local)), _) => format!("it had used up the limit `{limit}`, by this node's own count"),
        (Decision::Limited, Some((limit, Layer::Global)), _) => format!("it had used up the limit `{limit}`, by the fleet's count in Redis"),
        (Decision::Banned, ..) => {
            let mut records = bans_at(node, refusal.address);
            let cause = match records.find(|ban| ban.until == refusal.retry_at) {
                Some(ref ban) if let Some(rule) = ban.rule() => format!(", by the rule `{rule}`"),
                Some(ban) if ban.is_automatic() => format!(", at step {}, for ignoring the limit `{}`", ban.step, ban.reason),
                Some(ban) => format!(", by an operator's ban on {}: {}", network_label(ban.client), ban.reason),
                None => String::new(),
            };
            let from = if refusal.cause == Some(Cause::RouteBan) { " from this route" } else { "" };
            format!("it was banned{from} until {:.0}{cause}", node.clock.timestamp(refusal.retry_at, 1))
        }
        (Decision::Denied, ..) => "its address is on `access.deny`, or on a list in `access.deny_lists`".to_owned(),
        (Decision::Challenged, _, class) => format!("the shield was raised and took it for a {}, so its browser was set a challenge", class.unwrap_or("stranger")),
        (_, _, Some(class)) => format!("the origin's budget was full, and the shield had it in the class `{class}`"),
        _ => "the origin's budget or a leaky bucket's queue was full, or a limit with `on_redis_failure: refuse` could not reach Redis".to_owned(),
    }
}
