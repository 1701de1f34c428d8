//! Ranks a request that has to compete for the origin.

use std::time::Duration;

use super::allowances::Allowance;
use super::credits::Credit;
use super::rank::{Class, Rank, Tier};
use super::readers::{Familiarity, Reader, Reputation};
use super::shares::{Cohort, Comparison, Groups};
use super::tick::since;
use super::tokens::{Kind, Token};
use super::traits::{Sample, Traits, looks};
use super::{Shield, Visitor};
use crate::config::Rate;
use crate::engine::identity::Listed;
use crate::engine::time::Micros;

/// The standing of a listed key or an allowed network, and of a reader that the origin vouches for.
const LISTED_STANDING: f32 = 20.0;
const VOUCHED_STANDING: f32 = 24.0;
/// A reader who has spent its standing down to this is a stranger.
const LEAST_STANDING: f32 = 1.0 / 16.0;
/// A scout's first request of a flood can pass for a return. So below this standing, a client is a reader only if
/// its network and its looks are usual.
const SURE_STANDING: f32 = 1.5;
/// From this standing on, a reader does not share an allowance with others like it.
const OWN_STANDING: f32 = 3.0;
/// What is added to the merit of a newcomer. Each step of 2 makes up for twice its network's usual share.
const ONE_VISIT: f32 = 3.0;
const PASS: f32 = 5.0;
const SUSPECT: f32 = -6.0;
/// A ticket gains up to this much. It counts after so many seconds, and has gained half by then.
const TICKET: f32 = 3.0;
const TICKET_MATURES: f64 = 2.0;
/// A share may be off by this many doublings by chance, which count for nothing.
const CHANCE: f32 = 1.5;

/// What the shield makes of a request.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub rank: Rank,
    pub(super) has_pass: bool,
    pub(super) ticket: Option<Token>,
    pub(super) excess: f32,
    credit: Option<Credit>,
}

impl Standing {
    fn plain(rank: Rank) -> Self {
        Standing { rank, has_pass: false, ticket: None, excess: 0.0, credit: None }
    }
}

impl Shield {
    pub fn rank(&self, visitor: &Visitor<'_>, now: Micros) -> Standing {
        if self.is_raised() && self.wants_sample(Cohort::Everyone) {
            let sample = Sample::of(visitor);
            self.state.lock().search.note(sample);
        }
        if let Some(rank) = self.rank_listed(visitor, now) {
            return Standing::plain(rank);
        }
        let signatures = self.signatures.load();
        let is_suspect = !signatures.is_empty() && {
            let traits = Traits::of(visitor);
            signatures.iter().any(|signature| signature.matches(traits))
        };
        let as_reader = |Reputation { standing, spent, .. }| {
            // One that looks like the flood may be either, so it goes behind the other readers.
            let merit = (standing.max(LEAST_STANDING) / spent.max(1.0)).log2() + if is_suspect { SUSPECT } else { 0.0 };
            Standing::plain(Rank::new(Tier::Reader, Class::Known, merit))
        };
        let reputation = self.reputation(visitor, now).filter(|reputation| self.is_within_its_group(reputation, now));
        if let Some(sure) = reputation.filter(|it| it.standing >= SURE_STANDING || it.is_old) {
            return as_reader(sure);
        }
        let comparison = self.shares.compare(Groups::new(visitor.who.address, looks(visitor), visitor.geo()));
        match reputation.filter(|it| it.familiarity == Familiarity::Returning && merit_of(comparison) >= 0.0) {
            Some(likely) => as_reader(likely),
            None => self.rank_newcomer(visitor, comparison, reputation.is_some(), is_suspect, now),
        }
    }

    /// Takes a request's cost, in seconds of the origin's time, from the pass or ticket that got it in.
    pub fn charge(&self, standing: &Standing, seconds: impl FnOnce() -> Option<f64>) {
        if let Some(credit) = standing.credit {
            self.credits.charge(credit, seconds().unwrap_or(0.0) as f32);
        }
    }

    /// Their own limits, or the operator's word, are their quota. Among themselves, whoever has asked least goes first.
    fn rank_listed(&self, Visitor { who, .. }: &Visitor<'_>, now: Micros) -> Option<Rank> {
        let (tier, class) = match (who.key, who.listed) {
            (Some(_), _) | (_, Some(Listed::Allow)) => (Tier::Reader, Class::Known),
            _ if who.is_verified_bot() => (Tier::Service, Class::Vouched),
            _ => return None,
        };
        let holder = who.key.ok_or(who.client);
        Some(Rank::new(
            tier,
            class,
            (LISTED_STANDING / (self.usage.note(holder, now) / (4.0 * LISTED_STANDING)).max(1.0)).log2(),
        ))
    }

    /// The best of what its cookies and its address have earned and not spent.
    fn reputation(&self, visitor: &Visitor<'_>, now: Micros) -> Option<Reputation> {
        let (keys, rules) = (self.keys.load(), &visitor.policy.shield);
        let vouched = visitor.token(&keys, Kind::Vouched, now).map(|(token, _)| {
            let reader = Reader::Cookie(token.id);
            let spent = self.usage.note(reader, now) / (4.0 * VOUCHED_STANDING);
            (
                reader,
                Some(Reputation {
                    standing: VOUCHED_STANDING,
                    familiarity: Familiarity::Returning,
                    is_old: true,
                    spent,
                }),
            )
        });
        let cookie =
            visitor.token(&keys, Kind::Reader, now).map(|(token, _)| (Reader::Cookie(token.id), Some(token.issued)));
        let earned = cookie.into_iter().chain([(Reader::Address(visitor.who.client), None)]);
        let earned = earned.map(|(reader, issued)| (reader, self.readers.spend(reader, issued, now)));
        let is_left = |reputation: &Reputation| reputation.spent <= (reputation.standing / LEAST_STANDING).max(1.0);
        let usable = vouched.into_iter().chain(earned).filter_map(|(reader, reputation)| {
            let within_rate =
                || self.allowances.take(&Allowance::RequestsOf(reader), rules.reader_rate, rules.reader_burst.0, now);
            reputation.filter(|reputation| is_left(reputation) && within_rate())
        });
        usable.max_by(|a, b| {
            (a.standing / a.spent.max(1.0)).total_cmp(&(b.standing / b.spent.max(1.0))).then(a.is_old.cmp(&b.is_old))
        })
    }

    /// Clients with little standing are easy to make. So all of a kind together go ahead for only a little
    /// more than the origin usually does for such clients.
    fn is_within_its_group(&self, reputation: &Reputation, now: Micros) -> bool {
        let usual = self.usual_rates.load()[reputation.familiarity as usize];
        let Some(usual) = usual.filter(|_| reputation.standing < OWN_STANDING) else { return true };
        let rate = Rate { count: (125.0 * usual).ceil() as u32, period: Duration::from_secs(100) };
        let group = Allowance::Group(reputation.familiarity, reputation.standing as u8);
        self.allowances.take(&group, rate, (usual as u32).max(10), now)
    }

    fn rank_newcomer(
        &self,
        visitor: &Visitor<'_>,
        comparison: Comparison,
        has_visited: bool,
        is_suspect: bool,
        now: Micros,
    ) -> Standing {
        let keys = self.keys.load();
        let good = |kind| {
            let (token, _) = visitor.token(&keys, kind, now)?;
            Some((token, self.credits.show(kind, token, visitor.who.client, now)?))
        };
        let (pass, ticket) = (good(Kind::Pass), good(Kind::Ticket));
        let matured = ticket
            .map(|(token, credit)| (since(token.issued, now), credit))
            .filter(|(waited, _)| *waited >= TICKET_MATURES);
        // It levels off without ever stopping, so that the older of two tickets always goes first.
        let for_waiting = matured.map_or(0.0, |(waited, _)| TICKET * (waited / (waited + TICKET_MATURES)) as f32);
        let credit = pass.map(|(_, credit)| credit).or(matured.map(|(_, credit)| credit));
        let class = match (credit, is_suspect, has_visited) {
            (_, false, true) => Class::Known,
            (Some(_), ..) => Class::Vouched,
            (None, true, false) => Class::Suspect,
            (None, ..) => Class::Stranger,
        };
        let bonuses = [(has_visited, ONE_VISIT), (pass.is_some(), PASS), (is_suspect, SUSPECT)];
        let merit =
            merit_of(comparison) + bonuses.iter().filter(|(applies, _)| *applies).map(|(_, bonus)| bonus).sum::<f32>();
        let for_waiting = if pass.is_some() { 0.0 } else { for_waiting };
        Standing {
            rank: Rank::new(Tier::Newcomer, class, merit + for_waiting)
                .likely_if(merit > 0.0 && merit_of(comparison) >= 0.0),
            has_pass: pass.is_some(),
            ticket: ticket.map(|(token, _)| token),
            excess: comparison.excess,
            credit,
        }
    }
}

fn merit_of(comparison: Comparison) -> f32 {
    let doublings = comparison.lift.log2();
    (2.0 * (doublings - doublings.clamp(-CHANCE, CHANCE))).round()
}
