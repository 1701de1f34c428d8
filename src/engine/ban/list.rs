//! The table of bans.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ipnet::IpNet;

use super::offender::Offender;
use super::record::{BY_RULE, Ban};
use super::room::{Claim, Room};
use crate::config;
use crate::engine::identity::{NetHasher, network_of};
use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, micros};

pub struct Bans {
    table: Table<Ban>,
    room: Room,
    hasher: NetHasher,
    /// A bit for each prefix length that a record has had: IPv4's, then IPv6's in three words.
    lengths: [AtomicU64; 4],
}

impl Bans {
    pub fn new(capacity: usize) -> Self {
        // Twice as large, so that no shard is full before the whole is.
        let table = Table::new(capacity.saturating_mul(2));
        Bans { table, room: Room::new(capacity), hasher: NetHasher::default(), lengths: Default::default() }
    }

    /// The most records that it holds.
    pub fn most(&self) -> usize {
        self.room.most()
    }

    /// How many bans have been lost to a full table.
    pub fn dropped(&self) -> u64 {
        self.room.dropped.load(Relaxed)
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
        let claim = if ban.is_automatic() { Claim::Known } else { Claim::Operator };
        self.write(ban.client, claim, now, |known| {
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
        self.write(client, Claim::Automatic, now, |known| {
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
        self.write(client, Claim::Operator, now, |known| {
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
    #[cfg(test)]
    pub fn lift(&self, net: IpNet, now: Micros) -> Vec<Ban> {
        self.in_force_within(net, now).iter().filter_map(|ban| self.lift_one(ban, now)).collect()
    }

    /// Returns the record of the lift.
    pub fn lift_one(&self, ban: &Ban, now: Micros) -> Option<Ban> {
        self.decree(ban.client, 0, "lifted", now)
    }

    /// Undoes a lift, unless the ban would have ended by now or a longer one has followed.
    pub fn reinstate(&self, ban: &Ban, now: Micros) -> Option<Ban> {
        self.write(ban.client, Claim::Operator, now, |known| {
            let (generation, until) = known.map_or((0, 0), |known| (known.generation.saturating_add(1), known.until));
            (ban.until > now.max(until)).then(|| Ban { generation: generation.max(now), ..ban.clone() })
        })
    }

    pub fn in_force_within(&self, net: IpNet, now: Micros) -> Vec<Ban> {
        self.matching(now, |ban| now < ban.until && net.contains(&ban.address()))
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
    fn write(
        &self,
        client: IpNet,
        claim: Claim,
        now: Micros,
        change: impl FnOnce(Option<&Ban>) -> Option<Ban>,
    ) -> Option<Ban> {
        if self.table.with(self.hasher.slot(client), |_| ()).is_none() && !self.room.make(&self.table, claim, now) {
            self.room.dropped.fetch_add(change(None).is_some_and(|ban| now < ban.until).into(), Relaxed);
            return None;
        }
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
