//! `/api/v1/fleet`.

use serde::{Deserialize, Serialize};

use super::json;
use super::question::Question;
use super::status::{self, ReloadOutcome};
use crate::engine::SECOND;
use crate::fleet::{Announcement, Member};
use crate::node::Node;
use crate::plain_http::Response;

#[derive(Serialize, Deserialize)]
pub struct FleetStatus {
    /// The live ones, by name.
    pub nodes: Vec<NodeEntry>,
    /// Those that have crashed, or are cut off from Redis.
    pub silent: Vec<NodeEntry>,
    /// As this node finds it.
    pub redis: String,
}

#[derive(Serialize, Deserialize)]
pub struct NodeEntry {
    #[serde(flatten)]
    pub said: Announcement,
    pub heard_seconds_ago: u64,
}

#[derive(Serialize, Deserialize)]
pub struct FleetReload {
    /// This node first.
    pub nodes: Vec<NodeReload>,
    /// Only if some node has not reloaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct NodeReload {
    pub name: String,
    /// `applied`, `failed` or `no answer`.
    pub result: String,
    pub config_digest: String,
    pub error: Option<String>,
    #[serde(flatten)]
    pub outcome: ReloadOutcome,
}

pub async fn status(node: &Node) -> FleetStatus {
    if let Some(fleet) = node.fleet() {
        let _ = fleet.refresh_roster().await;
    }
    as_last_heard(node)
}

pub fn as_last_heard(node: &Node) -> FleetStatus {
    let (now, mut members) = (node.clock.now(), node.members());
    members.push(Member { id: 0, heard: now, announcement: node.presence.announcement() });
    members.sort_by(|a, b| a.announcement.name.cmp(&b.announcement.name));
    let (live, silent): (Vec<_>, Vec<_>) = members.into_iter().partition(Member::is_live);
    let entry =
        |it: Member| NodeEntry { said: it.announcement, heard_seconds_ago: now.saturating_sub(it.heard) / SECOND };
    let [nodes, silent] = [live, silent].map(|members| members.into_iter().map(entry).collect());
    FleetStatus { nodes, silent, redis: status::redis(node).to_owned() }
}

/// Each node reads its own file.
pub async fn reload(node: &Node) -> Result<Response, Response> {
    let (own, answers) = tokio::join!(reload_here(node), Question::Reload.ask(node));
    let is_cut_off = answers.is_err();
    let answers = answers.unwrap_or_else(|members| members.into_iter().map(|member| (member, None)).collect());
    let others = answers.into_iter().map(|(member, answer)| {
        let Announcement { name, config_digest, .. } = member.announcement;
        let (result, outcome) = ("no answer".to_owned(), ReloadOutcome::default());
        answer.unwrap_or(NodeReload { name, result, config_digest, error: None, outcome })
    });
    let nodes: Vec<NodeReload> = std::iter::once(own).chain(others).collect();
    let partial = match nodes.iter().filter(|node| node.result == "applied").count() {
        _ if is_cut_off => Some("no other node was asked, since Redis is out of reach".to_owned()),
        done => (done < nodes.len()).then(|| format!("{done} of {} nodes reloaded", nodes.len())),
    };
    Ok(json(200, &FleetReload { nodes, partial }))
}

pub async fn reload_here(node: &Node) -> NodeReload {
    let (result, error, outcome) = match status::reload_outcome(node).await {
        Ok(outcome) => ("applied", None, outcome),
        Err(error) => ("failed", Some(error), ReloadOutcome::default()),
    };
    let (name, config_digest) = (node.presence.name.clone(), node.snapshot().config.digest.clone());
    NodeReload { name, result: result.to_owned(), config_digest, error, outcome }
}
