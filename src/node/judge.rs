//! Drives the engine for one request, and carries out what it asks for.

use std::sync::Arc;

use super::{ConfigSnapshot, Node};
use crate::dns::{Flight, Lookup};
use crate::engine::{BotStatus, Decision, Identity, Micros, Progress, Request, Source, Verdict};

/// A judgement that waits for Redis or DNS.
pub struct Unsettled {
    step: Progress,
    lookup: Option<(u64, Option<Flight>)>,
}

impl Node {
    /// Most verdicts come at once. The others come from `settle`.
    pub fn judge(
        &self,
        snapshot: &Arc<ConfigSnapshot>,
        request: &Request<'_>,
        who: &mut Identity,
        now: Micros,
    ) -> Result<Verdict, Box<Unsettled>> {
        if who.source == Source::SilentProxy {
            self.metrics.client_ip_fallbacks.inc();
        }
        let lookup = if who.listed.is_none() && who.bot.is_some() { self.recall_bot(snapshot, who, now) } else { None };
        match self.engine.decide(&snapshot.policy, request, who, self.reach(), now) {
            Progress::Done(mut verdict) if lookup.is_none() => {
                self.conclude(snapshot, who, &mut verdict, now);
                Ok(verdict)
            }
            step => Err(Box::new(Unsettled { step, lookup })),
        }
    }

    pub async fn settle(
        &self,
        unsettled: Unsettled,
        snapshot: &Arc<ConfigSnapshot>,
        request: &Request<'_>,
        who: &mut Identity,
        mut now: Micros,
    ) -> Verdict {
        let Unsettled { step, lookup } = unsettled;
        let mut verdict = self.carry_out(step, snapshot, &mut now).await;

        // Only a request that is about to be refused waits for DNS.
        if let Some((slot, flight)) = lookup
            .filter(|_| matches!(verdict.decision, Decision::Limited | Decision::Banned) && !who.is_verified_bot())
            && let Some(flight) = flight.or_else(|| self.look_up(snapshot, who, slot, true, now))
        {
            let found = Box::pin(self.lookups.wait(flight)).await;
            who.bot = who.bot.map(|(crawler, _)| (crawler, found));
            now = self.clock.now();
            if found == BotStatus::Verified {
                let step = self.engine.decide(&snapshot.policy, request, who, self.reach(), now);
                verdict = self.carry_out(step, snapshot, &mut now).await;
            }
        }
        self.conclude(snapshot, who, &mut verdict, now);
        verdict
    }

    fn conclude(&self, snapshot: &ConfigSnapshot, who: &Identity, verdict: &mut Verdict, now: Micros) {
        for (limit, layer) in &verdict.refusals {
            snapshot.limit_metrics[*limit].count(*layer);
        }
        if let Some(ban) = self.engine.conclude(&snapshot.policy, who, verdict, now) {
            self.announce(ban);
        }
    }

    /// Gives back what limits with `count_status` took, unless `status` is one that they count.
    pub fn release_reservations(&self, snapshot: &ConfigSnapshot, verdict: &mut Verdict, status: u16) {
        if !verdict.reservations.is_empty() {
            let refunds = self.engine.limits.release(&snapshot.policy, verdict, status, self.clock.now());
            self.fleet.iter().for_each(|fleet| fleet.tell(refunds.clone()));
        }
    }

    async fn carry_out(&self, step: Progress, snapshot: &ConfigSnapshot, now: &mut Micros) -> Verdict {
        match (step, &self.fleet) {
            (Progress::Done(verdict), _) | (Progress::DoneAndReport(verdict), None) => verdict,
            (Progress::DoneAndReport(verdict), Some(fleet)) => {
                fleet.report_soon();
                verdict
            }
            (Progress::AskRedis(pending, _), None) => self.engine.limits.settle(&snapshot.policy, *pending, None, *now),
            (Progress::AskRedis(pending, asks), Some(fleet)) => {
                let answers = fleet.ask(asks).await;
                if answers.is_none() {
                    self.metrics.redis_fallbacks.inc();
                }
                *now = self.clock.now();
                self.engine.limits.settle(&snapshot.policy, *pending, answers.as_deref(), *now)
            }
        }
    }

    /// Fills in what is known of a crawler's claim. If DNS should be asked, returns the claim's slot
    /// and the look-up, unless the budget has none to spare.
    fn recall_bot(
        &self,
        snapshot: &Arc<ConfigSnapshot>,
        who: &mut Identity,
        now: Micros,
    ) -> Option<(u64, Option<Flight>)> {
        let (crawler, status) = who.bot?;
        if status != BotStatus::Unknown {
            // A range file has settled it.
            self.metrics
                .bot_verifications
                .with_label_values(&[snapshot.policy.crawlers.all[crawler].name.as_str(), status.into_str()])
                .inc();
            return None;
        }
        let slot = self.engine.recall_bot(&snapshot.policy, who, now)?;
        Some((slot, self.look_up(snapshot, who, slot, false, now)))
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
                self.metrics.bot_lookups_skipped.inc();
                return None;
            }
        };
        let (snapshot, engine, lookups, metrics, clock) =
            (snapshot.clone(), self.engine.clone(), self.lookups.clone(), self.metrics.clone(), self.clock);
        self.control.spawn(async move {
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
