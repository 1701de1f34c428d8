//! A configuration compiled for deciding: names become indexes, lists become tries.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::bot::{BotStatus, Crawlers};
use super::identity::{Clients, KeyHolder, Listed, Source};
use super::meter::Quota;
use super::request::Request;
use super::routing::{Matched, Router};
use super::time::micros;
use crate::config::{self, Config, KeyPart, Name, OnRedisFailure, Scope, SyncMode, VERIFIED_BOT};

pub struct Policy {
    pub clients: Clients,
    pub crawlers: Crawlers,
    pub limits: Vec<Limit>,
    pub routes: Vec<Route>,
    pub bans: config::Bans,
    pub shield: config::Shield,
    pub router: Router,
    usage_path: Option<Vec<u8>>,
}

pub struct Route {
    pub name: Name,
    /// Indexes into `Policy::limits`.
    pub limits: Vec<usize>,
    pub cost: u32,
}

pub struct Limit {
    pub name: Name,
    pub key: Vec<KeyPart>,
    /// The base size first, then one for each tier.
    pub sizes: Vec<Arc<TierQuota>>,
    pub global: bool,
    pub batched: bool,
    pub needs_redis: bool,
    /// The statuses that spend quota. Empty: every request does.
    pub count_status: Vec<u16>,
    /// Its refusals are violations.
    pub bans: bool,
    pub dry_run: bool,
    pub exempts_bots: bool,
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

/// Who sent a request and which routes it meets.
#[derive(Clone, Debug)]
pub struct Identity {
    pub address: IpAddr,
    /// The network that counts as this client.
    pub client: IpNet,
    pub source: Source,
    pub listed: Option<Listed>,
    /// An index into `Clients::holders`.
    pub key: Option<usize>,
    /// The crawler that the User-Agent claims to be, and what is known of that claim.
    pub bot: Option<(usize, BotStatus)>,
    pub routes: Matched,
}

impl Identity {
    pub fn route(&self) -> Option<usize> {
        self.routes.first().copied()
    }

    pub fn is_verified_bot(&self) -> bool {
        matches!(self.bot, Some((_, BotStatus::Verified)))
    }
}

impl Policy {
    pub fn new(config: &Config) -> Self {
        let limits: Vec<Limit> = config.limits.iter().map(|(name, limit)| Limit::new(name, limit)).collect();
        let index: HashMap<&Name, usize> = limits.iter().enumerate().map(|(at, limit)| (&limit.name, at)).collect();
        let route = |(at, route): (usize, &config::Route)| Route {
            name: route.label(at),
            limits: route.limits.iter().filter_map(|name| index.get(&name.value).copied()).collect(),
            cost: route.cost.0,
        };
        Policy {
            clients: Clients::new(config),
            crawlers: Crawlers::new(&config.bots),
            routes: config.routes.iter().map(|route| &route.value).enumerate().map(route).collect(),
            router: Router::new(config.routes.iter().map(|route| route.r#match.clone()).collect()),
            usage_path: config.api_keys.usage_path.as_ref().map(|path| path.written.clone()),
            bans: config.bans.clone(),
            shield: config.shield.clone(),
            limits,
        }
    }

    /// Everything about a request that takes no state to know.
    pub fn identify(&self, request: &Request<'_>) -> Identity {
        let (address, source) = self.clients.address(request);
        Identity {
            address,
            client: self.clients.group(address),
            source,
            listed: self.clients.listed(address),
            key: self.clients.key(request),
            bot: self.crawlers.claim(|| request.header("user-agent"), address),
            routes: self.router.find(request),
        }
    }

    /// The node answers such a request itself, outside every route.
    pub fn asks_for_usage(&self, request: &Request<'_>) -> bool {
        self.usage_path.as_ref().is_some_and(|path| request.is_read() && *path == *request.path)
    }

    pub fn holder(&self, who: &Identity) -> Option<&KeyHolder> {
        self.clients.holders.get(who.key?)
    }

    pub fn tier(&self, who: &Identity) -> Option<&str> {
        match self.holder(who) {
            Some(holder) => holder.tier.as_ref().map(Name::as_str),
            None => who.is_verified_bot().then_some(VERIFIED_BOT),
        }
    }
}

impl Limit {
    fn new(name: &Name, limit: &config::Limit) -> Self {
        let sizes = limit.sizes().map(|(tier, size)| {
            let capacity = size.capacity(limit.algorithm);
            let quota = Quota {
                algorithm: limit.algorithm,
                count: size.rate.count,
                period: micros(size.rate.period),
                capacity,
            };
            let identity = format!("{name}:{}:{}", limit.algorithm.into_str(), tier.unwrap_or_default());
            Arc::new(TierQuota {
                tier: tier.map(|tier| Name(tier.into())),
                quota,
                allowance: limit.allowance.as_ref().map_or((capacity / 10).max(1), |allowance| allowance.0),
                id: xxhash_rust::xxh3::xxh3_64(identity.as_bytes()),
                identity,
                fingerprint: ahash::RandomState::with_seeds(0, 0, 0, 0).hash_one(quota) as u32,
            })
        });
        Limit {
            name: name.clone(),
            key: limit.key.to_vec(),
            sizes: sizes.collect(),
            global: limit.scope == Scope::Global,
            batched: *limit.sync == SyncMode::Batched,
            needs_redis: limit.on_redis_failure == OnRedisFailure::Refuse && !limit.dry_run,
            count_status: limit.count_status.iter().flat_map(|all| all.iter()).map(|status| status.0 as u16).collect(),
            bans: limit.ban && limit.key.iter().any(|part| matches!(part, KeyPart::Client | KeyPart::Ip)),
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
}
