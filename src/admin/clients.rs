//! `/api/v1/clients`, `/api/v1/keys` and `/api/v1/requests`.

use std::collections::HashSet;
use std::net::IpAddr;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::bans::BanEntry;
use super::{failure, json};
use crate::engine::{Ban, Cause, Decision, Layer, Listed, network_label, seconds_up, timestamp};
use crate::networks::Geo;
use crate::node::{KeyEntry, Node, QuotaEntry};
use crate::plain_http::Response;
use crate::telemetry::Refusal;

const TOP_CLIENTS: usize = 20;
/// The list of keys has the busiest this many. Any key can be asked for by name.
const MAX_LISTED_KEYS: usize = 100;

#[derive(Serialize)]
pub struct TopEntry {
    client: String,
    #[serde(flatten)]
    geo: Geo,
    requests: u64,
    refused: u64,
    path: String,
    user_agent: String,
}

#[derive(Serialize, Deserialize)]
pub struct ClientEntry {
    /// An address, a network that counts as one client, or a key's name.
    pub client: String,
    #[serde(flatten)]
    pub geo: Geo,
    pub tier: Option<String>,
    /// `allow` or `deny`, if it is on a list.
    pub listed: Option<String>,
    pub bans: Vec<BanEntry>,
    pub quotas: Vec<QuotaEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct RefusalEntry {
    pub request_id: String,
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

pub fn top(node: &Node) -> Vec<TopEntry> {
    let snapshot = node.snapshot();
    let top = node.top_clients.top(TOP_CLIENTS, node.clock.now()).into_iter();
    top.map(|(client, seen)| TopEntry {
        client: network_label(client),
        geo: snapshot.policy.clients.locate(client.addr()),
        requests: seen.requests,
        refused: seen.refused,
        path: seen.path,
        user_agent: seen.user_agent,
    })
    .collect()
}

pub async fn keys(node: &Node) -> Vec<KeyEntry> {
    let snapshot = node.snapshot();
    let (holders, mut seen) = (&snapshot.policy.clients.holders, HashSet::new());
    let mut keys: Vec<usize> =
        (0..holders.len()).filter(|key| seen.insert((&holders[*key].name, &holders[*key].tier))).collect();
    keys.sort_by_cached_key(|key| std::cmp::Reverse(snapshot.key_use[*key].requests()));
    join_all(keys.into_iter().take(MAX_LISTED_KEYS).map(|key| node.quotas.of_key(&snapshot, key, false))).await
}

/// `text` is an address or the name of a key.
pub async fn client(node: &Node, text: &str) -> Result<Response, Response> {
    let snapshot = node.snapshot();
    let clients = &snapshot.policy.clients;
    let Some(address) = crate::config::network(text.trim()).ok().map(|net| net.addr()) else {
        let key = clients.holders.iter().position(|holder| holder.name.as_str() == text.trim());
        let key = node
            .quotas
            .of_key(
                &snapshot,
                key.ok_or_else(|| failure(404, "that is neither an address nor the name of a listed key"))?,
                false,
            )
            .await;
        return Ok(json(
            200,
            &ClientEntry {
                client: key.name,
                geo: Geo::default(),
                tier: key.tier,
                listed: None,
                bans: Vec::new(),
                quotas: key.quotas,
            },
        ));
    };
    let listed =
        clients.listed(address).map(|listed| if listed == Listed::Allow { "allow" } else { "deny" }.to_owned());
    let now = node.clock.now();
    let bans = bans_at(node, address).filter(|ban| now < ban.until).map(BanEntry::from).collect();
    Ok(json(
        200,
        &ClientEntry {
            client: network_label(clients.group(address)),
            geo: clients.locate(address),
            tier: None,
            listed,
            bans,
            quotas: node.quotas.of_address(&snapshot, address).await,
        },
    ))
}

pub fn refusal(node: &Node, id: &str) -> Result<Response, Response> {
    let unknown = || {
        failure(
            404,
            "this node remembers no refusal with that id: it was allowed, is too old, or went to another node; the access log has every request",
        )
    };
    let refusal = node.recent.find(id.trim()).ok_or_else(unknown)?;
    let entry = RefusalEntry {
        why: why(node, &refusal),
        request_id: id.trim().to_owned(),
        time: timestamp(refusal.at / 1000 * 1000),
        client: refusal.address,
        geo: refusal.geo,
        rule: refusal.rule.map(|name| name.to_string()),
        api_key: refusal.api_key.map(|name| name.to_string()),
        request: String::from_utf8_lossy(&refusal.summary).into_owned(),
        route: refusal.route.map(|name| name.to_string()),
        decision: refusal.decision.into_str().to_owned(),
        limit: refusal.limit.map(|(name, _)| name.to_string()),
        retry_after_seconds: refusal.retry_at.checked_sub(refusal.at).map(seconds_up),
    };
    Ok(json(200, &entry))
}

fn bans_at(node: &Node, address: IpAddr) -> impl Iterator<Item = Ban> {
    let (bans, now) = (&node.engine.bans, node.clock.now());
    bans.around(address.into(), now).chain(bans.within(address, now))
}

fn why(node: &Node, refusal: &Refusal) -> String {
    let rule = refusal.rule.as_ref().map(|name| name.as_str()).unwrap_or_default();
    match (refusal.cause, refusal.decision) {
        (None, Decision::Allowed) => format!("the rule `{rule}` answered it with an error"),
        (None | Some(Cause::Operator | Cause::RouteBan | Cause::AssetsInFlight), _) => why_not_by_rule(node, refusal),
        (Some(Cause::Rule), Decision::Banned) => {
            format!("the rule `{rule}` banned it until {:.0}", timestamp(refusal.retry_at))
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
        (Some(Cause::NoKey), _) => "its route has `require_key`, and it showed no listed key".to_owned(),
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
            format!("it was banned{from} until {:.0}{cause}", timestamp(refusal.retry_at))
        }
        (Decision::Denied, ..) => "its address is on `access.deny`, or on a list in `access.deny_lists`".to_owned(),
        (Decision::Challenged, _, class) => format!("the shield was raised and took it for a {}, so its browser was set a challenge", class.unwrap_or("stranger")),
        (_, _, Some(class)) => format!("the origin's budget was full, and the shield had it in the class `{class}`"),
        _ => "the origin's budget or a leaky bucket's queue was full, or a limit with `on_redis_failure: refuse` could not reach Redis".to_owned(),
    }
}
