//! `/api/v1/rules`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::{failure, reach};
use crate::config::{Name, Period};
use crate::engine::SECOND;
use crate::node::{AddError, Node, Spread};
use crate::plain_http::Response;
use crate::state::book::{OrderRecord, RuleSignature};

#[derive(Serialize, Deserialize)]
pub struct RuleRequest {
    pub name: String,
    #[serde(rename = "for")]
    pub length: String,
    /// The id of one of the shield's signatures, which requests must have too.
    pub signature: Option<String>,
    /// The other keys of a rule in the configuration.
    #[serde(flatten)]
    pub rule: Map<String, Json>,
}

#[derive(Serialize, Deserialize)]
pub struct RuleEntry {
    pub name: String,
    pub rule: Json,
    /// Holds clients' text.
    pub signature: Option<String>,
    pub expires_at: jiff::Timestamp,
    /// On this node.
    pub matches: u64,
    /// Why this node cannot use it.
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RuleChange {
    /// `None` for a removal.
    pub added: Option<RuleEntry>,
    /// As `tanggul check` prints them.
    pub warnings: String,
    pub fleet: bool,
    /// Whether it outlives a restart.
    pub stored: bool,
}

/// In the order in which they are tried.
pub fn list(node: &Node) -> Vec<RuleEntry> {
    node.emergency_rules.book.copy().in_force(node.clock.now()).map(|(record, _)| entry(node, record.clone())).collect()
}

pub async fn add(node: &Node, order: RuleRequest) -> Result<Response, Response> {
    let (name, length) = (Name::parse(order.name.trim())?, Period::parse(order.length.trim())?);
    let signature = order.signature.map(|id| signature(node, id.trim())).transpose()?;
    let has_match = order.rule.get("match").is_some_and(|keys| keys.as_object().is_none_or(|keys| !keys.is_empty()));
    if !has_match && signature.is_none() {
        return Err(failure(
            400,
            "give the rule a `match` or a `signature`; to take every request, match {paths: [/]}",
        ));
    }
    let added = node.emergency_rules.add(&name, order.rule.into(), signature, *length).await;
    let (record, warnings, spread) = added.map_err(|error| {
        let status = match error {
            AddError::NameTaken => 409,
            AddError::TooMany => 507,
            _ => 400,
        };
        failure(status, &error.to_string())
    })?;
    changed(node, 201, Some(entry(node, record)), warnings.to_string(), spread).await
}

pub async fn remove(node: &Node, name: &str) -> Result<Response, Response> {
    let unknown = || failure(404, "no emergency rule has that name; a rule in the file goes with a reload");
    changed(node, 200, None, String::new(), node.emergency_rules.remove(name.trim()).await.ok_or_else(unknown)?).await
}

async fn changed(
    node: &Node,
    status: u16,
    added: Option<RuleEntry>,
    warnings: String,
    spread: Spread,
) -> Result<Response, Response> {
    let (fleet, stored) = (spread == Spread::Fleet, node.stores(spread));
    reach::require(node, spread, status, &RuleChange { added, warnings, fleet, stored }).await
}

fn signature(node: &Node, id: &str) -> Result<RuleSignature, Response> {
    let signatures = node.shield.signatures();
    let found = signatures.iter().find(|signature| signature.id().eq_ignore_ascii_case(id));
    let found =
        found.ok_or_else(|| failure(404, "the shield has no such signature now; `tanggul status` lists them"))?;
    Ok(RuleSignature { description: found.description.clone(), fingerprint: found.fingerprint() })
}

fn entry(node: &Node, record: OrderRecord) -> RuleEntry {
    let error = node.emergency_rules.fault(&record.name);
    RuleEntry {
        matches: if error.is_some() { 0 } else { node.metrics.rule_matches.with_label_values(&[&record.name]).get() },
        rule: record.rule.unwrap_or_default(),
        signature: record.signature.map(|signature| signature.description),
        expires_at: node.clock.timestamp(record.until, SECOND),
        name: record.name,
        error,
    }
}
