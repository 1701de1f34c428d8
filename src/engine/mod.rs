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
mod meter;
mod policy;
mod request;
mod routing;
pub mod shield;
mod table;
#[cfg(test)]
pub mod tests;
mod time;
mod verdict;

use std::net::IpAddr;

pub use addresses::Sighting;
pub use ban::{Ban, Bans, Tally};
pub use bot::{BotStatus, Crawlers, lies_under};
pub use digest::{Digest, sha256};
pub use drop_list::DropList;
pub use identity::{Listed, Source, forwarded_parameter, network_label, network_of, parse_node, subnet};
pub use limit::{Balance, Key, Mode, Progress, RedisCharge, RedisReply, RedisState};
pub use meter::{Meter, Quota, Reading};
pub use policy::{Identity, Policy, TierQuota};
pub use request::Request;
pub use table::{Entry, Table};
pub use time::{Micros, SECOND, micros, seconds_up, timestamp};
pub use verdict::{Decision, Layer, LimitRef, Verdict};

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
        let crawler = &policy.crawlers.all[*index];
        let slot = self.hasher.hash_one((&crawler.name, &crawler.domains, who.address));
        let (known, ask) = self.verdicts.get(slot, now);
        *status = known;
        ask.then_some(slot)
    }

    /// Access lists, then bans, then limits. Pass the final verdict to `conclude`.
    pub fn decide(
        &self,
        policy: &Policy,
        request: &Request<'_>,
        who: &Identity,
        reach: RedisState,
        now: Micros,
    ) -> Progress {
        match who.listed {
            Some(Listed::Deny) => return Progress::Done(Verdict::new(Decision::Denied)),
            Some(Listed::Allow) => return Progress::Done(Verdict::new(Decision::Allowed)),
            None => {}
        }
        let robots = *request.path == *b"/robots.txt" && request.is_read();
        let counts = |ban: &Ban| !ban.is_automatic() || (bannable(policy, who) && !robots);
        if let Some(until) = self.bans.covering(who.address, now, counts) {
            return Progress::Done(Verdict { retry_at: until, ..Verdict::new(Decision::Banned) });
        }
        self.limits.spend(policy, request, who, reach, now)
    }

    /// Counts a verdict toward the client's streak, and returns the ban that it earns. The verdict's
    /// `retry_at` then covers that ban.
    pub fn conclude(&self, policy: &Policy, who: &Identity, verdict: &mut Verdict, now: Micros) -> Option<Ban> {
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
        let first_step_only = matches!(who.bot, Some((_, BotStatus::Unknown)));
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
        self.bans.covering(peer, now, |ban| !ban.is_automatic() || policy.bans.enabled).is_some()
    }

    /// Of its API key, or else of its address.
    pub fn client_hash(&self, who: &Identity) -> u64 {
        self.hasher.hash_one(who.key.ok_or(who.client))
    }

    fn clean_since(&self, client: ipnet::IpNet, now: Micros) -> Micros {
        self.bans.get(client, now).map_or(0, |ban| ban.until)
    }
}

/// Whether automatic bans can fall on this request's sender and stop it.
pub fn bannable(policy: &Policy, who: &Identity) -> bool {
    policy.bans.enabled && who.key.is_none() && !who.is_verified_bot() && who.source != Source::SilentProxy
}
