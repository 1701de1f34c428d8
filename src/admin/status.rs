//! `/api/v1/status` and `/api/v1/reload`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::shield::{self, ShieldState};
use super::{failure, json};
use crate::engine::{Decision, SECOND, timestamp};
use crate::node::{ConfigSnapshot, Node};
use crate::plain_http::Response;
use crate::telemetry::CacheResult;

/// Counts are since the node started.
#[derive(Serialize, Deserialize)]
pub struct Status {
    #[serde(default)]
    pub name: String,
    pub version: String,
    #[serde(default)]
    pub config_digest: String,
    pub uptime_seconds: u64,
    /// `None` for the built-in policy.
    pub config: Option<String>,
    pub loaded_at: jiff::Timestamp,
    pub draining: bool,
    pub connections: i64,
    pub decisions: BTreeMap<String, u64>,
    pub routes: Vec<RouteStatus>,
    pub bans_active: usize,
    #[serde(default)]
    pub emergency_rules: i64,
    pub tarpit_held: i64,
    pub tracked_keys: usize,
    /// `up`, `down` or `none`. A cluster is down while any primary is.
    pub redis: String,
    pub shield: ShieldState,
    pub cache: CacheStatus,
    pub upstreams: Vec<UpstreamStatus>,
    /// Those that the node obtains itself.
    #[serde(default)]
    pub certificates: Vec<crate::node::CertificateStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct RouteStatus {
    pub name: String,
    pub decisions: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
pub struct CacheStatus {
    pub bytes: usize,
    pub memory: u64,
    pub entries: usize,
    pub results: BTreeMap<String, u64>,
    pub disk: Option<DiskStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct DiskStatus {
    pub up: bool,
    pub bytes: u64,
    pub size: u64,
    pub entries: usize,
}

#[derive(Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub name: String,
    /// `None` while there is no cap.
    pub budget: Option<usize>,
    pub in_flight: usize,
    pub waiting: usize,
    pub errors: u64,
    /// By class of status.
    #[serde(default)]
    pub responses: BTreeMap<String, u64>,
    /// The time that its answers took to begin, and how many were timed.
    #[serde(default)]
    pub latency: (f64, u64),
    pub servers: Vec<ServerStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct ServerStatus {
    pub url: String,
    pub healthy: bool,
    /// Requests that it has yet to answer.
    #[serde(default)]
    pub backlog: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ReloadOutcome {
    /// As `tanggul check` prints them.
    pub warnings: String,
    pub needs_restart: Vec<String>,
}

pub fn status(node: &Node) -> Status {
    let (snapshot, metrics, now) = (node.snapshot(), &node.metrics, node.clock.now());
    let routes = routes(&snapshot);
    Status {
        name: node.presence.name.clone(),
        config_digest: snapshot.config.digest.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        uptime_seconds: node.clock.uptime().as_secs(),
        config: node.reloader.config_path.as_ref().map(|path| path.display().to_string()),
        loaded_at: timestamp(node.clock.wall(snapshot.loaded_at) / SECOND * SECOND),
        draining: node.is_draining(),
        connections: metrics.connections_open.get(),
        decisions: metrics.totals().map(|(decision, count)| (decision.into_str().to_owned(), count)).into(),
        routes,
        bans_active: node.engine.bans.count_in_force(now),
        emergency_rules: metrics.emergency_rules.get(),
        tarpit_held: metrics.tarpit_held.get(),
        tracked_keys: node.engine.limits.tracked_keys(),
        redis: redis(node).to_owned(),
        shield: shield::state(node),
        cache: CacheStatus {
            bytes: node.cache.bytes(),
            memory: node.reloader.started_with.cache.memory.0,
            entries: node.cache.entries(),
            results: CacheResult::VARIANTS
                .iter()
                .map(|result| (result.into_str().to_owned(), metrics.cache(*result).get()))
                .collect(),
            disk: node.cache.disk().map(|disk| DiskStatus {
                up: metrics.cache_disk_up.get() == 1,
                bytes: metrics.cache_disk_bytes.get() as u64,
                size: metrics.cache_disk_size.get() as u64,
                entries: disk.entries(),
            }),
        },
        upstreams: upstreams(node, &snapshot, now),
        certificates: node.acme.status(),
    }
}

pub fn redis(node: &Node) -> &'static str {
    node.fleet().map_or("none", |fleet| if fleet.is_whole() { "up" } else { "down" })
}

pub async fn reload(node: &Node) -> Result<Response, Response> {
    Ok(json(200, &reload_outcome(node).await.map_err(|error| failure(422, &error))?))
}

/// The error is for the operator.
pub async fn reload_outcome(node: &Node) -> Result<ReloadOutcome, String> {
    let reloaded = node.reloader.reload().await;
    let reloaded =
        reloaded.map_err(|report| format!("the running configuration stays:\n{}", report.to_string().trim_end()))?;
    node.presence.announce().await;
    let needs_restart = reloaded.needs_restart.into_iter().map(str::to_owned).collect();
    Ok(ReloadOutcome { warnings: reloaded.warnings.to_string(), needs_restart })
}

fn routes(snapshot: &ConfigSnapshot) -> Vec<RouteStatus> {
    let decisions = |route: usize| {
        Decision::VARIANTS.iter().map(move |&decision| {
            (decision.into_str().to_owned(), snapshot.route_metrics(Some(route)).count(decision).get())
        })
    };
    snapshot
        .policy
        .routes
        .iter()
        .enumerate()
        .map(|(index, route)| RouteStatus { name: route.name.to_string(), decisions: decisions(index).collect() })
        .collect()
}

fn upstreams(node: &Node, snapshot: &ConfigSnapshot, now: u64) -> Vec<UpstreamStatus> {
    let upstream =
        |(pool, budget): (&std::sync::Arc<crate::upstream::Pool>, crate::node::BudgetState)| UpstreamStatus {
            name: pool.name.to_string(),
            budget: budget.limit,
            in_flight: budget.in_flight,
            waiting: budget.waiting,
            errors: pool.errors.get(),
            responses: pool.responses.by_class(),
            latency: (pool.duration.get_sample_sum(), pool.duration.get_sample_count()),
            servers: pool
                .servers
                .iter()
                .map(|server| ServerStatus {
                    url: server.url.to_string(),
                    healthy: server.is_well(now),
                    backlog: server.backlog(),
                })
                .collect(),
        };
    snapshot.pools.iter().zip(node.budget_states(snapshot)).map(upstream).collect()
}
