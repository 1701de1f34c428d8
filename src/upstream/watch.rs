//! Keeps a pool's addresses and health up to date, off the request path.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use pingora::connectors::http::Connector;
use pingora::http::RequestHeader;
use tokio::time::{sleep, timeout};

use super::endpoint::{Address, Endpoint};
use super::failure::describe;
use super::fetch::fetch;
use super::pool::{Pool, Server};
use crate::config::{HealthCheck, Name, ServerUrl, Upstream};
use crate::telemetry::Metrics;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);
/// How soon a name that has never resolved is tried again.
const RESOLVE_RETRY: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 64;

impl Pool {
    /// Makes a pool and watches it until it is retired. An unchanged one is kept as it is.
    pub async fn start(name: &Name, config: &Upstream, previous: Option<&Arc<Pool>>, metrics: &Metrics) -> Arc<Self> {
        if let Some(previous) = previous.filter(|previous| previous.config == *config) {
            return previous.clone();
        }
        let pool = Arc::new(Pool::new(name, config, previous.map(Arc::as_ref), metrics));
        pool.resolve(true).await;
        if pool
            .servers
            .iter()
            .any(|server| matches!(&server.url, ServerUrl::Tcp(origin) if origin.host.parse::<IpAddr>().is_err()))
        {
            tokio::spawn(keep_resolving(Arc::downgrade(&pool)));
        }
        if let Some(check) = config.health_check.clone() {
            tokio::spawn(keep_checking(Arc::downgrade(&pool), check));
        }
        pool
    }

    /// A name that stops resolving keeps its last addresses.
    async fn resolve(&self, complain: bool) {
        join_all(self.servers.iter().map(|server| async move {
            let origin = match &server.url {
                ServerUrl::Tcp(origin) => origin,
                ServerUrl::Unix(path) => return self.set_addresses(server, &[Address::Unix(path.clone())]),
            };
            let lookup = timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host((origin.host.as_str(), origin.port)));
            match lookup.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(found) => {
                    let mut addresses: Vec<SocketAddr> = found.take(MAX_ADDRESSES).collect();
                    addresses.sort();
                    addresses.dedup();
                    self.set_addresses(server, &addresses.into_iter().map(Address::Tcp).collect::<Vec<_>>());
                }
                Err(error) if complain => {
                    tracing::warn!("upstream {}: cannot resolve {} yet: {error}", self.name, origin.host)
                }
                Err(_) => {}
            }
        }))
        .await;
    }

    async fn check(&self, server: &Server, endpoint: &Endpoint, check: &HealthCheck, connector: &Connector) {
        let ask = async {
            let mut request = RequestHeader::build("GET", check.path.as_bytes(), None)?;
            match &check.host {
                Some(host) => request.insert_header("host", host)?,
                None => request.insert_header("host", server.url.authority())?,
            }
            fetch(connector, &endpoint.peer, request).await
        };
        let fault = match timeout(*check.timeout, ask).await {
            Ok(Ok(200..400)) => None,
            Ok(Ok(status)) => Some(format!("status {status}")),
            Ok(Err(error)) => Some(describe(&error)),
            Err(_) => Some("no answer in time".to_owned()),
        };
        let health = &endpoint.health;
        let needed = if fault.is_some() { check.unhealthy_after } else { check.healthy_after };
        if fault.is_some() == health.failing.load(Relaxed) {
            health.streak.store(0, Relaxed);
        } else if health.streak.fetch_add(1, Relaxed) + 1 >= needed.0 {
            health.streak.store(0, Relaxed);
            health.failing.store(fault.is_some(), Relaxed);
            match fault {
                Some(fault) => tracing::warn!("upstream {}: {} is out: {fault}", self.name, endpoint.address),
                None => tracing::info!("upstream {}: {} is back", self.name, endpoint.address),
            }
        }
    }

    /// Ends the watching. Long-lived requests may keep the pool itself alive well past a reload.
    pub fn retire(&self) {
        self.retired.store(true, Relaxed);
    }
}

fn in_use(pool: &Weak<Pool>) -> Option<Arc<Pool>> {
    pool.upgrade().filter(|pool| !pool.retired.load(Relaxed))
}

async fn keep_resolving(pool: Weak<Pool>) {
    while let Some(pool) = in_use(&pool) {
        let unresolved = pool.servers.iter().any(|server| server.endpoints.load().is_empty());
        sleep(if unresolved { RESOLVE_RETRY.min(*pool.config.resolve_every) } else { *pool.config.resolve_every })
            .await;
        pool.resolve(false).await;
    }
}

async fn keep_checking(pool: Weak<Pool>, check: HealthCheck) {
    // One for all pools, since making one reads the system's certificate authorities.
    static CONNECTOR: LazyLock<Connector> = LazyLock::new(|| Connector::new(None));
    while let Some(pool) = in_use(&pool) {
        let targets: Vec<_> = pool
            .servers
            .iter()
            .flat_map(|server| {
                server.endpoints.load().iter().map(|endpoint| (server, endpoint.clone())).collect::<Vec<_>>()
            })
            .collect();
        join_all(targets.iter().map(|(server, endpoint)| pool.check(server, endpoint, &check, &CONNECTOR))).await;
        sleep(*check.interval).await;
    }
}
