//! `/api/v1/bans`.

use serde::{Deserialize, Serialize};

use super::{failure, json};
use crate::config::{Period, network};
use crate::engine::{Ban, SECOND, network_label, seconds_up, timestamp};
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
    pub expires_at: jiff::Timestamp,
}

impl BanEntry {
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

impl From<Ban> for BanEntry {
    fn from(ban: Ban) -> Self {
        let expires_at = timestamp(seconds_up(ban.until).saturating_mul(SECOND));
        let (client, reason) = (network_label(ban.address()), ban.reason.to_string());
        BanEntry { client, reason, step: ban.step, scope: ban.scope(), expires_at }
    }
}

/// Those that last longest come first.
pub fn list(node: &Node, query: &str) -> Result<Response, Response> {
    let limit = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "limit");
    let limit = limit.map_or(Ok(usize::MAX), |(_, limit)| limit.parse());
    let limit = limit.map_err(|_| failure(400, "`limit` is not a whole number"))?;
    let mut bans = node.engine.bans.in_force(node.clock.now());
    bans.sort_by_key(|ban| (std::cmp::Reverse(ban.until), ban.client));
    Ok(json(200, &bans.into_iter().take(limit).map(BanEntry::from).collect::<Vec<_>>()))
}

pub fn add(node: &Node, order: &BanRequest) -> Result<Response, Response> {
    let (client, length) = (client(node, &order.client)?, Period::parse(order.length.trim())?);
    if client.prefix_len() == 0 {
        return Err(failure(400, "that would ban every client"));
    }
    let reason: String = order.reason.as_deref().unwrap_or("manual").chars().take(MAX_REASON_CHARS).collect();
    let ban = node
        .bans
        .ban(client, *length, &reason)
        .ok_or_else(|| failure(507, "the table of bans is full: raise `bans.max_tracked`"))?;
    Ok(json(201, &BanEntry::from(ban)))
}

pub fn remove(node: &Node, text: &str) -> Result<Response, Response> {
    let net = client(node, text)?;
    let (lifted, now) = (node.bans.lift(net), node.clock.now());
    let wider = node.engine.bans.around(net, now).filter(|ban| now < ban.until);
    let wider: Vec<String> = wider.map(|ban| network_label(ban.client)).collect();
    match (lifted, wider.first()) {
        (0, None) => Err(failure(404, &format!("{} is not banned", network_label(net)))),
        (0, Some(wider)) => {
            Err(failure(409, &format!("{} is banned as part of {wider}: remove that", network_label(net))))
        }
        _ => Ok(json(200, &serde_json::json!({"lifted": lifted, "still_covered_by": wider}))),
    }
}

/// A single IPv6 address stands for the client that it belongs to.
fn client(node: &Node, text: &str) -> Result<ipnet::IpNet, Response> {
    let net = network(text.trim())?;
    Ok(if text.contains('/') { net } else { node.snapshot().policy.clients.group(net.addr()) })
}
