//! Everything that a reload swaps as one.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;

use xxhash_rust::xxh3::xxh3_64;

use super::budget::OriginBudget;
use super::key_use::KeyUse;
use crate::clock::Clock;
use crate::config::{Config, Route, RouteCache};
use crate::dns::Resolver;
use crate::engine::shield::Target;
use crate::engine::{BotStatus, Micros, Policy};
use crate::telemetry::{AccessLog, LimitMetrics, Metrics, OpenError, RouteMetrics, Traffic};
use crate::upstream::Pool;

/// The `route` label of requests that no route takes. No route can have this name.
const NO_ROUTE: &str = "(none)";

pub struct ConfigSnapshot {
    pub config: Config,
    pub policy: Policy,
    pub pools: Vec<Arc<Pool>>,
    /// One for each pool.
    pub budgets: Vec<Arc<OriginBudget>>,
    /// One for each listed key. Keys with one name share theirs.
    pub key_use: Vec<Arc<KeyUse>>,
    pub loaded_at: Micros,
    pub access_log: Option<Arc<AccessLog>>,
    pub(super) resolver: Resolver,
    pub(super) limit_metrics: Vec<LimitMetrics>,
    /// For each route, an index into `pools`.
    route_pools: Vec<usize>,
    /// For each route, and last for none.
    route_metrics: Vec<RouteMetrics>,
}

impl ConfigSnapshot {
    pub(super) async fn build(
        config: Config,
        policy: Policy,
        previous: Option<&ConfigSnapshot>,
        metrics: &Metrics,
        clock: Clock,
    ) -> Result<Self, OpenError> {
        let access_log = match (&config.access_log, previous.and_then(|snapshot| snapshot.access_log.as_ref())) {
            (Some(wanted), Some(open)) if wanted.path == open.path => Some(open.clone()),
            (Some(wanted), _) => Some(Arc::new(AccessLog::open(&wanted.path, metrics)?)),
            (None, _) => None,
        };
        let pools = join_all(config.upstreams.iter().map(|(name, upstream)| {
            let old = previous.and_then(|snapshot| snapshot.pools.iter().find(|pool| pool.name == name.value));
            Pool::start(name, upstream, old, metrics)
        }))
        .await;
        let route_pools = config
            .routes
            .iter()
            .map(|route| pools.iter().position(|pool| pool.name == *route.upstream).unwrap_or(0))
            .collect();

        // Series that exist from the start, so that their first rise shows in `rate()`.
        for crawler in &policy.crawlers.all {
            for status in <BotStatus as strum::VariantArray>::VARIANTS {
                metrics.bot_verifications.with_label_values(&[crawler.name.as_str(), status.into_str()]);
            }
        }
        for rule in &policy.rules.all {
            metrics.rule_matches.with_label_values(&[rule.name.as_str()]);
        }
        for step in 1..=config.bans.durations.len() {
            metrics.bans.with_label_values(&[step.to_string()]);
        }
        let budget = |pool: &Arc<Pool>| {
            let kept = previous.and_then(|snapshot| {
                Some(snapshot.budgets[snapshot.pools.iter().position(|old| old.name == pool.name)?].clone())
            });
            kept.unwrap_or_else(|| OriginBudget::new(clock))
        };
        let before =
            previous.into_iter().flat_map(|snapshot| snapshot.policy.clients.holders.iter().zip(&snapshot.key_use));
        let mut uses: HashMap<_, _> = before.map(|(holder, used)| (&holder.name, used.clone())).collect();
        let key_use =
            policy.clients.holders.iter().map(|holder| uses.entry(&holder.name).or_default().clone()).collect();
        Ok(ConfigSnapshot {
            key_use,
            loaded_at: clock.now(),
            budgets: pools.iter().map(budget).collect(),
            resolver: Resolver::new(&config.bots),
            limit_metrics: policy
                .limits
                .iter()
                .map(|limit| metrics.limit(limit.name.as_str(), limit.dry_run))
                .collect(),
            route_metrics: policy
                .routes
                .iter()
                .map(|route| route.name.as_str())
                .chain([NO_ROUTE])
                .map(|name| metrics.route(name))
                .collect(),
            config,
            policy,
            pools,
            access_log,
            route_pools,
        })
    }

    pub fn route(&self, route: usize) -> &Route {
        &self.config.routes[route]
    }

    pub fn max_body_size(&self, route: usize) -> u64 {
        self.route(route).max_body_size.unwrap_or(self.config.connections.max_body_size).0
    }

    /// The options of every route that caches.
    pub fn caching_routes(&self) -> impl Iterator<Item = &RouteCache> {
        self.config.routes.iter().filter_map(|route| route.cache_options())
    }

    pub fn pool(&self, route: usize) -> &Arc<Pool> {
        &self.pools[self.route_pools[route]]
    }

    pub fn budget_id(&self, route: usize) -> usize {
        self.budgets[self.route_pools[route]].id()
    }

    /// The budget of a route's upstream, and the numbers by which it knows the route and the path across reloads.
    pub fn budget(&self, route: usize, path: &[u8]) -> (&Arc<OriginBudget>, Target) {
        let name = self.policy.routes[route].name.as_str();
        (
            &self.budgets[self.route_pools[route]],
            Target { route: xxh3_64(name.as_bytes()), path: xxh3_64(path), ..Target::default() },
        )
    }

    /// The budget of this upstream, if it serves the route with this number.
    pub(super) fn budget_of_route(&self, upstream: &str, number: u64) -> Option<&Arc<OriginBudget>> {
        let routes = (0..self.route_pools.len()).filter(|route| self.pool(*route).name.as_str() == upstream);
        routes.map(|route| self.budget(route, b"")).find(|(_, target)| target.route == number).map(|(budget, _)| budget)
    }

    /// For a list that has just changed.
    pub(super) fn warn_of_covered_proxy(&self, list: &str) {
        let name = self.config.block_lists().find(|name| name.as_str() == list);
        if let Some(proxy) = name.and_then(|name| self.config.proxy_within(name)) {
            tracing::warn!("the list {list} covers the trusted proxy {proxy}, which is let in all the same");
        }
    }

    /// Over its routes, since the node started.
    pub fn traffic(&self) -> Traffic<u64> {
        let mut sums = Traffic::default();
        for route in &self.route_metrics {
            sums.iter_mut().zip(route.counts()).for_each(|(sum, count)| *sum += count);
        }
        sums
    }

    pub fn route_metrics(&self, route: Option<usize>) -> &RouteMetrics {
        &self.route_metrics[route.unwrap_or(self.policy.routes.len())]
    }
}
