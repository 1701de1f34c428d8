//! Checks crawlers' claims by DNS, off the request's path.

use std::sync::Arc;

use super::services::Services;
use super::snapshot::ConfigSnapshot;
use crate::dns::{Flight, Lookup, Lookups};
use crate::engine::{BotStatus, Identity, Micros};

pub struct CrawlerVerifier {
    services: Services,
    lookups: Arc<Lookups>,
}

/// A claim on which DNS has yet to speak.
pub struct OpenClaim {
    slot: u64,
    /// `None` if the budget for look-ups had none to spare.
    flight: Option<Flight>,
}

impl CrawlerVerifier {
    pub fn new(services: Services) -> Self {
        CrawlerVerifier { services, lookups: Lookups::new() }
    }

    /// Waits for DNS on behalf of a request that is about to be refused. `None` if it cannot be asked.
    pub async fn wait(
        &self,
        claim: OpenClaim,
        snapshot: &Arc<ConfigSnapshot>,
        who: &Identity,
        now: Micros,
    ) -> Option<BotStatus> {
        let flight = claim.flight.or_else(|| self.look_up(snapshot, who, claim.slot, true, now))?;
        Some(self.lookups.wait(flight).await)
    }

    /// Fills in what is known of a crawler's claim. If that does not settle it, DNS is asked.
    pub fn recall(&self, snapshot: &Arc<ConfigSnapshot>, who: &mut Identity, now: Micros) -> Option<OpenClaim> {
        let (crawler, status) = who.bot?;
        if status != BotStatus::Unknown {
            // A range file has settled it.
            self.services
                .metrics
                .bot_verifications
                .with_label_values(&[snapshot.policy.crawlers.all[crawler].name.as_str(), status.into_str()])
                .inc();
            return None;
        }
        let slot = self.services.engine.recall_bot(&snapshot.policy, who, now)?;
        Some(OpenClaim { slot, flight: self.look_up(snapshot, who, slot, false, now) })
    }

    fn look_up(
        &self,
        snapshot: &Arc<ConfigSnapshot>,
        who: &Identity,
        slot: u64,
        about_to_be_refused: bool,
        now: Micros,
    ) -> Option<Flight> {
        let (address, (crawler, _)) = (who.address, who.bot?);
        let (flight, sender) = match self.lookups.start(slot, address, about_to_be_refused, now) {
            Lookup::Joined(flight) => return Some(flight),
            Lookup::Started(flight, sender) => (flight, sender),
            Lookup::OverBudget => {
                self.services.metrics.bot_lookups_skipped.inc();
                return None;
            }
        };
        let (snapshot, engine, lookups, metrics, clock) = (
            snapshot.clone(),
            self.services.engine.clone(),
            self.lookups.clone(),
            self.services.metrics.clone(),
            self.services.clock,
        );
        self.services.control.spawn(async move {
            // Another look-up may have landed since this request found no verdict.
            if let (status, false) = engine.verdicts.get(slot, clock.now()) {
                return lookups.land(slot, address, status, &sender);
            }
            let crawler = &snapshot.policy.crawlers.all[crawler];
            let status = snapshot.resolver.verify(address, &crawler.domains).await;
            engine.verdicts.record(slot, status, clock.now());
            metrics.bot_verifications.with_label_values(&[crawler.name.as_str(), status.into_str()]).inc();
            lookups.land(slot, address, status, &sender);
        });
        Some(flight)
    }
}
