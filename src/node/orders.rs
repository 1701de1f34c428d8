//! Orders that stand until they are taken back, also for nodes that start later: the shield's mode, and revoked keys.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::book::{LOOK_EVERY, SharedBook, Spread};
use super::services::Services;
use super::shield::ShieldController;
use super::snapshot::ConfigSnapshot;
use crate::config::ShieldMode;
use crate::engine::{Micros, SECOND};
use crate::fleet::Notice;
use crate::state::book::{BookKind, OrderBook, OrderRecord};

const SHIELD: &str = "shield";
/// Starts the name of a revocation.
const KEY: &str = "key:";
const STANDS_FOR: Micros = 3650 * 86_400 * SECOND;
/// For so long, a node that missed the end of an order cannot bring it back.
const END_REMEMBERED_FOR: Micros = 30 * 86_400 * SECOND;
const MAX_REVOKED: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum RevokeError {
    #[error("no listed key has that name")]
    Unknown,
    #[error("{MAX_REVOKED} keys are revoked already; take some out of the configuration, and restore them")]
    TooMany,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Order {
    /// `configured` is the mode in the file, where the order was given.
    Shield { mode: String, configured: String },
    /// By hash, so that a new key of the same name works.
    Revocation { sha256: BTreeSet<String> },
}

pub struct StandingOrders {
    services: Services,
    shield_controller: Arc<ShieldController>,
    pub book: SharedBook,
    started: Micros,
    /// The stamp of the last order to the shield that was acted on.
    obeyed: AtomicU64,
}

impl StandingOrders {
    pub(super) async fn start(
        services: Services,
        shield_controller: Arc<ShieldController>,
        inherited: Option<OrderBook>,
    ) -> Arc<Self> {
        let (book, started) = (SharedBook::open(services.clone(), BookKind::Orders, inherited), services.clock.now());
        let orders = Arc::new(StandingOrders { services, shield_controller, book, started, obeyed: AtomicU64::new(0) });
        if !orders.book.is_empty() {
            orders.apply().await;
        }
        if orders.services.fleet.is_some() {
            let _ = tokio::time::timeout(LOOK_EVERY, orders.exchange(false)).await;
            tokio::spawn(orders.clone().keep_in_step());
        }
        orders
    }

    /// It stands until the next, or until the file's mode changes.
    pub async fn set_shield(self: &Arc<Self>, mode: ShieldMode) -> Spread {
        tracing::info!(target: "tanggul::audit", "operator set the shield to {}", mode.into_str());
        self.shield_controller.set_mode(mode).await;
        let [mode, configured] = [mode, self.services.snapshot().config.shield.mode].map(|it| it.into_str().to_owned());
        // Nodes that keep no book of orders go by the notice.
        if let Some(fleet) = &self.services.fleet {
            fleet.tell_fleet(&Notice::ShieldMode(mode.clone())).await;
        }
        self.decree(SHIELD, Some(Order::Shield { mode, configured })).await
    }

    /// The file's mode has changed.
    pub(super) async fn end_shield_order(self: &Arc<Self>, mode: ShieldMode) {
        if self.standing(SHIELD).is_some() {
            self.decree(SHIELD, None).await;
        }
        self.shield_controller.set_mode(mode).await;
    }

    pub async fn revoke(self: &Arc<Self>, name: &str) -> Result<Spread, RevokeError> {
        let (snapshot, record) = (self.services.snapshot(), [KEY, name].concat());
        let listed = snapshot.config.api_keys.all().filter(|key| key.name.as_str() == name);
        let mut hashes: BTreeSet<String> = listed.map(|key| hex::encode(key.sha256.0)).collect();
        match self.standing(&record) {
            _ if hashes.is_empty() => return Err(RevokeError::Unknown),
            Some((_, Order::Revocation { sha256 })) => hashes.extend(sha256),
            _ if self.book.copy().in_force(self.services.clock.now()).count() > MAX_REVOKED => {
                return Err(RevokeError::TooMany);
            }
            _ => {}
        }
        tracing::info!(target: "tanggul::audit", "operator revoked the key of {name}");
        Ok(self.decree(&record, Some(Order::Revocation { sha256: hashes })).await)
    }

    /// `None` if it is not revoked.
    pub async fn restore(self: &Arc<Self>, name: &str) -> Option<Spread> {
        let record = [KEY, name].concat();
        self.standing(&record)?;
        tracing::info!(target: "tanggul::audit", "operator restored the key of {name}");
        Some(self.decree(&record, None).await)
    }

    pub(super) fn mark_revoked(&self, snapshot: &ConfigSnapshot) {
        let (book, mut hashes) = (self.book.copy(), HashSet::new());
        for (_, order) in book.in_force(self.services.clock.now()) {
            if let Ok(Order::Revocation { sha256 }) = Order::deserialize(order) {
                hashes.extend(sha256.iter().filter_map(|hash| <[u8; 32] as hex::FromHex>::from_hex(hash).ok()));
            }
        }
        snapshot.policy.clients.set_revoked(&hashes);
    }

    pub(super) async fn exchange(self: &Arc<Self>, has_news: bool) -> Spread {
        self.book.exchange(has_news, self.apply()).await
    }

    fn standing(&self, name: &str) -> Option<(u64, Order)> {
        let book = self.book.copy();
        let (record, order) = book.in_force(self.services.clock.now()).find(|(record, _)| record.name == name)?;
        Some((record.stamp, Order::deserialize(order).ok()?))
    }

    async fn decree(self: &Arc<Self>, name: &str, order: Option<Order>) -> Spread {
        let now = self.services.clock.now();
        let until = now + if order.is_some() { STANDS_FOR } else { END_REMEMBERED_FOR };
        let record = self.book.copy().decree(name, order.and_then(|it| serde_json::to_value(it).ok()), until, now);
        self.book.merge(vec![OrderRecord { forget_at: until, ..record }]);
        self.apply().await;
        self.exchange(true).await
    }

    async fn apply(self: &Arc<Self>) {
        let snapshot = self.services.snapshot();
        self.mark_revoked(&snapshot);
        if let Some((stamp, Order::Shield { mode, configured })) = self.standing(SHIELD)
            && self.obeyed.swap(stamp, Relaxed) != stamp
            && (stamp > self.started || configured == snapshot.config.shield.mode.into_str())
            && let Ok(mode) = ShieldMode::parse(&mode)
            && mode != self.shield_controller.mode()
        {
            tracing::warn!("the shield is set to {} by an operator's order", mode.into_str());
            self.shield_controller.set_mode(mode).await;
        }
        let orders = self.clone();
        let _ = tokio::task::spawn_blocking(move || orders.book.save()).await;
    }

    async fn keep_in_step(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.exchange(false).await;
        }
    }
}
