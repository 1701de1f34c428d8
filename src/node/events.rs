//! Acts on what the fleet's other nodes have to say.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::bans::BanManager;
use super::purge::Purger;
use super::services::Services;
use super::shield::ShieldController;
use super::shield_keeper::ShieldKeeper;
use crate::engine::shield::Shield;
use crate::fleet::{Call, FleetEvent};

pub struct EventHandler {
    pub services: Services,
    pub bans: Arc<BanManager>,
    pub shield: Arc<Shield>,
    pub shield_controller: Arc<ShieldController>,
    pub shield_keeper: Arc<ShieldKeeper>,
    pub purger: Purger,
    pub calls: mpsc::Sender<Call>,
}

impl EventHandler {
    pub async fn run(self, mut inbox: mpsc::Receiver<FleetEvent>) {
        let Services { clock, engine, .. } = &self.services;
        while let Some(event) = inbox.recv().await {
            match event {
                FleetEvent::Ban(ban) => self.bans.record(&ban),
                FleetEvent::Signature(signature) => self.shield.adopt(&signature, clock.now()),
                FleetEvent::Report { node, report, sent } => self.shield_keeper.hear(node, &report, sent),
                FleetEvent::SecretsRotated => self.shield_controller.agree_on_secrets().await,
                FleetEvent::ShieldMode(mode) => {
                    tracing::info!(target: "tanggul::audit", "an operator on another node set the shield to {}", mode.into_str());
                    self.shield_controller.set_mode(mode).await;
                }
                FleetEvent::Call(call) => drop(self.calls.try_send(call)),
                FleetEvent::Purge(order) => self.purger.purge_here(&order),
                FleetEvent::PurgesRead(bookmark) => self.purger.note_read(bookmark),
                FleetEvent::Violations(tallies) => {
                    let policy = &self.services.snapshot().policy;
                    for ban in tallies.into_iter().filter_map(|tally| engine.absorb(policy, tally, clock.now())) {
                        self.bans.announce(ban);
                    }
                }
            }
        }
    }
}
