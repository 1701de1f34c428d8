//! `/api/v1/shield`.

use serde::{Deserialize, Serialize};

use super::{failure, reach};
use crate::config::ShieldMode;
use crate::node::{Node, Spread};
use crate::plain_http::Response;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShieldRequest {
    pub mode: String,
}

#[derive(Serialize, Deserialize)]
pub struct ShieldState {
    pub mode: String,
    pub active: bool,
    pub signatures: Vec<SignatureEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct SignatureEntry {
    /// For `tanggul rules add --signature`.
    #[serde(default)]
    pub id: String,
    /// Holds clients' text.
    pub description: String,
    pub share_of_excess: f64,
    pub share_of_usual: f64,
    pub expires_at: jiff::Timestamp,
}

pub fn state(node: &Node) -> ShieldState {
    let signatures = node.shield.signatures();
    let signatures = signatures.iter().map(|signature| SignatureEntry {
        id: signature.id(),
        description: signature.description.clone(),
        share_of_excess: signature.share_of_excess,
        share_of_usual: signature.share_of_usual,
        expires_at: node.clock.timestamp(signature.until, 1),
    });
    ShieldState {
        mode: node.shield_controller.mode().into_str().to_owned(),
        active: node.shield.is_raised(),
        signatures: signatures.collect(),
    }
}

pub async fn set(node: &Node, order: &ShieldRequest) -> Result<Response, Response> {
    let spread = node.orders.set_shield(ShieldMode::parse(order.mode.trim())?).await;
    reach::require(node, spread, 200, &state(node)).await
}

pub async fn rotate(node: &Node) -> Result<Response, Response> {
    node.shield_controller.rotate_secret().await.map_err(|cause| failure(409, &cause.to_string()))?;
    Ok(reach::report(node, Spread::Fleet, 200, &state(node)).await)
}
