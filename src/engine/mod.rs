//! Request facts and a time in, a verdict out.
//!
//! Nothing here does I/O or reads a clock. What needs the outside world comes back as a value, so
//! live traffic, replayed logs and tests in virtual time all get the same answers.

mod addresses;
mod ban;
mod bot;
mod digest;
mod drop_list;
mod identity;
mod limit;
mod matching;
mod meter;
mod policy;
mod request;
mod rules;
pub mod shield;
mod table;
#[cfg(test)]
pub mod tests;
mod time;
mod verdict;
mod who;

use std::net::IpAddr;

pub use addresses::Sighting;
pub use ban::{Ban, Bans, Tally};
pub use bot::{BotStatus, Crawlers, lies_under};
pub use digest::{Digest, sha256};
pub use drop_list::DropList;
pub use identity::{KeyHolder, Listed, Source, forwarded_parameter, network_label, network_of, parse_node, subnet};
pub use limit::{Balance, Key, Mode, Progress, RedisCharge, RedisReply, RedisState};
pub use meter::{Meter, Quota, Reading};
pub use policy::{Policy, TierQuota};
pub use request::Request;
pub use rules::{Circumstances, Ending, Fingerprint, Rule, RuleSet, Ruling};
pub use table::{Entry, Table};
pub use time::{Micros, SECOND, micros, seconds_up, timestamp};
pub use verdict::{Cause, Decision, Layer, LimitRef, Verdict};
pub use who::Identity;

use crate::config::Config;

/// Everything that a node remembers about clients. It outlives any one policy.
pub struct Engine {
    pub addresses: addresses::Addresses,
    pub bans: Bans,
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
        let robots = *request.path == *b"/robots.txt" && request.is_read();
        let counts = |ban: &Ban| ban.counts(&policy.bans) && (!ban.is_automatic() || (who.is_its_address() && !robots));
        if who.listed.is_none()
            && let Some(until) = self.bans.covering(who.address, now, counts)
        {
            return Progress::Done(Verdict { retry_at: until, ..Verdict::new(Decision::Banned) });
        }
        Progress::Done(match who.ending() {
            Some(Ending::Ban(length)) if who.can_be_trapped(request) => {
                Verdict::caused(Decision::Banned, Cause::Rule, now + length)
            }
            Some(Ending::Deny | Ending::Ban(_)) => Verdict::caused(Decision::Denied, Cause::Rule, 0),
            Some(Ending::Challenge) => Verdict::caused(Decision::Challenged, Cause::Rule, 0),
            _ if who.listed.is_some() => Verdict::new(Decision::Allowed),
            _ => return self.limits.spend(policy, request, who, reach, now),
        })
    }

    /// Counts a verdict toward the client's streak, and returns the ban that it earns. The verdict's
    /// `retry_at` then covers that ban. Only now does a missing key or a newcomers' budget change its decision.
    pub fn conclude(&self, policy: &Policy, who: &Identity, verdict: &mut Verdict, now: Micros) -> Option<Ban> {
        let ban = match (who.ended_by(), verdict.decision, verdict.cause) {
            (Some(rule), Decision::Banned, Some(Cause::Rule)) => {
                let length = verdict.retry_at.saturating_sub(now);
                self.bans.impose(who.client, rule.name.as_str(), length, &policy.bans, now)
            }
            _ => self.count_toward_ban(policy, who, verdict, now),
        };
        let enforced =
            || verdict.refusals.iter().map(|(limit, _)| &policy.limits[*limit]).filter(|limit| !limit.dry_run);
        match verdict.decision {
            Decision::Allowed if policy.lacks_key(who) => {
                (verdict.decision, verdict.cause, verdict.hold) = (Decision::Denied, Some(Cause::NoKey), 0);
            }
            Decision::Limited if who.is_newcomer && enforced().all(|limit| limit.is_for_newcomers) => {
                (verdict.decision, verdict.cause) = (Decision::Challenged, Some(Cause::Newcomers));
            }
            _ => {}
        }
        ban
    }

    fn count_toward_ban(&self, policy: &Policy, who: &Identity, verdict: &mut Verdict, now: Micros) -> Option<Ban> {
        if who.listed.is_some() || !bannable(policy, who) {
            return None;
        }
        if verdict.decision == Decision::Allowed {
            // Only requests that a limit judged: free ones must not buy the right to hammer.
            if verdict.tightest.is_some() {
                self.streaks.allowed(who.client, now);
            }
            return None;
        }
        let limit = verdict
            .refusals
            .iter()
            .map(|(limit, _)| &policy.limits[*limit])
            .find(|limit| limit.bans && !limit.dry_run)?;
        let first_step_only = who.has_open_claim();
        let violation = ban::Violation { at: now, limit: limit.name.0.clone(), first_step_only };
        let ends = now + seconds_up(verdict.retry_at.saturating_sub(now)).max(1) * SECOND;
        let earned =
            self.streaks.violated(who.client, violation, ends, self.clean_since(who.client, now), &policy.bans)?;
        let ban = self.bans.escalate(who.client, &earned.limit, earned.first_step_only, &policy.bans, now)?;
        verdict.retry_at = verdict.retry_at.max(ban.until);
        Some(ban)
    }

    /// The violations to report to the fleet.
    pub fn tallies(&self) -> Vec<Tally> {
        self.streaks.tallies()
    }

    /// Takes in another node's violations, and returns the ban that they complete.
    pub fn absorb(&self, policy: &Policy, tally: Tally, now: Micros) -> Option<Ban> {
        let earned = self
            .streaks
            .absorb(tally, self.clean_since(tally.0, now), &policy.bans, now)
            .filter(|_| policy.bans.enabled)?;
        self.bans.escalate(tally.0, &earned.limit, earned.first_step_only, &policy.bans, now)
    }

    /// Whether a peer that speaks for itself is banned, before anything is known of its request.
    pub fn is_peer_banned(&self, policy: &Policy, peer: IpAddr, now: Micros) -> bool {
        self.bans.covering(peer, now, |ban| ban.counts(&policy.bans)).is_some()
    }

    /// Of its API key, or else of its address.
    pub fn client_hash(&self, who: &Identity) -> u64 {
        self.hasher.hash_one(who.key.ok_or(who.client))
    }

    fn clean_since(&self, client: ipnet::IpNet, now: Micros) -> Micros {
        self.bans.get(client, now).map_or(0, |ban| ban.until)
    }
}

/// Whether violations can earn this request's sender a ban.
pub fn bannable(policy: &Policy, who: &Identity) -> bool {
    policy.bans.enabled && who.is_its_address()
}
