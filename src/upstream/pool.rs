//! Chooses the server for a request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use pingora::prelude::HttpPeer;
use pingora::upstreams::peer::Peer;
use pingora::utils::tls::{WrappedX509, parse_x509};
use prometheus::IntCounter;

use crate::config::{Name, Origin, Upstream};
use crate::engine::{Micros, SECOND, sha256};
use crate::telemetry::Metrics;

/// How long an address that refused a connection is passed over while others are well.
const SHUN_FOR: Micros = 2 * SECOND;

pub struct Pool {
    pub name: Name,
    pub config: Upstream,
    pub servers: Vec<Server>,
    /// Server indexes, each as often as its weight and evenly spread.
    rota: Vec<usize>,
    turn: AtomicUsize,
    pub(super) retired: AtomicBool,
    pub errors: IntCounter,
    pub retries: IntCounter,
}

pub struct Server {
    pub origin: Origin,
    weight: u32,
    /// The same on every node, so that they all hash a key to the same server.
    seed: u64,
    pub endpoints: ArcSwap<Vec<Arc<Endpoint>>>,
}

/// One address of a server.
pub struct Endpoint {
    pub address: SocketAddr,
    pub peer: HttpPeer,
    /// Endpoints with the same key can share connections.
    pub(super) reuse_key: u64,
    pub health: Arc<Health>,
}

/// Kept across reloads and look-ups for as long as the address stays.
#[derive(Default)]
pub struct Health {
    pub failing: AtomicBool,
    /// Checks in a row that disagreed with `failing`.
    pub streak: AtomicU32,
    shunned_until: AtomicU64,
}

impl Endpoint {
    pub fn read_timeout(&self) -> Duration {
        self.peer.options.read_timeout.unwrap_or_default()
    }

    pub fn write_timeout(&self) -> Duration {
        self.peer.options.write_timeout.unwrap_or_default()
    }

    pub fn shun(&self, now: Micros) {
        self.health.shunned_until.store(now + SHUN_FOR, Relaxed);
    }

    pub fn is_well(&self, now: Micros) -> bool {
        !self.health.failing.load(Relaxed) && now >= self.health.shunned_until.load(Relaxed)
    }
}

impl Pool {
    /// A pool with no addresses yet, beyond those that `previous` had for the same servers.
    pub(super) fn new(name: &Name, config: &Upstream, previous: Option<&Pool>, metrics: &Metrics) -> Self {
        let server = |server: &crate::config::Server| Server {
            origin: server.url.clone(),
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
            errors: metrics.upstream_errors.with_label_values(&[name.as_str()]),
            retries: metrics.upstream_retries.with_label_values(&[name.as_str()]),
        };
        for server in &pool.servers {
            if let Some(old) = previous.into_iter().flat_map(|old| &old.servers).find(|old| old.origin == server.origin)
            {
                let old = old.endpoints.load();
                let checked = config.health_check.is_some();
                let keep = |old: &Arc<Endpoint>| {
                    pool.endpoint(server, old.address, if checked { old.health.clone() } else { Arc::default() })
                };
                server.endpoints.store(Arc::new(old.iter().map(keep).collect()));
            }
        }
        pool
    }

    pub fn hash(key: &[u8]) -> u64 {
        stable_hash(key)
    }

    /// An address that is not among `tried`: a healthy one if there is any, since a check that is
    /// wrong about them all should not take the site down. `hash` selects consistent hashing.
    pub fn choose(&self, hash: Option<u64>, tried: &[SocketAddr], now: Micros) -> Option<Arc<Endpoint>> {
        let turn = if self.rota.len() > 1 || self.servers.first()?.endpoints.load().len() > 1 {
            self.turn.fetch_add(1, Relaxed)
        } else {
            0
        };
        let ranks: [&dyn Fn(&Endpoint) -> bool; 3] =
            [&|endpoint| endpoint.is_well(now), &|endpoint| !endpoint.health.failing.load(Relaxed), &|_| true];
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

    pub fn has_other_than(&self, tried: &[SocketAddr]) -> bool {
        self.servers
            .iter()
            .any(|server| server.endpoints.load().iter().any(|endpoint| !tried.contains(&endpoint.address)))
    }

    pub(super) fn set_addresses(&self, server: &Server, addresses: &[SocketAddr]) {
        let old = server.endpoints.load();
        let endpoint = |address: &SocketAddr| {
            old.iter()
                .find(|old| old.address == *address)
                .cloned()
                .unwrap_or_else(|| self.endpoint(server, *address, Arc::default()))
        };
        server.endpoints.store(Arc::new(addresses.iter().map(endpoint).collect()));
    }

    fn endpoint(&self, server: &Server, address: SocketAddr, health: Arc<Health>) -> Arc<Endpoint> {
        let (config, origin) = (&self.config, &server.origin);
        // Never empty for TLS: Pingora takes an empty name as leave to skip verification.
        let name = config.tls.server_name.as_ref().filter(|name| !name.is_empty()).unwrap_or(&origin.host);
        let mut peer = HttpPeer::new(address, origin.tls, if origin.tls { name.clone() } else { String::new() });
        peer.options.total_connection_timeout = Some(*config.connect_timeout);
        peer.options.read_timeout = Some(*config.read_timeout);
        peer.options.write_timeout = Some(*config.write_timeout);
        peer.options.idle_timeout = Some(*config.idle_timeout);
        // The kernel doubles what it is asked for.
        peer.options.tcp_recv_buf =
            Some((config.receive_buffer.0 / 2).min(i32::MAX as u64) as usize).filter(|size| *size > 0);
        peer.options.verify_cert = config.tls.verify;
        peer.options.verify_hostname = config.tls.verify;
        if let Some(ca) = &config.tls.ca {
            peer.options.ca =
                Some(ca.certificates.iter().map(|der| WrappedX509::new(der.to_vec(), parse_x509)).collect());
            // A connection verified against one CA is not reused for an upstream that trusts another.
            peer.group_key = stable_hash(ca.file.text.as_bytes());
        }
        Arc::new(Endpoint { address, reuse_key: peer.reuse_hash(), peer, health })
    }
}

impl Server {
    pub fn is_well(&self, now: Micros) -> bool {
        self.endpoints.load().iter().any(|endpoint| endpoint.is_well(now))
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
