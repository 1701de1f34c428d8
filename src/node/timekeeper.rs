//! Notices when the system's clock is set, and has what depends on it follow.

use std::sync::Arc;
use std::time::Duration;

use super::bans::BanManager;
use super::emergency::EmergencyRules;
use super::services::Services;
use super::shield::ShieldController;

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub struct Timekeeper {
    pub services: Services,
    pub bans: Arc<BanManager>,
    pub shield_controller: Arc<ShieldController>,
    pub emergency_rules: Arc<EmergencyRules>,
}

impl Timekeeper {
    pub async fn run(self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let Some(step) = self.services.clock.follow_system() else { continue };
            let by = humantime::format_duration(Duration::from_secs((step.unsigned_abs() + 500_000) / 1_000_000));
            tracing::warn!("the system's clock was set {} by {by}", if step < 0 { "back" } else { "forward" });
            self.shield_controller.apply_settings(&self.services.snapshot());
            if let Some(journal) = &self.bans.journal {
                journal.rewrite();
            }
            // Redis may share the clock.
            if let Some(fleet) = &self.services.fleet {
                fleet.catch_up();
            }
            let rules = self.emergency_rules.clone();
            let _ = tokio::task::spawn_blocking(move || rules.book.save()).await;
        }
    }
}
