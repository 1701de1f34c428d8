//! The table of bans, and the rule by which two copies of a ban become one.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::offender::Offender;
use crate::config;
use crate::engine::identity::{NetHasher, network_of};
use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, micros};

/// Starts the reason of a rule's ban. No limit's name holds a colon.
const BY_RULE: &str = "rule:";

/// The last word on one client: a ban in force, one that has ended and marks the client's place on
/// the ladder, or a lift. This is format version 1 in Redis and in `state_dir`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ban {
    pub client: IpNet,
    /// The rung of the ladder, from 1. An operator's ban or lift has 0.
    pub step: u32,
    pub reason: Arc<str>,
    pub until: Micros,
    pub forget_at: Micros,
    /// Rises with each ban or lift by an operator. Automatic bans inherit it, so a node that missed
    /// a lift can never bring the lifted ban back.
    pub generation: u64,
    /// `until` as first written. Within a generation the later one wins, so no ban is cut short.
    pub stamp: u64,
    /// For a ban on less than a whole address, whose `client` is a stand-in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offender: Option<Box<Offender>>,
}

impl Ban {
    pub fn is_automatic(&self) -> bool {
        self.step > 0
    }

    /// The network that it is shown and lifted under.
    pub fn address(&self) -> IpNet {
        self.offender.as_ref().map_or(self.client, |offender| offender.address)
    }

    /// What it covers of that network, if not all.
    pub fn scope(&self) -> Option<String> {
        let Offender { browser, limit, .. } = self.offender.as_deref()?;
        let routes = limit.as_ref().map(|limit| format!("routes with the limit {limit}"));
        Some(browser.map(|_| "one browser".to_owned()).into_iter().chain(routes).collect::<Vec<_>>().join(", on "))
    }

    /// The rule that issued it.
    pub fn rule(&self) -> Option<&str> {
        self.reason.strip_prefix(BY_RULE).filter(|_| self.is_automatic())
    }

    /// With `bans.enabled: false`, only those for violations stop counting.
    pub fn counts(&self, rules: &config::Bans) -> bool {
        rules.enabled || !self.is_automatic() || self.rule().is_some()
    }

    /// The rungs of the ladder that still count.
    fn climbed(&self, rules: &config::Bans, now: Micros) -> usize {
        if now < self.until.saturating_add(micros(rules.forget_after)) { self.step as usize } else { 0 }
    }

    /// Of two records for one client, every node and Redis keep the one that is greater here.
    pub fn version(&self) -> (u64, u64) {
        (self.generation, self.stamp)
    }
}

impl Entry for Ban {
    fn worth(&self, now: Micros) -> f32 {
        match self.step {
            _ if now < self.until => f32::INFINITY,
            _ if now >= self.forget_at => 0.0,
            // A lift: without it, a stale copy of the ban could return.
            0 => f32::MAX,
            step => step as f32,
        }
    }
}

pub struct Bans {
    table: Table<Ban>,
    hasher: NetHasher,
    /// A bit for each prefix length that a record has had: IPv4's, then IPv6's in three words.
    lengths: [AtomicU64; 4],
}

impl Bans {
    pub fn new(capacity: usize) -> Self {
        Bans { table: Table::new(capacity), hasher: NetHasher::default(), lengths: Default::default() }
    }

    /// The longest-lasting ban on an address, among those that `counts`.
    pub fn covering(&self, address: IpAddr, now: Micros, counts: impl Fn(&Ban) -> bool) -> Option<Micros> {
        let words = if address.is_ipv4() { &self.lengths[..1] } else { &self.lengths[1..] };
        let mut until = None;
        for (index, word) in words.iter().enumerate() {
            let mut bits = word.load(Relaxed);
            while bits != 0 {
                let length = (index as u32 * 64 + bits.trailing_zeros()) as u8;
                bits &= bits - 1;
                let slot = self.hasher.slot(network_of(address, length, length));
                until = until
                    .max(self.table.with(slot, |ban| (now < ban.until && counts(ban)).then_some(ban.until)).flatten());
            }
        }
        until
    }

    /// Until when this very offender is banned.
    pub fn on(&self, offender: &Offender, rules: &config::Bans, now: Micros) -> Option<Micros> {
        // A stand-in is a whole IPv6 address. Until there has been such a record, this costs next to nothing.
        if self.lengths[3].load(Relaxed) == 0 {
            return None;
        }
        let in_force = |ban: &mut Ban| (now < ban.until && ban.counts(rules)).then_some(ban.until);
        self.table.with(self.hasher.slot(offender.filed_under()), in_force)?
    }

    pub fn get(&self, client: IpNet, now: Micros) -> Option<Ban> {
        self.table.with(self.hasher.slot(client), |ban| ban.clone()).filter(|ban| ban.worth(now) > 0.0)
    }

    /// Takes in a record from anywhere. True if it was news and there was room for it.
    pub fn merge(&self, ban: &Ban, now: Micros) -> bool {
        if ban.worth(now) <= 0.0 {
            return false;
        }
        self.write(ban.client, now, |known| {
            known.is_none_or(|known| ban.version() > known.version()).then(|| ban.clone())
        })
        .is_some()
    }

    /// Bans an offender for the next rung of the ladder, unless it is banned already. A ban from some routes never
    /// takes the last rung: that closes the site.
    pub fn escalate(
        &self,
        offender: &Offender,
        reason: &Arc<str>,
        first_step_only: bool,
        rules: &config::Bans,
        now: Micros,
    ) -> Option<Ban> {
        let last = rules.durations.len().checked_sub(1)?;
        let on_routes = offender.limit.as_ref().and_then(|_| self.get(offender.filed_under(), now));
        let closes_site = !first_step_only
            && on_routes.is_some_and(|known| now >= known.until && known.climbed(rules, now) >= last.max(1));
        let offender = if closes_site { &Offender { limit: None, ..offender.clone() } } else { offender };
        self.issue(offender, reason, rules, now, |climbed| {
            let rung = if closes_site {
                last
            } else if first_step_only {
                0
            } else {
                climbed.min(last)
            };
            Some((rung as u32 + 1, micros(*rules.durations[rung])))
        })
    }

    /// Bans an offender on a rule's word, unless it is banned already. It keeps its place on the ladder.
    pub fn impose(
        &self,
        offender: &Offender,
        rule: &str,
        length: Micros,
        rules: &config::Bans,
        now: Micros,
    ) -> Option<Ban> {
        let reason = [BY_RULE, rule].concat().into();
        self.issue(offender, &reason, rules, now, |climbed| Some((climbed.max(1) as u32, length)))
    }

    /// `sentence` turns the rungs that the client has climbed into the ban's step and length.
    fn issue(
        &self,
        offender: &Offender,
        reason: &Arc<str>,
        rules: &config::Bans,
        now: Micros,
        sentence: impl FnOnce(usize) -> Option<(u32, Micros)>,
    ) -> Option<Ban> {
        let client = offender.filed_under();
        self.write(client, now, |known| {
            if known.is_some_and(|known| now < known.until) {
                return None;
            }
            let (step, length) = sentence(known.map_or(0, |known| known.climbed(rules, now)))?;
            let until = now + length;
            let (generation, stamp) =
                known.map_or((0, until), |known| (known.generation, until.max(known.stamp.saturating_add(1))));
            Some(Ban {
                client,
                step,
                reason: reason.clone(),
                until,
                // It may replace a lift, which must be remembered for as long as the lifted ban could last.
                forget_at: (until + micros(rules.forget_after)).max(known.map_or(0, |known| known.forget_at)),
                generation,
                stamp,
                offender: (!offender.is_whole_address()).then(|| Box::new(offender.clone())),
            })
        })
    }

    /// An operator's word: a ban for `length`, or with 0 a lift. Either restarts the ladder.
    pub fn decree(&self, client: IpNet, length: Micros, reason: &str, now: Micros) -> Option<Ban> {
        self.write(client, now, |known| {
            let until = now + length;
            let generation = known.map_or(now, |known| now.max(known.generation.saturating_add(1)));
            let forget_at = known.map_or(until, |known| until.max(known.forget_at));
            Some(Ban {
                client,
                step: 0,
                reason: reason.into(),
                until,
                forget_at,
                generation,
                stamp: until,
                offender: None,
            })
        })
    }

    /// Lifts every ban that lies within `net`.
    pub fn lift(&self, net: IpNet, now: Micros) -> Vec<Ban> {
        let within = self.matching(now, |ban| now < ban.until && net.contains(&ban.address()));
        within.into_iter().filter_map(|ban| self.decree(ban.client, 0, "lifted", now)).collect()
    }

    pub fn in_force(&self, now: Micros) -> Vec<Ban> {
        self.matching(now, |ban| now < ban.until)
    }

    /// The records of `net` and of the networks that it lies in, narrowest first.
    pub fn around(&self, net: IpNet, now: Micros) -> impl Iterator<Item = Ban> {
        std::iter::successors(Some(net.trunc()), IpNet::supernet).filter_map(move |net| self.get(net, now))
    }

    /// The records of bans on less than the whole of this address.
    pub fn within(&self, address: IpAddr, now: Micros) -> Vec<Ban> {
        self.matching(now, |ban| ban.offender.as_ref().is_some_and(|offender| offender.address.contains(&address)))
    }

    pub fn count_in_force(&self, now: Micros) -> usize {
        let mut count = 0;
        self.table.visit(now, |ban| count += usize::from(now < ban.until));
        count
    }

    /// Every record that is still remembered.
    pub fn records(&self, now: Micros) -> Vec<Ban> {
        self.matching(now, |_| true)
    }

    fn matching(&self, now: Micros, wanted: impl Fn(&Ban) -> bool) -> Vec<Ban> {
        let mut records = Vec::new();
        self.table.visit(now, |ban| records.extend(wanted(ban).then(|| ban.clone())));
        records
    }

    /// Replaces a client's record with what `change` makes of it.
    fn write(&self, client: IpNet, now: Micros, change: impl FnOnce(Option<&Ban>) -> Option<Ban>) -> Option<Ban> {
        let bit = usize::from(client.prefix_len()) + if client.addr().is_ipv4() { 0 } else { 64 };
        self.lengths[bit / 64].fetch_or(1 << (bit % 64), Relaxed);
        let blank = || Ban {
            client,
            step: 0,
            reason: Arc::default(),
            until: 0,
            forget_at: 0,
            generation: 0,
            stamp: 0,
            offender: None,
        };
        self.table.upsert(self.hasher.slot(client), now, blank, |record| {
            *record = change(Some(&*record).filter(|known| known.worth(now) > 0.0))?;
            Some(record.clone())
        })?
    }
}
