//! Drives the engine for one request, and carries out what it asks for.

use std::sync::Arc;

use super::bans::BanManager;
use super::crawlers::{CrawlerVerifier, OpenClaim};
use super::services::Services;
use super::snapshot::ConfigSnapshot;
use crate::engine::{Answered, Cause, Decision, Identity, Listed, Micros, Progress, Request, Source, Verdict};

pub struct Enforcer {
    services: Services,
    crawlers: CrawlerVerifier,
    bans: Arc<BanManager>,
}

impl Enforcer {
    pub(super) fn new(services: Services, bans: Arc<BanManager>) -> Self {
        Enforcer { crawlers: CrawlerVerifier::new(services.clone()), services, bans }
    }

    /// Fills in what is known of a crawler's claim, and returns the claim if DNS has yet to speak on it.
    pub fn recall_claim(&self, snapshot: &Arc<ConfigSnapshot>, who: &mut Identity, now: Micros) -> Option<OpenClaim> {
        let matters = |listed| listed == Listed::Allow && snapshot.policy.reads_verdict();
        if who.bot.is_some() && who.listed.is_none_or(matters) {
            self.crawlers.recall(snapshot, who, now)
        } else {
            None
        }
    }

    /// Waits for DNS, and fills in its answer.
    pub async fn settle_claim(
        &self,
        claim: OpenClaim,
        snapshot: &Arc<ConfigSnapshot>,
        who: &mut Identity,
        now: Micros,
    ) {
        if let Some(found) = Box::pin(self.crawlers.wait(claim, snapshot, who, now)).await {
            who.bot = who.bot.map(|(crawler, _)| (crawler, found));
        }
    }

    /// Applies the access lists, the bans, the ruling and the limits. Most verdicts need no wait for Redis or DNS.
    pub async fn decide(
        &self,
        snapshot: &Arc<ConfigSnapshot>,
        request: &Request<'_>,
        who: &mut Identity,
        claim: Option<OpenClaim>,
        now: Micros,
    ) -> Verdict {
        if who.source == Source::SilentProxy {
            self.services.metrics.client_ip_fallbacks.inc();
        }
        match self.services.engine.decide(&snapshot.policy, request, who, self.services.redis_state(), now) {
            Progress::Done(mut verdict) if claim.is_none() => {
                self.conclude(snapshot, request, who, &mut verdict, now);
                verdict
            }
            // Boxed, so that the usual request carries no room for this wait.
            progress => Box::pin(self.decide_after_asking(progress, claim, snapshot, request, who, now)).await,
        }
    }

    async fn decide_after_asking(
        &self,
        progress: Progress,
        claim: Option<OpenClaim>,
        snapshot: &Arc<ConfigSnapshot>,
        request: &Request<'_>,
        who: &mut Identity,
        mut now: Micros,
    ) -> Verdict {
        let mut verdict = self.carry_out(progress, snapshot, &mut now).await;

        // Only a request that is about to be refused waits for DNS.
        if let Some(claim) = claim
            && matches!(verdict.decision, Decision::Limited | Decision::Banned)
            && !who.is_verified_bot()
        {
            self.settle_claim(claim, snapshot, who, now).await;
            now = self.services.clock.now();
            if who.is_verified_bot() {
                let progress =
                    self.services.engine.decide(&snapshot.policy, request, who, self.services.redis_state(), now);
                verdict = self.carry_out(progress, snapshot, &mut now).await;
            }
        }
        self.conclude(snapshot, request, who, &mut verdict, now);
        verdict
    }

    fn conclude(
        &self,
        snapshot: &ConfigSnapshot,
        request: &Request<'_>,
        who: &Identity,
        verdict: &mut Verdict,
        now: Micros,
    ) {
        if verdict.cause != Some(Cause::AssetsInFlight) {
            self.give_final(snapshot, request, who, verdict, now);
        }
    }

    /// Counts a verdict. `decide` leaves that to its caller only for a request that may wait for assets in flight.
    pub fn give_final(
        &self,
        snapshot: &ConfigSnapshot,
        request: &Request<'_>,
        who: &Identity,
        verdict: &mut Verdict,
        now: Micros,
    ) {
        for (limit, layer, _) in &verdict.refusals {
            snapshot.limit_metrics[*limit].count(*layer);
        }
        if let Some(ban) = self.services.engine.conclude(&snapshot.policy, request, who, verdict, now) {
            self.bans.announce(ban);
        }
    }

    /// Gives back what the answer has made free.
    pub fn release_reservations(&self, snapshot: &ConfigSnapshot, verdict: &mut Verdict, answer: Answered<'_>) {
        if !verdict.reservations.is_empty() {
            let told =
                self.services.engine.limits.release(&snapshot.policy, verdict, answer, self.services.clock.now());
            if let Some(fleet) = self.services.fleet.as_ref().filter(|_| !told.is_empty()) {
                fleet.tell(told);
            }
        }
    }

    async fn carry_out(&self, progress: Progress, snapshot: &ConfigSnapshot, now: &mut Micros) -> Verdict {
        match (progress, &self.services.fleet) {
            (Progress::Done(verdict), _) | (Progress::DoneAndReport(verdict), None) => verdict,
            (Progress::DoneAndReport(verdict), Some(fleet)) => {
                fleet.report_soon();
                verdict
            }
            (Progress::AskRedis(pending, _), None) => {
                self.services.engine.limits.settle(&snapshot.policy, *pending, None, *now)
            }
            (Progress::AskRedis(pending, asks), Some(fleet)) => {
                let answers = fleet.ask(asks).await;
                if answers.is_none() {
                    self.services.metrics.redis_fallbacks.inc();
                }
                *now = self.services.clock.now();
                self.services.engine.limits.settle(&snapshot.policy, *pending, answers.as_deref(), *now)
            }
        }
    }
}
