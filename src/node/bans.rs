//! Bans that start on this node, and their way to the journal and the fleet.

use std::collections::VecDeque;
use std::time::Duration;

use ipnet::IpNet;
use parking_lot::Mutex;

use super::book::Spread;
use super::services::Services;
use crate::engine::{Ban, micros, network_label, seconds_up};
use crate::state::journal::Journal;

/// Of the latest lifts, this many can be undone, with this many bans between them.
const MAX_UNDONE: (usize, usize) = (64, 100_000);

pub struct BanManager {
    services: Services,
    pub journal: Option<Journal>,
    /// The bans that each lift ended, by its id.
    lifted: Mutex<VecDeque<(u32, Vec<Ban>)>>,
}

impl BanManager {
    pub(super) fn new(services: Services, journal: Option<Journal>) -> Self {
        BanManager { services, journal, lifted: Mutex::default() }
    }

    /// An operator's ban. `None` if the table is full of such bans.
    pub fn ban(&self, client: IpNet, length: Duration, reason: &str) -> Option<Ban> {
        let ban = self.services.engine.bans.decree(client, micros(length), reason, self.services.clock.now())?;
        tracing::info!(target: "tanggul::audit", "operator banned {} for {}: {reason:?}", network_label(client), humantime::format_duration(length));
        self.services.metrics.bans.with_label_values(&["0"]).inc();
        Some(ban)
    }

    /// Ends these bans, which lie in `net`. Returns the records of that, and the id by which it can be undone.
    pub fn lift(&self, net: IpNet, bans: Vec<Ban>) -> (Vec<Ban>, u32) {
        let (table, now, id) = (&self.services.engine.bans, self.services.clock.now(), fastrand::u32(..));
        let lifts: Vec<Ban> = bans.iter().filter_map(|ban| table.lift_one(ban, now)).collect();
        tracing::info!(target: "tanggul::audit", "operator lifted {} ban(s) in {}", lifts.len(), network_label(net));
        let mut lifted = self.lifted.lock();
        lifted.push_back((id, bans));
        let size = |lifted: &VecDeque<(u32, Vec<Ban>)>| lifted.iter().map(|(_, bans)| bans.len()).sum::<usize>();
        while lifted.len() > MAX_UNDONE.0 || (lifted.len() > 1 && size(&lifted) > MAX_UNDONE.1) {
            lifted.pop_front();
        }
        (lifts, id)
    }

    /// Returns the bans that are in force again. `None` if there is no such lift.
    pub fn undo(&self, id: u32) -> Option<Vec<Ban>> {
        let (mut lifted, now) = (self.lifted.lock(), self.services.clock.now());
        let at = lifted.iter().position(|(own, _)| *own == id)?;
        let (_, bans) = lifted.remove(at)?;
        let bans: Vec<Ban> = bans.iter().filter_map(|ban| self.services.engine.bans.reinstate(ban, now)).collect();
        tracing::info!(target: "tanggul::audit", "operator put back {} ban(s)", bans.len());
        Some(bans)
    }

    /// Stores the records of an operator's order, and waits until the fleet has them.
    pub async fn publish(&self, records: &[Ban]) -> Spread {
        records.iter().for_each(|ban| self.record(ban));
        let Some(fleet) = &self.services.fleet else { return Spread::Node };
        Spread::of(fleet.announce_bans(records).await)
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
