//! `/api/v1/purge`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::reach;
use crate::cache::PurgeOrder;
use crate::node::{Node, Spread};
use crate::plain_http::Response;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PurgeRequest {
    // What is not used is left out, which an older node would refuse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    pub prefix: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub soft: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Purged {
    /// Each URL as its host and target, with a `*` after a prefix.
    pub purged: String,
    /// Whether other nodes were told.
    pub fleet: bool,
}

pub async fn purge(node: &Arc<Node>, mut request: PurgeRequest) -> Result<Response, Response> {
    request.urls.extend(request.url);
    request.tags.extend(request.tag);
    let order = PurgeOrder::parse(&request.urls, request.prefix, &request.tags, request.soft)?;
    let (purged, spread) = (order.to_string(), node.purger.purge(order, "operator").await);
    reach::require(node, spread, 200, &Purged { purged, fleet: spread == Spread::Fleet }).await
}
