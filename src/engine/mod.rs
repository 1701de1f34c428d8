//! Request facts and a time in, a verdict out.
//!
//! Nothing here does I/O or reads a clock. What needs the outside world comes back as a value, so
//! live traffic, replayed logs and tests in virtual time all get the same answers.

mod addresses;
mod ban;
mod bot;
mod crowds;
mod digest;
mod drop_list;
mod identity;
mod limit;
mod matching;
mod meter;
mod offences;
mod policy;
mod purpose;
mod request;
mod rules;
pub mod shield;
mod table;
#[cfg(test)]
pub mod tests;
mod time;
mod verdict;
mod who;

pub use addresses::Sighting;
pub use ban::{Ban, Bans, Tally};
pub use bot::{BotStatus, Crawlers, lies_under};
pub use digest::{Digest, sha256};
pub use drop_list::DropList;
pub use identity::{KeyHolder, Listed, Source, forwarded_parameter, network_label, network_of, parse_node, subnet};
pub use limit::{
    Answered, Answerer, Balance, Key, Limit, Mode, Progress, RedisCharge, RedisReply, RedisState, TierQuota,
};
pub use meter::{Meter, Quota, Reading};
pub use offences::bannable;
pub use policy::Policy;
pub use purpose::{Purpose, is_asset, is_preflight};
pub use request::Request;
pub use rules::{Circumstances, Ending, Fingerprint, Rule, RuleSet, Ruling};
pub use table::{Entry, Table};
pub use time::{Micros, SECOND, micros, seconds_up, timestamp};
pub use verdict::{Cause, Decision, Layer, LimitRef, Share, Verdict};
pub use who::{Browser, Identity, Proof};

use crate::config::Config;

/// Everything that a node remembers about clients. It outlives any one policy.
pub struct Engine {
    pub addresses: addresses::Addresses,
    pub bans: Bans,
    pub crowds: crowds::Crowds,
    pub verdicts: bot::Verdicts,
    pub limits: limit::Limiter,
    streaks: ban::ViolationStreaks,
    /// Seeded at random, so that clients cannot make their keys collide.
    hasher: ahash::RandomState,
}

impl Engine {
    pub fn new(config: &Config, in_fleet: bool) -> Self {
        Engine {
            addresses: Default::default(),
            bans: Bans::new(config.bans.max_tracked.get()),
            crowds: Default::default(),
            verdicts: bot::Verdicts::new(),
            limits: limit::Limiter::new(config.max_tracked_keys.get()),
            streaks: ban::ViolationStreaks::new(in_fleet),
            hasher: ahash::RandomState::new(),
        }
    }

    /// Fills in what DNS has said about the request's crawler claim. If DNS should be asked, returns
    /// the slot under which to record its answer.
    pub fn recall_bot(&self, policy: &Policy, who: &mut Identity, now: Micros) -> Option<u64> {
        let (index, status) = who.bot.as_mut().filter(|(_, status)| *status == BotStatus::Unknown)?;
        let crawler = Some(&policy.crawlers.all[*index]).filter(|crawler| !crawler.domains.is_empty())?;
        let slot = self.hasher.hash_one((&crawler.name, &crawler.domains, who.address));
        let (known, ask) = self.verdicts.get(slot, now);
        *status = known;
        ask.then_some(slot)
    }

    /// Access lists, then bans, then what the rules said, then limits. Pass the final verdict to `conclude`.
    pub fn decide(
        &self,
        policy: &Policy,
        request: &Request<'_>,
        who: &Identity,
        reach: RedisState,
        now: Micros,
    ) -> Progress {
        if who.listed == Some(Listed::Deny) {
            return Progress::Done(Verdict::new(Decision::Denied));
        }
        if who.listed.is_none()
            && let Some(verdict) = self.banned(policy, request, who, now)
        {
            return Progress::Done(verdict);
        }
        Progress::Done(match who.ending() {
            Some(Ending::Ban(length)) if who.can_be_trapped(request) => {
                Verdict::caused(Decision::Banned, Cause::Rule, now + length)
            }
            Some(Ending::Deny | Ending::Ban(_)) => Verdict::caused(Decision::Denied, Cause::Rule, 0),
            Some(Ending::Challenge) => Verdict::caused(Decision::Challenged, Cause::Rule, 0),
            _ if who.listed.is_some() => Verdict::new(Decision::Allowed),
            // Its page would come without its images.
            _ if self.crowds.is_short(who.client, now) && policy.can_prove_itself(request, who) => {
                Verdict::caused(Decision::Challenged, Cause::SharedAddress, 0)
            }
            _ => return self.limits.spend(policy, request, who, reach, now),
        })
    }

    /// Has the last word on a verdict, and returns the ban that it earns. Only now does a missing key or a shared
    /// budget change its decision.
    pub fn conclude(
        &self,
        policy: &Policy,
        request: &Request<'_>,
        who: &Identity,
        verdict: &mut Verdict,
        now: Micros,
    ) -> Option<Ban> {
        if verdict.decision == Decision::Limited && is_shared(policy, who, verdict) {
            if policy.can_prove_itself(request, who) {
                (verdict.decision, verdict.cause) = (Decision::Challenged, Some(Cause::SharedAddress));
            } else if purpose::is_embedded(request) {
                self.crowds.note_shortage(who.client, now);
            }
        }
        let ban = self.count_toward_ban(policy, request, who, verdict, now);
        match verdict.decision {
            Decision::Allowed if policy.lacks_key(who) => {
                (verdict.decision, verdict.cause, verdict.hold) = (Decision::Denied, Some(Cause::NoKey), 0);
            }
            Decision::Limited if who.is_newcomer && verdict.enforced(policy).all(|(it, _)| it.is_for_newcomers) => {
                (verdict.decision, verdict.cause) = (Decision::Challenged, Some(Cause::Newcomers));
            }
            _ => {}
        }
        ban
    }

    /// Of its API key, or else of a browser that has proved itself, or else of its address.
    pub fn client_hash(&self, who: &Identity) -> u64 {
        self.hasher.hash_one(who.key.ok_or(who.proved_browser().ok_or(who.client)))
    }
}

/// Whether every budget that refused is one that it shares with other browsers.
fn is_shared(policy: &Policy, who: &Identity, verdict: &Verdict) -> bool {
    let is_at_address = |limit: &Limit, share| limit.is_by_reader() && (share != Share::Own || who.browser.is_none());
    who.is_anonymous()
        && who.proved_browser().is_none()
        && verdict.enforced(policy).any(|(limit, share)| is_at_address(limit, share))
        && verdict.enforced(policy).all(|(limit, share)| is_at_address(limit, share) || limit.is_for_newcomers)
}
