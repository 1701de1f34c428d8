//! The shield's token buckets.

use ipnet::IpNet;

use super::readers::{Familiarity, Reader};
use crate::config::{Algorithm, Rate};
use crate::engine::meter::{Meter, Quota};
use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, micros};

const MAX_ALLOWANCES: usize = 262_144;

#[derive(Hash)]
pub enum Allowance {
    /// `reader_rate`.
    RequestsOf(Reader),
    CookiesFor(IpNet),
    PassesFor(IpNet),
    /// The requests for which a whole group, of this standing, goes ahead of strangers.
    Group(Familiarity, u8),
}

struct Bucket {
    meter: Meter,
    full_at: Micros,
}

impl Entry for Bucket {
    fn worth(&self, now: Micros) -> f32 {
        self.full_at.saturating_sub(now) as f32
    }
}

pub struct Allowances {
    buckets: Table<Bucket>,
    hasher: ahash::RandomState,
}

impl Allowances {
    pub fn new() -> Self {
        Allowances { buckets: Table::new(MAX_ALLOWANCES), hasher: ahash::RandomState::new() }
    }

    /// Takes a token, if there is one.
    pub fn take(&self, allowance: &Allowance, rate: Rate, burst: u32, now: Micros) -> bool {
        let algorithm = Algorithm::TokenBucket;
        let quota = Quota { algorithm, count: rate.count, period: micros(rate.period), capacity: burst };
        let new = || Bucket { meter: Meter::new(algorithm), full_at: 0 };
        let taken = self.buckets.upsert(self.hasher.hash_one(allowance), now, new, |bucket| {
            let is_taken = bucket.meter.charge(&quota, 1, now, true).allowed;
            bucket.full_at = now.saturating_add(bucket.meter.pressure(&quota, now).1);
            is_taken
        });
        taken.unwrap_or(true)
    }
}
