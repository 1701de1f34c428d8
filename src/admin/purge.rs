//! `/api/v1/purge`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::reach;
use crate::cache::Purge;
use crate::node::{Node, Spread};
use crate::plain_http::Response;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PurgeRequest {
    pub url: String,
    #[serde(default)]
    pub prefix: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Purged {
    /// The host and target, with a `*` after a prefix.
    pub purged: String,
    /// Whether other nodes were told.
    pub fleet: bool,
}

pub async fn purge(node: &Arc<Node>, order: &PurgeRequest) -> Result<Response, Response> {
    let purge = Purge::parse(&order.url, order.prefix)?;
    let spread = node.purger.purge(&purge).await;
    reach::require(node, spread, 200, &Purged { purged: purge.to_string(), fleet: spread == Spread::Fleet }).await
}
