//! `/api/v1/bans`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Query, aside, failure, json, reach};
use crate::config::{Period, network};
use crate::engine::{Ban, SECOND, network_label};
use crate::node::Node;
use crate::plain_http::Response;

const MAX_REASON_CHARS: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct BanEntry {
    pub client: String,
    /// The limit that was violated, `rule:` and a rule's name, or the operator's words.
    pub reason: String,
    pub step: u32,
    /// What it covers, if that is less than the whole of `client` on the whole site.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// With a `scope`: what stands for it in a lift of this ban alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub expires_at: jiff::Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Lifted {
    pub lifted: usize,
    /// The wider networks whose bans stay.
    pub still_covered_by: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    undo: Option<u32>,
}

impl BanEntry {
    pub(super) fn of(ban: Ban, node: &Node) -> Self {
        let (client, reason, scope) = (network_label(ban.address()), ban.reason.to_string(), ban.scope());
        let id = scope.is_some().then(|| ban.client.to_string());
        BanEntry { client, reason, step: ban.step, scope, id, expires_at: node.clock.timestamp(ban.until, SECOND) }
    }

    /// Its reason and its scope.
    pub fn cause(&self) -> String {
        self.scope.as_ref().map_or(self.reason.clone(), |scope| format!("{} ({scope})", self.reason))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BanRequest {
    pub client: String,
    #[serde(rename = "for")]
    pub length: String,
    pub reason: Option<String>,
}

/// Those that last longest come first.
pub fn list(node: &Node, query: &Query) -> Result<Response, Response> {
    let (limit, now) = (query.number("limit")?.map_or(usize::MAX, |limit| limit as usize), node.clock.now());
    let mut bans = match query.text("within").as_str() {
        "" => node.engine.bans.in_force(now),
        net => node.engine.bans.in_force_within(client(node, net)?, now),
    };
    let search = query.text("search");
    if !search.is_empty() {
        let net = network(&search).ok();
        bans.retain(|ban| match (net, ban.address()) {
            (Some(net), banned) => net.contains(&banned) || banned.contains(&net),
            (None, banned) => network_label(banned).contains(&search) || ban.reason.to_lowercase().contains(&search),
        });
    }
    bans.sort_by_key(|ban| (std::cmp::Reverse(ban.until), ban.client));
    Ok(json(200, &bans.into_iter().take(limit).map(|ban| BanEntry::of(ban, node)).collect::<Vec<_>>()))
}

pub async fn add(node: &Node, order: &BanRequest) -> Result<Response, Response> {
    let (client, length) = (client(node, &order.client)?, Period::parse(order.length.trim())?);
    if client.prefix_len() == 0 {
        return Err(failure(400, "that would ban every client"));
    }
    let reason: String = order.reason.as_deref().unwrap_or("manual").chars().take(MAX_REASON_CHARS).collect();
    let ban = node
        .bans
        .ban(client, *length, &reason)
        .ok_or_else(|| failure(507, "the table of bans is full of operators' own: raise `bans.max_tracked`"))?;
    let spread = node.bans.publish(std::slice::from_ref(&ban)).await;
    Ok(reach::report(node, spread, 201, &BanEntry::of(ban, node)).await)
}

/// Lifts every ban within a network, or `only` the one on just that.
pub async fn remove(node: &Arc<Node>, text: &str, query: &Query) -> Result<Response, Response> {
    let (net, only, now) = (client(node, text)?, query.text("only") == "true", node.clock.now());
    let lift = move |node: &Node| {
        let bans = match only {
            true => node.engine.bans.get(net, now).into_iter().filter(|ban| now < ban.until).collect(),
            false => node.engine.bans.in_force_within(net, now),
        };
        let shown = bans.first().filter(|_| only).map_or(net, Ban::address);
        (shown, (!bans.is_empty()).then(|| node.bans.lift(shown, bans)))
    };
    let (net, lifted) = aside(node, lift).await?;
    let wider = node.engine.bans.around(net, node.clock.now()).filter(|ban| node.clock.now() < ban.until);
    let wider: Vec<String> = wider.map(|ban| network_label(ban.client)).collect();
    match (lifted, wider.first()) {
        (None, None) => Err(failure(404, &format!("{} is not banned", network_label(net)))),
        (None, Some(wider)) => {
            Err(failure(409, &format!("{} is banned as part of {wider}: remove that", network_label(net))))
        }
        (Some((lifts, undo)), _) => {
            let undo = (query.text("undo") == "true").then_some(undo);
            let outcome = Lifted { lifted: lifts.len(), still_covered_by: wider, undo };
            Ok(reach::report(node, node.bans.publish(&lifts).await, 200, &outcome).await)
        }
    }
}

pub async fn undo(node: &Arc<Node>, id: &str) -> Result<Response, Response> {
    let id = id.parse().ok();
    let bans = aside(node, move |node| node.bans.undo(id?)).await?;
    let bans = bans.ok_or_else(|| failure(404, "this node knows no such lift: it has been undone, or is too old"))?;
    Ok(reach::report(node, node.bans.publish(&bans).await, 200, &serde_json::json!({"restored": bans.len()})).await)
}

/// A single IPv6 address stands for the client that it belongs to.
fn client(node: &Node, text: &str) -> Result<ipnet::IpNet, Response> {
    let net = network(text.trim())?;
    Ok(if text.contains('/') { net } else { node.snapshot().policy.clients.group(net.addr()) })
}
