//! Chooses the server for a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use prometheus::{Histogram, IntCounter};

use super::endpoint::{Address, Endpoint};
use crate::config::{Name, ServerUrl, Upstream};
use crate::engine::{Micros, sha256};
use crate::telemetry::{Metrics, StatusCounters, each};

/// The two ways to an origin.
#[derive(Clone, Copy, Debug, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Via {
    Pingora,
    Relay,
}

pub struct Pool {
    pub name: Name,
    pub config: Upstream,
    pub servers: Vec<Server>,
    /// Server indexes, each as often as its weight and evenly spread.
    rota: Vec<usize>,
    turn: AtomicUsize,
    pub(super) retired: AtomicBool,
    requests: [IntCounter; 2],
    pub errors: IntCounter,
    pub retries: IntCounter,
    pub responses: StatusCounters,
    pub duration: Histogram,
}

pub struct Server {
    pub url: ServerUrl,
    weight: u32,
    /// The same on every node, so that they all hash a key to the same server.
    seed: u64,
    pub endpoints: ArcSwap<Vec<Arc<Endpoint>>>,
}

impl Pool {
    /// A pool with no addresses yet, beyond those that `previous` had for the same servers.
    pub(super) fn new(name: &Name, config: &Upstream, previous: Option<&Pool>, metrics: &Metrics) -> Self {
        let server = |server: &crate::config::Server| Server {
            url: server.url.clone(),
            weight: server.weight.0,
            seed: stable_hash(server.url.to_string().as_bytes()),
            endpoints: ArcSwap::default(),
        };
        let servers: Vec<Server> = config.servers.iter().map(|entry| server(entry)).collect();
        let turns = |(index, server): (usize, &Server)| {
            let weight = server.weight;
            (0..weight).map(move |turn| ((f64::from(turn) + 0.5) / f64::from(weight), index))
        };
        let mut rota: Vec<(f64, usize)> = servers.iter().enumerate().flat_map(turns).collect();
        rota.sort_by(|a, b| a.0.total_cmp(&b.0));
        let pool = Pool {
            name: name.clone(),
            config: config.clone(),
            servers,
            rota: rota.into_iter().map(|(_, index)| index).collect(),
            turn: AtomicUsize::new(0),
            retired: AtomicBool::new(false),
            requests: each(|via: Via| metrics.upstream_requests.with_label_values(&[name.as_str(), via.into_str()])),
            errors: metrics.upstream_errors.with_label_values(&[name.as_str()]),
            retries: metrics.upstream_retries.with_label_values(&[name.as_str()]),
            responses: metrics.upstream_responses(name.as_str()),
            duration: metrics.upstream_duration.with_label_values(&[name.as_str()]),
        };
        for server in &pool.servers {
            if let Some(old) = previous.into_iter().flat_map(|old| &old.servers).find(|old| old.url == server.url) {
                let keep = |old: &Arc<Endpoint>| {
                    let health = if config.health_check.is_some() { old.health.clone() } else { Arc::default() };
                    Endpoint::new(config, &server.url, old.address.clone(), health)
                };
                server.endpoints.store(Arc::new(old.endpoints.load().iter().filter_map(keep).collect()));
            }
        }
        pool
    }

    pub fn requests(&self, via: Via) -> &IntCounter {
        &self.requests[via as usize]
    }

    pub fn hash(key: &[u8]) -> u64 {
        stable_hash(key)
    }

    /// An address that is not among `tried`: a healthy one if there is any, since a check that is
    /// wrong about them all should not take the site down. `hash` selects consistent hashing.
    pub fn choose(&self, hash: Option<u64>, tried: &[Address], now: Micros) -> Option<Arc<Endpoint>> {
        let turn = if self.rota.len() > 1 || self.servers.first()?.endpoints.load().len() > 1 {
            self.turn.fetch_add(1, Relaxed)
        } else {
            0
        };
        let ranks: [&dyn Fn(&Endpoint) -> bool; 3] =
            [&|endpoint| endpoint.takes_traffic(now), &|endpoint| !endpoint.health.failing.load(Relaxed), &|_| true];
        ranks.into_iter().find_map(|fit| {
            let offer = |server: &Server| {
                let endpoints = server.endpoints.load();
                let start = hash.map_or(turn / self.rota.len(), |hash| hash as usize) % endpoints.len().max(1);
                endpoints[start..]
                    .iter()
                    .chain(&endpoints[..start])
                    .find(|endpoint| fit(endpoint) && !tried.contains(&endpoint.address))
                    .cloned()
            };
            match hash {
                Some(hash) => {
                    let offers = self.servers.iter().filter_map(|server| Some((server.score(hash), offer(server)?)));
                    offers.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, endpoint)| endpoint)
                }
                None => {
                    let first = self.rota[turn % self.rota.len()];
                    // An absent server's turns go round the others, not all to its neighbour.
                    let others =
                        (0..self.servers.len()).map(|step| (turn / self.rota.len() + step) % self.servers.len());
                    std::iter::once(first).chain(others).find_map(|index| offer(&self.servers[index]))
                }
            }
        })
    }

    pub fn has_other_than(&self, tried: &[Address]) -> bool {
        self.servers
            .iter()
            .any(|server| server.endpoints.load().iter().any(|endpoint| !tried.contains(&endpoint.address)))
    }

    pub(super) fn set_addresses(&self, server: &Server, addresses: &[Address]) {
        let old = server.endpoints.load();
        let endpoint = |address: &Address| {
            old.iter()
                .find(|old| old.address == *address)
                .cloned()
                .or_else(|| Endpoint::new(&self.config, &server.url, address.clone(), Arc::default()))
        };
        server.endpoints.store(Arc::new(addresses.iter().filter_map(endpoint).collect()));
    }
}

impl Server {
    pub fn is_well(&self, now: Micros) -> bool {
        self.endpoints.load().iter().any(|endpoint| endpoint.is_well(now))
    }

    /// Requests that it has yet to answer.
    pub fn backlog(&self) -> u32 {
        self.endpoints.load().iter().map(|endpoint| endpoint.conduct(|conduct| conduct.backlog)).sum()
    }

    /// As `is_well` last found it: 0 unless all its addresses hang.
    pub fn hung_for(&self) -> Micros {
        self.endpoints.load().iter().map(|endpoint| endpoint.conduct(|conduct| conduct.hung_for())).min().unwrap_or(0)
    }

    /// Weighted rendezvous hashing: the highest score wins, so a server that leaves moves only its own keys.
    fn score(&self, hash: u64) -> f64 {
        let mut mixed = hash ^ self.seed;
        for multiplier in [0xff51_afd7_ed55_8ccd, 0xc4ce_b9fe_1a85_ec53] {
            mixed = (mixed ^ (mixed >> 33)).wrapping_mul(multiplier);
        }
        let uniform = ((mixed >> 11) as f64 + 0.5) / (1u64 << 53) as f64;
        f64::from(self.weight) / -uniform.ln()
    }
}

fn stable_hash(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(sha256(bytes).as_chunks().0[0])
}
