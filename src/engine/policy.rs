//! A configuration compiled for deciding: names become indexes, and matches are filed.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::bot::Crawlers;
use super::identity::{Clients, KeyHolder, Listed, Source};
use super::matching::{Matched, Router};
use super::meter::Quota;
use super::request::Request;
use super::rules::{Circumstances, RuleSet, Ruling};
use super::time::micros;
use super::who::Identity;
use crate::config::{self, Config, KeyPart, Name, OnRedisFailure, Scope, SyncMode, VERIFIED_BOT};

/// Where regular expressions read the path, a longer one is refused. That bounds their work.
const MAX_REGEX_PATH_BYTES: usize = 8192;

pub struct Policy {
    pub clients: Clients,
    pub crawlers: Crawlers,
    pub limits: Vec<Limit>,
    pub routes: Vec<Route>,
    pub bans: config::Bans,
    pub shield: config::Shield,
    pub router: Router,
    pub rules: RuleSet,
    /// They come before the file's, and change without a reload.
    pub emergency_rules: ArcSwap<RuleSet>,
    pub has_newcomer_budgets: bool,
    usage_path: Option<Vec<u8>>,
}

pub struct Route {
    pub name: Name,
    /// Indexes into `Policy::limits`.
    pub limits: Vec<usize>,
    pub cost: u32,
    /// The limit that all clients with no history share.
    pub newcomers: Option<usize>,
    pub requires_key: bool,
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

impl Policy {
    pub fn new(config: &Config) -> Self {
        let mut limits: Vec<Limit> = config.limits.iter().map(|(name, limit)| Limit::new(name, limit)).collect();
        let index: HashMap<&Name, usize> =
            config.limits.iter().zip(0..).map(|((name, _), at)| (&name.value, at)).collect();
        let route = |(at, route): (usize, &config::Route)| Route {
            name: route.label(at),
            limits: route.limits.iter().filter_map(|name| index.get(&name.value).copied()).collect(),
            cost: route.cost.0,
            newcomers: route.newcomers.as_ref().map(|budget| {
                // No limit of the operator's can have this name.
                let name = Name(format!("{}/newcomers", route.label(at)).into());
                limits.push(Limit { is_for_newcomers: true, ..Limit::new(&name, &budget.limit()) });
                limits.len() - 1
            }),
            requires_key: route.require_key,
        };
        Policy {
            clients: Clients::new(config),
            crawlers: Crawlers::new(config.bots.verify.iter().map(|bot| bot.value.clone()).collect(), config),
            routes: config.routes.iter().map(|route| &route.value).enumerate().map(route).collect(),
            router: Router::new(config),
            rules: RuleSet::of_file(config),
            emergency_rules: ArcSwap::default(),
            has_newcomer_budgets: config.routes.iter().any(|route| route.newcomers.is_some()),
            usage_path: config.api_keys.usage_path.as_ref().map(|path| path.written.clone()),
            bans: config.bans.clone(),
            shield: config.shield.clone(),
            limits,
        }
    }

    /// Everything about a request that takes no state to know.
    pub fn identify(&self, request: &Request<'_>) -> Identity {
        let (address, source) = self.clients.address(request);
        let mut who = self.anonymous(address);
        (who.source, who.key) = (source, self.clients.key(request));
        who.bot = self.crawlers.claim(|| request.header("user-agent"), address);
        if !self.is_too_long(request) {
            who.routes = self.router.find(&who.subject(request));
        }
        who
    }

    /// What its address alone says of a client.
    #[inline]
    pub fn anonymous(&self, address: IpAddr) -> Identity {
        Identity {
            address,
            client: self.clients.group(address),
            source: Source::Peer,
            listed: self.clients.listed(address),
            key: None,
            bot: None,
            geo: self.clients.locate(address),
            routes: Matched::new(),
            ruling: None,
            is_newcomer: false,
        }
    }

    /// Finds its routes anew, once DNS has spoken on its claim to be a crawler.
    pub fn reroute(&self, request: &Request<'_>, who: &mut Identity) {
        if self.router.0.reads_verdict && who.is_verified_bot() && !self.is_too_long(request) {
            who.routes = self.router.find(&who.subject(request));
        }
    }

    /// Tries the rules. `None` if none matches.
    pub fn ruling(&self, request: &Request<'_>, who: &Identity, given: Circumstances<'_>) -> Option<Box<Ruling>> {
        if who.listed == Some(Listed::Deny) || self.is_too_long(request) {
            return None;
        }
        let (subject, mut ruling) = (who.subject(request), None);
        self.emergency_rules.load().apply(who, &subject, &given, &mut ruling);
        self.rules.apply(who, &subject, &given, &mut ruling);
        ruling
    }

    /// Whether a crawler's claim can change which route or rules a request meets.
    pub fn reads_verdict(&self) -> bool {
        self.router.0.reads_verdict || self.any_rules(|rules| rules.matcher.reads_verdict || rules.sets_challenges)
    }

    /// Whether anything but the shield sets challenges.
    pub fn sets_challenges(&self) -> bool {
        self.has_newcomer_budgets || self.any_rules(|rules| rules.sets_challenges)
    }

    /// Such a request meets no route and no rule, and gets a 414.
    pub fn is_too_long(&self, request: &Request<'_>) -> bool {
        request.path.len() > MAX_REGEX_PATH_BYTES
            && (self.router.0.needs.has_regex || self.any_rules(|rules| rules.matcher.needs.has_regex))
    }

    pub fn lacks_key(&self, who: &Identity) -> bool {
        who.key.is_none() && self.requires_key(who)
    }

    /// Whether some reading of its path needs a key.
    pub fn requires_key(&self, who: &Identity) -> bool {
        who.routes.iter().any(|route| self.routes[*route].requires_key)
    }

    fn any_rules(&self, holds: impl Fn(&RuleSet) -> bool) -> bool {
        holds(&self.rules) || holds(&self.emergency_rules.load())
    }

    /// The node answers such a request itself, outside every route.
    pub fn asks_for_usage(&self, request: &Request<'_>) -> bool {
        self.usage_path.as_ref().is_some_and(|path| request.is_read() && *path == *request.path)
    }

    pub fn holder(&self, who: &Identity) -> Option<&KeyHolder> {
        self.clients.holders.get(who.key?)
    }

    /// Its key's, or else a rule's, or else that of verified crawlers.
    pub fn tier<'a>(&'a self, who: &'a Identity) -> Option<&'a str> {
        let given = self.holder(who).and_then(|holder| holder.tier.as_ref()).or_else(|| who.ruling.as_ref()?.tier());
        given.map(Name::as_str).or((who.key.is_none() && who.is_verified_bot()).then_some(VERIFIED_BOT))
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
        let is_per_client = limit.key.iter().any(|part| matches!(part, KeyPart::Client | KeyPart::Ip));
        Limit {
            name: name.clone(),
            key: limit.key.to_vec(),
            sizes: sizes.collect(),
            global: limit.scope == Scope::Global,
            batched: *limit.sync == SyncMode::Batched,
            needs_redis: limit.on_redis_failure == OnRedisFailure::Refuse && !limit.dry_run,
            count_status: limit.count_status.iter().flat_map(|all| all.iter()).map(|status| status.0 as u16).collect(),
            bans: limit.ban && is_per_client,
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
}
