//! One limit, compiled.

use std::sync::Arc;

use crate::config::{
    self, Algorithm, BanScope, Free, KeyPart, Name, OnRedisFailure, Scope, Success, SyncMode, VERIFIED_BOT,
};
use crate::engine::meter::Quota;
use crate::engine::time::micros;

pub struct Limit {
    pub name: Name,
    pub key: Vec<KeyPart>,
    /// The base size first, then one for each tier.
    pub sizes: Vec<Arc<TierQuota>>,
    /// With `key: reader`, for each size: what the browsers with free cookies at one address have together.
    pub ceilings: Vec<Arc<TierQuota>>,
    pub global: bool,
    pub batched: bool,
    pub needs_redis: bool,
    /// The statuses that spend quota. Empty: every request does.
    pub count_status: Vec<u16>,
    pub free: Vec<Free>,
    pub success: Option<Success>,
    pub bans: BanScope,
    pub dry_run: bool,
    pub exempts_bots: bool,
    /// Each address has a budget of its own.
    pub is_per_client: bool,
    /// It is a route's `newcomers`.
    pub is_for_newcomers: bool,
}

/// One limit's size for one tier.
#[derive(Debug)]
pub struct TierQuota {
    pub tier: Option<Name>,
    pub quota: Quota,
    pub allowance: u32,
    /// `limit:algorithm:tier`. It leaves the numbers out, so budgets outlive a change to them.
    pub identity: String,
    /// A hash of that.
    pub id: u64,
    /// The numbers, so that a remembered refusal does not outlive a change to them.
    pub fingerprint: u32,
}

impl Limit {
    /// `free_cookies` is how many browsers at an address get a quota without proving themselves.
    pub fn new(name: &Name, limit: &config::Limit, free_cookies: u32) -> Self {
        let sizes = limit.sizes().map(|(tier, size)| {
            let (count, period, capacity) = (size.rate.count, micros(size.rate.period), size.capacity(limit.algorithm));
            TierQuota::new(name.as_str(), tier, Quota { algorithm: limit.algorithm, count, period, capacity }, limit)
        });
        let sizes: Vec<_> = sizes.collect();
        // No limit of the operator's can have this name.
        let ceiling = |size: &Arc<TierQuota>| {
            let tier = size.tier.as_ref().map(Name::as_str);
            TierQuota::new(&format!("{name}/address"), tier, times(size.quota, free_cookies), limit)
        };
        let is_per_client =
            limit.key.iter().any(|part| matches!(part, KeyPart::Reader | KeyPart::Client | KeyPart::Ip));
        Limit {
            name: name.clone(),
            key: limit.key.to_vec(),
            ceilings: sizes.iter().filter(|_| limit.key.contains(&KeyPart::Reader)).map(ceiling).collect(),
            sizes,
            global: limit.scope == Scope::Global,
            batched: *limit.sync == SyncMode::Batched,
            needs_redis: limit.on_redis_failure == OnRedisFailure::Refuse && !limit.dry_run,
            count_status: limit.count_status.iter().flat_map(|all| all.iter()).map(|status| status.0 as u16).collect(),
            free: limit.free.clone(),
            success: limit.success.clone(),
            bans: if is_per_client { limit.ban } else { BanScope::Nothing },
            is_per_client,
            is_for_newcomers: false,
            dry_run: limit.dry_run,
            exempts_bots: !limit.tiers.names().any(|tier| tier == VERIFIED_BOT)
                && limit.key.iter().any(|part| *part != KeyPart::All),
        }
    }

    /// The index in `sizes` for a tier. One that the limit does not list shares the base budget.
    pub fn size_for(&self, tier: Option<&str>) -> usize {
        tier.and_then(|tier| {
            self.sizes.iter().position(|size| size.tier.as_ref().is_some_and(|own| own.as_str() == tier))
        })
        .unwrap_or(0)
    }

    pub fn is_by_reader(&self) -> bool {
        !self.ceilings.is_empty()
    }

    pub fn is_free(&self, kind: Free) -> bool {
        self.free.contains(&kind)
    }

    /// Whether most of its charges are given back.
    pub fn counts_failures(&self) -> bool {
        !self.count_status.is_empty() || self.success.is_some()
    }
}

impl TierQuota {
    fn new(name: &str, tier: Option<&str>, quota: Quota, limit: &config::Limit) -> Arc<Self> {
        let identity = format!("{name}:{}:{}", quota.algorithm.into_str(), tier.unwrap_or_default());
        Arc::new(TierQuota {
            tier: tier.map(|tier| Name(tier.into())),
            quota,
            allowance: limit.allowance.as_ref().map_or((quota.capacity / 10).max(1), |allowance| allowance.0),
            id: xxhash_rust::xxh3::xxh3_64(identity.as_bytes()),
            identity,
            fingerprint: ahash::RandomState::with_seeds(0, 0, 0, 0).hash_one(quota) as u32,
        })
    }
}

/// A larger quota that holds no request and keeps no log.
fn times(quota: Quota, factor: u32) -> Quota {
    let algorithm = match quota.algorithm {
        Algorithm::LeakyBucket => Algorithm::TokenBucket,
        Algorithm::SlidingLog => Algorithm::SlidingWindow,
        other => other,
    };
    let scaled = |count: u32| count.saturating_mul(factor).min(i32::MAX as u32);
    Quota { algorithm, count: scaled(quota.count), capacity: scaled(quota.capacity), ..quota }
}
