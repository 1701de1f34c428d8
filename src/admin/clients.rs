//! `/api/v1/clients`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::bans::BanEntry;
use super::{failure, json};
use crate::engine::{Ban, Listed, network_label};
use crate::networks::Geo;
use crate::node::{Node, QuotaEntry};
use crate::plain_http::Response;
use crate::telemetry::{Activity, Dimension};

const TOP_CLIENTS: usize = 20;

#[derive(Serialize)]
pub struct TopEntry {
    client: String,
    #[serde(flatten)]
    geo: Geo,
    #[serde(flatten)]
    seen: Activity,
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
    /// For a key: the fleet's counts, and whether it is revoked.
    #[serde(flatten)]
    pub used: Option<KeyUse>,
    pub bans: Vec<BanEntry>,
    pub quotas: Vec<QuotaEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct KeyUse {
    pub allowed: u64,
    pub refused: u64,
    pub revoked: bool,
}

pub fn top(node: &Node) -> Vec<TopEntry> {
    entries(node, node.top.list(Dimension::Clients, "", TOP_CLIENTS, node.clock.now()))
}

pub fn entries(node: &Node, clients: Vec<(String, Activity)>) -> Vec<TopEntry> {
    let snapshot = node.snapshot();
    let locate = |client: &str| crate::config::network(client).map(|net| snapshot.policy.clients.locate(net.addr()));
    clients
        .into_iter()
        .map(|(client, seen)| TopEntry { geo: locate(&client).unwrap_or_default(), client, seen })
        .collect()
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
                used: Some(KeyUse { allowed: key.allowed, refused: key.refused, revoked: key.revoked }),
                bans: Vec::new(),
                quotas: key.quotas,
            },
        ));
    };
    let listed =
        clients.listed(address).map(|listed| if listed == Listed::Allow { "allow" } else { "deny" }.to_owned());
    let now = node.clock.now();
    let bans = bans_at(node, address).filter(|ban| now < ban.until).map(|ban| BanEntry::of(ban, node)).collect();
    Ok(json(
        200,
        &ClientEntry {
            client: network_label(clients.group(address)),
            geo: clients.locate(address),
            tier: None,
            listed,
            used: None,
            bans,
            quotas: node.quotas.of_address(&snapshot, address).await,
        },
    ))
}

pub fn bans_at(node: &Node, address: IpAddr) -> impl Iterator<Item = Ban> {
    let (bans, now) = (&node.engine.bans, node.clock.now());
    bans.around(address.into(), now).chain(bans.within(address, now))
}
