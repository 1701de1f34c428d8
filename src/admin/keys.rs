//! `/api/v1/keys`.

use serde::{Deserialize, Serialize};

use super::{failure, reach};
use crate::node::{KeyEntry, Node, RevokeError, Spread};
use crate::plain_http::Response;

/// The list has the busiest this many. Any key can be asked for by name.
const MAX_LISTED: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct KeyChange {
    pub name: String,
    pub revoked: bool,
    pub fleet: bool,
    /// Whether it outlives a restart.
    pub stored: bool,
}

pub async fn list(node: &Node) -> Vec<KeyEntry> {
    node.quotas.busiest_keys(&node.snapshot(), MAX_LISTED).await
}

pub async fn revoke(node: &Node, name: &str) -> Result<Response, Response> {
    let refused =
        |error: RevokeError| failure(if matches!(error, RevokeError::Unknown) { 404 } else { 507 }, &error.to_string());
    changed(node, name, true, node.orders.revoke(name.trim()).await.map_err(refused)?).await
}

pub async fn restore(node: &Node, name: &str) -> Result<Response, Response> {
    let unknown = || failure(404, "no key of that name is revoked");
    changed(node, name, false, node.orders.restore(name.trim()).await.ok_or_else(unknown)?).await
}

async fn changed(node: &Node, name: &str, revoked: bool, spread: Spread) -> Result<Response, Response> {
    let (fleet, stored) = (spread == Spread::Fleet, node.stores(spread));
    reach::require(node, spread, 200, &KeyChange { name: name.trim().to_owned(), revoked, fleet, stored }).await
}
