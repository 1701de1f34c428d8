//! Purges for the fleet, and what the fleet's other nodes have to say.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::Node;
use crate::cache::Purge;
use crate::fleet::FleetEvent;

impl Node {
    /// Purges here, and then in the fleet. False if there is no fleet.
    pub async fn purge(&self, purge: &Purge) -> redis::RedisResult<bool> {
        tracing::info!(target: "tanggul::audit", "operator purged {purge}");
        self.purge_here(purge.clone()).await;
        let Some(fleet) = &self.fleet else { return Ok(false) };
        fleet.announce_purge(purge).await.map(|()| true)
    }

    async fn purge_here(&self, purge: Purge) {
        self.metrics.cache_purges.inc();
        let (cache, snapshot) = (self.cache, self.snapshot());
        let _ = tokio::task::spawn_blocking(move || {
            cache.purge(&purge, snapshot.config.routes.iter().filter_map(|route| route.cache_options()))
        })
        .await;
    }

    pub(super) async fn hear(self: Arc<Self>, mut inbox: mpsc::Receiver<FleetEvent>) {
        while let Some(events) = inbox.recv().await {
            match events {
                FleetEvent::Ban(ban) => self.journal.iter().for_each(|journal| journal.append(ban.clone())),
                FleetEvent::Signature(signature) => self.shield.adopt(&signature, self.clock.now()),
                FleetEvent::SecretsRotated => self.agree_on_secrets().await,
                FleetEvent::ShieldMode(mode) => {
                    tracing::info!(target: "tanggul::audit", "an operator on another node set the shield to {}", mode.into_str());
                    self.set_shield_mode(mode);
                    self.agree_on_secrets().await;
                }
                FleetEvent::Purge(purge) => self.purge_here(purge).await,
                FleetEvent::Violations(tallies) => {
                    let snapshot = self.snapshot();
                    tallies
                        .into_iter()
                        .filter_map(|tally| self.engine.absorb(&snapshot.policy, tally, self.clock.now()))
                        .for_each(|ban| self.announce(ban));
                }
            }
        }
    }
}
