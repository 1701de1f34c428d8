//! Which bans stop a request, and which of its refusals count toward one.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Engine;
use super::ban::{Ban, Offender, Tally, Violation};
use super::limit::Limit;
use super::policy::Policy;
use super::purpose::Purpose;
use super::request::Request;
use super::shield::SOLUTION_PATH;
use super::time::{Micros, SECOND, seconds_up};
use super::verdict::{Cause, Decision, Share, Verdict};
use super::who::Identity;
use crate::config::BanScope;

impl Engine {
    /// The verdict on a request that a ban stops.
    pub(super) fn banned(
        &self,
        policy: &Policy,
        request: &Request<'_>,
        who: &Identity,
        now: Micros,
    ) -> Option<Verdict> {
        let (rules, is_liable) = (&policy.bans, || who.is_its_address() && !is_always_open(policy, request));
        let stops = |ban: &Ban| ban.counts(rules) && (!ban.is_automatic() || (who.browser.is_none() && is_liable()));
        let on_site = self.bans.covering(who.address, now, stops);
        let on_site = on_site
            .max(who.browser.and_then(|_| self.bans.on(&offender(who, None), rules, now)).filter(|_| is_liable()));
        let (until, cause) = match on_site {
            Some(until) => {
                (until, self.bans.covering(who.address, now, |ban| !ban.is_automatic()).map(|_| Cause::Operator))
            }
            None => {
                let closed = closing_routes(policy, who)
                    .filter_map(|limit| self.bans.on(&offender(who, Some(limit)), rules, now));
                (closed.max().filter(|_| is_liable())?, Some(Cause::RouteBan))
            }
        };
        // Whoever else is at the address can still get in.
        if cause != Some(Cause::Operator) && who.browser.is_none() && policy.can_prove_itself(request, who) {
            return Some(Verdict::caused(Decision::Challenged, Cause::SharedAddress, until));
        }
        Some(Verdict { retry_at: until, cause, ..Verdict::new(Decision::Banned) })
    }

    /// Counts a verdict toward the client's streak, and returns the ban that it earns. The verdict's `retry_at` then
    /// covers that ban.
    pub(super) fn count_toward_ban(
        &self,
        policy: &Policy,
        request: &Request<'_>,
        who: &Identity,
        verdict: &mut Verdict,
        now: Micros,
    ) -> Option<Ban> {
        if let (Some(rule), Decision::Banned, Some(Cause::Rule)) = (who.ended_by(), verdict.decision, verdict.cause) {
            let length = verdict.retry_at.saturating_sub(now);
            return self.bans.impose(&offender(who, None), rule.name.as_str(), length, &policy.bans, now);
        }
        if who.listed.is_some() || !bannable(policy, who) {
            return None;
        }
        // Only requests that a limit judged: free ones must not buy the right to hammer.
        if verdict.decision == Decision::Allowed && verdict.tightest.is_some() {
            for limit in closing_routes(policy, who).map(Some).chain([None]) {
                self.streaks.allowed(offender(who, limit).filed_under(), now);
            }
        }
        if verdict.decision != Decision::Limited {
            return None;
        }
        // A browser sends embedded requests, prefetches and preflights by itself, and others fill a ceiling too.
        let is_its_doing = |share| match share {
            Share::Own => true,
            Share::Side => matches!(Purpose::of(request), Purpose::Asset { is_embedded: false, .. }),
            Share::Ceiling => false,
        };
        let violated =
            verdict.enforced(policy).filter(|(limit, share)| limit.bans != BanScope::Nothing && is_its_doing(*share));
        let (limit, _) = violated.min_by_key(|(limit, _)| limit.bans != BanScope::Route)?;
        let offender = offender(who, Some(limit).filter(|limit| limit.bans == BanScope::Route));
        let (client, ends) =
            (offender.filed_under(), now + seconds_up(verdict.retry_at.saturating_sub(now)).max(1) * SECOND);
        let violation =
            Violation { at: now, offender, limit: limit.name.0.clone(), first_step_only: who.has_open_claim() };
        verdict.is_violation = true;
        let earned = self.streaks.violated(client, violation, ends, self.clean_since(client, now), &policy.bans)?;
        let ban = self.bans.escalate(&earned.offender, &earned.limit, earned.first_step_only, &policy.bans, now)?;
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
        self.bans.escalate(&earned.offender, &earned.limit, earned.first_step_only, &policy.bans, now)
    }

    /// Whether a peer that speaks for itself is banned, before anything is known of its request. Where there are
    /// browsers, an automatic ban is not theirs.
    pub fn is_peer_banned(&self, policy: &Policy, peer: IpAddr, now: Micros) -> bool {
        let is_alone = || self.crowds.at(policy.clients.group(peer), now).present == 0;
        self.bans.covering(peer, now, |ban| !ban.is_automatic()).is_some()
            || (self.bans.covering(peer, now, |ban| ban.counts(&policy.bans)).is_some() && is_alone())
    }

    fn clean_since(&self, client: IpNet, now: Micros) -> Micros {
        self.bans.get(client, now).map_or(0, |ban| ban.until)
    }
}

/// Whether violations can earn this request's sender a ban.
pub fn bannable(policy: &Policy, who: &Identity) -> bool {
    policy.bans.enabled && who.is_its_address()
}

fn offender(who: &Identity, limit: Option<&Limit>) -> Offender {
    Offender {
        address: who.client,
        browser: who.browser.map(|browser| browser.id),
        limit: limit.map(|limit| limit.name.0.clone()),
    }
}

/// The limits with `ban: route` that a request meets.
fn closing_routes<'p>(policy: &'p Policy, who: &'p Identity) -> impl Iterator<Item = &'p Limit> {
    let of_routes = who.routes.iter().flat_map(|route| policy.routes[*route].limits.iter().copied());
    let of_rules = who.ruling.iter().flat_map(|ruling| ruling.limits()).map(|(limit, _)| limit);
    of_routes.chain(of_rules).map(|limit| &policy.limits[limit]).filter(|limit| limit.bans == BanScope::Route)
}

/// What no automatic ban stops.
fn is_always_open(policy: &Policy, request: &Request<'_>) -> bool {
    (*request.path == *b"/robots.txt" && request.is_read())
        || (policy.tells_readers_apart && *request.path == *SOLUTION_PATH && request.method == "POST")
        || policy.asks_for_usage(request)
}
