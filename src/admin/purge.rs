//! `/api/v1/purge`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{failure, json};
use crate::cache::Purge;
use crate::node::Node;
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
    match node.purger.purge(&purge).await {
        Ok(fleet) => Ok(json(200, &Purged { purged: purge.to_string(), fleet })),
        Err(cause) => {
            Err(failure(503, &format!("purged on this node only, since the fleet could not be told: {cause}")))
        }
    }
}
