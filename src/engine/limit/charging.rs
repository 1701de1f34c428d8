//! Spends a request's cost from all of its limits, or from none.

use std::cmp::Reverse;

use super::buckets::Buckets;
use super::key::Key;
use super::plan::{Charge, Charges, add_charges};
use super::redis::{Mode, RedisCharge, RedisReply};
use super::spec::TierQuota;
use super::unsynced::{Credit, Report, UnsyncedUsage};
use crate::engine::meter::Reading;
use crate::engine::policy::Policy;
use crate::engine::purpose::Purpose;
use crate::engine::request::Request;
use crate::engine::time::{Micros, SECOND};
use crate::engine::verdict::{Cause, Decision, Layer, Reservation, Share, Verdict};
use crate::engine::who::Identity;

/// How long a refusal is remembered for a budget whose charges are mostly given back: the reservations that caused it
/// may be given back at any moment, on any node.
const RESERVATION_MEMORY: Micros = SECOND;

/// Whether there is a Redis to ask.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RedisState {
    Alone,
    Up,
    Down,
}

pub enum Progress {
    Done(Verdict),
    /// Done, and the unsynced usage should be reported now.
    DoneAndReport(Verdict),
    /// The node's own budgets agree. Ask Redis, then call `Limiter::settle`.
    AskRedis(Box<Pending>, Vec<RedisCharge>),
}

/// A request that waits for Redis.
pub struct Pending {
    verdict: Verdict,
    charges: Charges,
    at: Micros,
}

/// What clients have spent. It outlives any one policy.
pub struct Limiter {
    pub(in crate::engine) buckets: Buckets,
    unsynced: UnsyncedUsage,
    /// Seeded at random, so that clients cannot make their keys collide.
    hasher: ahash::RandomState,
}

impl Limiter {
    pub fn new(max_keys: usize) -> Self {
        Limiter { buckets: Buckets::new(max_keys), unsynced: UnsyncedUsage::new(), hasher: ahash::RandomState::new() }
    }

    pub fn tracked_keys(&self) -> usize {
        self.buckets.tracked()
    }

    /// Spends the request's cost from each limit that it meets.
    pub fn spend(
        &self,
        policy: &Policy,
        request: &Request<'_>,
        who: &Identity,
        reach: RedisState,
        now: Micros,
    ) -> Progress {
        let mut charges = Charges::new();
        self.plan(&mut charges, policy, request, who);
        self.charge(policy, &mut charges, reach, now)
    }

    /// The limits that a request meets, each once and at its highest cost.
    pub fn charges(&self, policy: &Policy, request: &Request<'_>, who: &Identity) -> Charges {
        let mut charges = Charges::new();
        self.plan(&mut charges, policy, request, who);
        charges
    }

    fn charge(&self, policy: &Policy, charges: &mut Charges, reach: RedisState, now: Micros) -> Progress {
        let mut verdict = Verdict::new(Decision::Allowed);
        let shared = |charge: &Charge| reach != RedisState::Alone && charge.budget.limit(policy).global;

        // Look before spending, so that a client that hammers one limit never borrows from the others.
        if charges.len() > 1 || charges.iter().any(|charge| charge.purpose == Purpose::Prefetch) {
            for charge in charges.iter() {
                let (size, needed) = (charge.budget.size(policy), charge.needs(policy));
                if let Some((reading, layer)) = self.buckets.refusal(charge.slot, size, needed, now, shared(charge)) {
                    self.refuse(&mut verdict, policy, charge, self.in_full(policy, charge, reading, now), layer, now);
                }
            }
            if verdict.decision != Decision::Allowed {
                return Progress::Done(verdict);
            }
            verdict.refusals.clear();
        }
        charges.retain(|charge| {
            let (reading, layer) =
                self.buckets.charge(charge.slot, charge.budget.size(policy), charge.cost, now, shared(charge));
            charge.reading = reading;
            if !reading.allowed {
                self.refuse(&mut verdict, policy, charge, self.in_full(policy, charge, reading, now), layer, now);
            }
            reading.allowed
        });

        if verdict.decision != Decision::Allowed || !charges.iter().any(shared) {
            return Progress::Done(self.finish(policy, verdict, charges, now, now));
        }
        if reach == RedisState::Down {
            return Progress::Done(self.settle(
                policy,
                Pending { verdict, charges: std::mem::take(charges), at: now },
                None,
                now,
            ));
        }
        match self.draw_credit(policy, charges) {
            Credit::Granted => Progress::Done(self.finish(policy, verdict, charges, now, now)),
            Credit::RunningLow => Progress::DoneAndReport(self.finish(policy, verdict, charges, now, now)),
            Credit::Exhausted => {
                let ask = |charge: &mut Charge| {
                    let digest = charge.key.digest();
                    charge.global = Some((digest, 0));
                    let mode = if charge.budget.limit(policy).dry_run { Mode::DryRun } else { Mode::Enforce };
                    RedisCharge { size: charge.budget.size(policy).clone(), digest, tokens: charge.cost, mode }
                };
                let asks = charges.iter_mut().filter(|charge| shared(charge)).map(ask).collect();
                Progress::AskRedis(Box::new(Pending { verdict, charges: std::mem::take(charges), at: now }), asks)
            }
        }
    }

    /// Ends a request that asked Redis. `None` means that Redis failed or was too slow.
    pub fn settle(&self, policy: &Policy, pending: Pending, answers: Option<&[RedisReply]>, now: Micros) -> Verdict {
        let Pending { mut verdict, mut charges, at } = pending;
        let Some(answers) = answers else {
            if charges.iter().map(|charge| charge.budget.limit(policy)).any(|limit| limit.global && limit.needs_redis) {
                (verdict.decision, verdict.retry_at) = (Decision::Shed, now + SECOND);
            }
            for charge in charges.iter_mut() {
                charge.global = None;
            }
            return self.finish(policy, verdict, &charges, at, now);
        };
        let mut answers = answers.iter();
        charges.retain(|charge| {
            let Some((digest, answer)) = charge.global.and_then(|(digest, _)| Some((digest, answers.next()?))) else {
                return true;
            };
            let size = charge.budget.size(policy);
            (charge.reading, charge.global) = (answer.reading, Some((digest, answer.at)));
            if !answer.reading.allowed {
                let memory = if charge.is_likely_returned(policy) { RESERVATION_MEMORY } else { Micros::MAX };
                self.buckets.refund(charge.slot, &size.quota, charge.cost, at, now, false);
                self.buckets.hold(charge.slot, size, charge.cost, now + answer.reading.wait.min(memory), now);
                if answer.reading.wait > memory {
                    self.buckets.hold(!charge.slot, size, charge.cost, now + answer.reading.wait, now);
                }
                self.refuse(&mut verdict, policy, charge, answer.reading, Layer::Global, now);
            }
            answer.reading.allowed
        });
        self.finish(policy, verdict, &charges, at, now)
    }

    /// What batched limits have admitted and Redis has yet to hear.
    pub fn reports_due(&self) -> Vec<Report> {
        self.unsynced.due()
    }

    /// Takes in Redis's answer to a report. `None` means that it may not have arrived.
    pub fn reported(&self, report: &Report, answer: Option<RedisReply>, now: Micros) {
        let Some(RedisReply { reading, .. }) = answer.filter(|_| report.tokens > 0) else {
            self.unsynced.close(report.slot, answer.is_some());
            return;
        };
        // The hold comes before the allowance is renewed: the bound rests on that order.
        if reading.remaining == 0 {
            self.buckets.hold(report.slot, &report.size, 1, now + reading.wait, now);
        }
        let unsent = self.unsynced.close(report.slot, true);
        // Rounded in the client's favour: the part of a token that Redis has regained is not known here.
        let spent = f64::from(report.size.quota.capacity) - f64::from(reading.remaining) - 1.0 + unsent as f64;
        self.buckets.raise(report.slot, &report.size.quota, spent, now);
    }

    /// Where a key's budget lies in the node's table.
    pub(super) fn slot(&self, size: &TierQuota, key: &Key) -> u64 {
        self.hasher.hash_one((size.id, key.bytes()))
    }

    fn plan(&self, charges: &mut Charges, policy: &Policy, request: &Request<'_>, who: &Identity) {
        add_charges(charges, policy, request, who);
        for charge in charges {
            charge.slot = self.slot(charge.budget.size(policy), &charge.key);
        }
    }

    /// A refusal with the whole of its wait. One that is remembered only for `RESERVATION_MEMORY` has the
    /// wait that Redis named under the complement of its slot, so that `Retry-After` is still enough.
    fn in_full(&self, policy: &Policy, charge: &Charge, refusal: Reading, now: Micros) -> Reading {
        if !charge.is_likely_returned(policy) || refusal.wait > RESERVATION_MEMORY {
            return refusal;
        }
        let named = self.buckets.refusal(!charge.slot, charge.budget.size(policy), charge.cost, now, true);
        Reading { wait: refusal.wait.max(named.map_or(0, |(named, _)| named.wait)), ..refusal }
    }

    /// Draws on the allowance of every global limit, or of none: a request that must wait for one
    /// limit takes the others along on the same round trip.
    fn draw_credit(&self, policy: &Policy, charges: &[Charge]) -> Credit {
        let global = || charges.iter().filter(|charge| charge.budget.limit(policy).global);
        if !global().all(|charge| charge.budget.limit(policy).batched) {
            return Credit::Exhausted;
        }
        let mut credit = Credit::Granted;
        for (drawn, charge) in global().enumerate() {
            match self.unsynced.draw(charge.slot, charge.budget.size(policy), charge.cost, || charge.key.digest()) {
                Credit::Granted => {}
                Credit::RunningLow => credit = Credit::RunningLow,
                Credit::Exhausted => {
                    for charge in global().take(drawn) {
                        self.unsynced.undo(charge.slot, charge.cost);
                    }
                    return Credit::Exhausted;
                }
            }
        }
        credit
    }

    /// `spent` was taken from the node's budgets at `at`: keeps it for an allowed request, and
    /// gives it back for any other.
    fn finish(&self, policy: &Policy, mut verdict: Verdict, spent: &[Charge], at: Micros, now: Micros) -> Verdict {
        if verdict.decision != Decision::Allowed {
            for charge in spent.iter() {
                self.buckets.refund(charge.slot, &charge.budget.size(policy).quota, charge.cost, at, now, false);
            }
            return verdict;
        }
        let mut nearest = None;
        for charge in spent {
            let Charge { budget, reading, cost, slot, global, purpose, .. } = *charge;
            let nearness = (Reverse(reading.remaining / cost), reading.wait);
            if !budget.limit(policy).dry_run && !budget.limit(policy).is_for_newcomers {
                verdict.hold = verdict.hold.max(reading.hold);
                if budget.share == Share::Own && Some(nearness) > nearest {
                    (nearest, verdict.tightest) = (Some(nearness), Some((budget, reading)));
                }
            }
            if charge.is_reserved {
                let owner = charge.owner.clone();
                verdict.reservations.push(Reservation { budget, cost, slot, at, purpose, owner, global });
            }
        }
        verdict
    }

    fn refuse(
        &self,
        verdict: &mut Verdict,
        policy: &Policy,
        charge: &Charge,
        reading: Reading,
        layer: Layer,
        now: Micros,
    ) {
        let budget = charge.budget;
        // A client's own budget and its address's ceiling are one limit to the metrics.
        if verdict.refusals.iter().all(|(limit, ..)| *limit != budget.limit) {
            verdict.refusals.push((budget.limit, layer, budget.share));
        }
        if budget.limit(policy).dry_run {
            return;
        }
        // A false claim also spends the client's own budget. While that has room, true ones hold the side budget.
        let size = budget.size(policy);
        let has_room =
            |owner: &Key| self.buckets.refusal(self.slot(size, owner), size, charge.cost, now, false).is_none();
        let may_clear = verdict.decision == Decision::Allowed || verdict.cause.is_some();
        verdict.cause = (may_clear && charge.owner.as_ref().is_some_and(has_room)).then_some(Cause::AssetsInFlight);
        let retry_at = now.saturating_add(reading.wait.max(1));
        if retry_at > verdict.retry_at {
            (verdict.decision, verdict.tightest, verdict.retry_at) =
                (Decision::Limited, Some((budget, reading)), retry_at);
        }
    }
}
