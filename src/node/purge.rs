//! Purges, on this node and in the fleet.

use super::book::Spread;
use super::services::Services;
use crate::cache::{Cache, Purge};

#[derive(Clone)]
pub struct Purger {
    pub(super) services: Services,
    pub(super) cache: &'static Cache,
}

impl Purger {
    /// Purges here, and then in the fleet.
    pub async fn purge(&self, purge: &Purge) -> Spread {
        tracing::info!(target: "tanggul::audit", "operator purged {purge}");
        self.purge_here(purge.clone()).await;
        let Some(fleet) = &self.services.fleet else { return Spread::Node };
        Spread::of(fleet.announce_purge(purge).await)
    }

    pub(super) async fn purge_here(&self, purge: Purge) {
        self.services.metrics.cache_purges.inc();
        let (cache, snapshot) = (self.cache, self.services.snapshot());
        let _ = tokio::task::spawn_blocking(move || cache.purge(&purge, snapshot.caching_routes())).await;
    }
}
