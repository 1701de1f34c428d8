//! Bans that start on this node, and their way to the journal and the fleet.

use std::time::Duration;

use ipnet::IpNet;

use super::services::Services;
use crate::engine::{Ban, micros, network_label, seconds_up};
use crate::state::journal::Journal;

pub struct BanManager {
    services: Services,
    pub journal: Option<Journal>,
}

impl BanManager {
    pub(super) fn new(services: Services, journal: Option<Journal>) -> Self {
        BanManager { services, journal }
    }

    /// An operator's ban. `None` if the table is full of bans in force.
    pub fn ban(&self, client: IpNet, length: Duration, reason: &str) -> Option<Ban> {
        let ban = self.services.engine.bans.decree(client, micros(length), reason, self.services.clock.now())?;
        tracing::info!(target: "tanggul::audit", "operator banned {} for {}: {reason:?}", network_label(client), humantime::format_duration(length));
        self.services.metrics.bans.with_label_values(&["0"]).inc();
        self.spread(ban.clone());
        Some(ban)
    }

    /// Lifts the bans within `net`, and returns how many there were.
    pub fn lift(&self, net: IpNet) -> usize {
        let lifts = self.services.engine.bans.lift(net, self.services.clock.now());
        if !lifts.is_empty() {
            tracing::info!(target: "tanggul::audit", "operator lifted {} ban(s) in {}", lifts.len(), network_label(net));
        }
        for lift in &lifts {
            self.spread(lift.clone());
        }
        lifts.len()
    }

    /// Takes in a record from the process that this one replaced.
    pub fn adopt(&self, ban: Ban) {
        if self.services.engine.bans.merge(&ban, self.services.clock.now()) {
            self.spread(ban);
        }
    }

    /// An automatic ban that this node has just issued.
    pub(super) fn announce(&self, ban: Ban) {
        let length = Duration::from_secs(seconds_up(ban.until.saturating_sub(self.services.clock.now())));
        let cause = match ban.rule() {
            Some(rule) => format!("rule {rule}"),
            None => format!("step {}, limit {}", ban.step, ban.reason),
        };
        let scope = ban.scope().map(|scope| format!(": {scope}")).unwrap_or_default();
        tracing::info!(
            "banned {} for {} ({cause}){scope}",
            network_label(ban.address()),
            humantime::format_duration(length)
        );
        self.services.metrics.bans.with_label_values(&[ban.step.to_string()]).inc();
        self.spread(ban);
    }

    pub(super) fn record(&self, ban: &Ban) {
        if let Some(journal) = &self.journal {
            journal.append(ban.clone());
        }
    }

    fn spread(&self, ban: Ban) {
        self.record(&ban);
        if let Some(fleet) = &self.services.fleet {
            fleet.publish(ban);
        }
    }
}
