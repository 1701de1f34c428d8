//! Who was here before the pressure, and how much each of them is asking now.

use ipnet::IpNet;
use parking_lot::RwLock;

use crate::config::{Algorithm, Rate};
use crate::engine::meter::{Meter, Quota};
use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, SECOND, micros};

const MAX_ADDRESSES: usize = 500_000;
const MAX_ACCOUNTS: usize = 262_144;
const MAX_FLOODS: usize = 32;
const ADDRESS_KEPT_FOR: Micros = 86_400 * SECOND;
/// A request's weight in its client's usage falls to a third in this time.
const USAGE_MEMORY: Micros = 10 * SECOND;

/// In the order in which the origin's budget is given out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Class {
    /// A listed key, an allowed network, or a client from before the pressure.
    Known,
    /// A verified crawler, or a client that has passed a challenge.
    Vouched,
    Stranger,
    /// A stranger that matches a signature.
    Suspect,
}

/// Lower goes first. Within a class that is whoever has asked least of late, so a harvest of
/// cookies that each ask more than a reader does only queues behind the readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub class: Class,
    pub usage: u16,
}

impl Rank {
    pub const STRANGER: Rank = Rank { class: Class::Stranger, usage: 0 };
}

/// Whose usage or allowance is meant.
#[derive(Hash)]
pub enum Holder {
    Address(IpNet),
    Token(u64),
    Key(usize),
    CookiesFor(IpNet),
    PassesFor(IpNet),
}

pub struct Readers {
    addresses: Table<Seen>,
    accounts: Table<Account>,
    /// From each flood's onset until the shield stood down. Whoever was first seen then is a stranger.
    floods: RwLock<Vec<(Micros, Micros)>>,
    hasher: ahash::RandomState,
}

struct Seen {
    first: Micros,
    last: Micros,
}

impl Entry for Seen {
    /// Those who came back are kept before those who came once.
    fn worth(&self, now: Micros) -> f32 {
        let left = (self.last + ADDRESS_KEPT_FOR).saturating_sub(now) as f32 / ADDRESS_KEPT_FOR as f32;
        if left > 0.0 && self.last > self.first + SECOND { left + 1.0 } else { left }
    }
}

struct Account {
    meter: Meter,
    usage: f32,
    at: Micros,
    idle_at: Micros,
}

impl Entry for Account {
    fn worth(&self, now: Micros) -> f32 {
        self.idle_at.saturating_sub(now) as f32
    }
}

impl Readers {
    pub fn new() -> Self {
        Readers {
            addresses: Table::new(MAX_ADDRESSES),
            accounts: Table::new(MAX_ACCOUNTS),
            floods: RwLock::default(),
            hasher: ahash::RandomState::new(),
        }
    }

    /// Call it only while the shield is down.
    pub fn see(&self, client: IpNet, now: Micros) {
        self.addresses.upsert(
            self.hasher.hash_one(client),
            now,
            || Seen { first: now, last: now },
            |seen| {
                if now > seen.last + SECOND && self.in_a_flood(seen.first) {
                    seen.first = now;
                }
                if now > seen.last + SECOND {
                    seen.last = now;
                }
            },
        );
    }

    pub fn knows(&self, client: IpNet, now: Micros) -> bool {
        self.addresses
            .with(self.hasher.hash_one(client), |seen| (seen.worth(now) > 0.0).then_some(seen.first))
            .flatten()
            .is_some_and(|first| !self.in_a_flood(first))
    }

    pub fn in_a_flood(&self, at: Micros) -> bool {
        self.floods.read().iter().any(|(from, until)| (*from..*until).contains(&at))
    }

    pub fn flood_began(&self, at: Micros) {
        let mut floods = self.floods.write();
        if floods.len() == MAX_FLOODS {
            floods.remove(0);
        }
        floods.push((at, Micros::MAX));
    }

    pub fn flood_ended(&self, at: Micros) {
        for (_, until) in self.floods.write().iter_mut() {
            *until = at.min(*until);
        }
    }

    /// Counts a request, and returns the holder's usage before it and whether it is within the quota.
    pub fn spend(&self, holder: &Holder, rate: Rate, burst: u32, now: Micros) -> (u16, bool) {
        let quota = Quota {
            algorithm: Algorithm::TokenBucket,
            count: rate.count,
            period: micros(rate.period),
            capacity: burst,
        };
        let new = || Account { meter: Meter::new(quota.algorithm), usage: 0.0, at: now, idle_at: 0 };
        let spent = self.accounts.upsert(self.hasher.hash_one(holder), now, new, |account| {
            let usage = account.usage * (-(now.saturating_sub(account.at) as f32) / USAGE_MEMORY as f32).exp();
            let within = account.meter.charge(&quota, 1, now, true).allowed;
            (account.usage, account.at) = (usage + 1.0, now);
            account.idle_at = now.saturating_add(account.meter.pressure(&quota, now).1.max(3 * USAGE_MEMORY));
            (usage as u16, within)
        });
        spent.unwrap_or((0, true))
    }
}
