//! Counts connections, in all and for each client, and picks those that give way.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ipnet::IpNet;
use parking_lot::Mutex;
use slab::Slab;

use crate::config::{Algorithm, BanAction};
use crate::downstream::{ConnectionHandle, ConnectionState};
use crate::engine::{Entry, Listed, Meter, Micros, Quota, SECOND, Table, micros};
use crate::node::{ConfigSnapshot, Node};
use crate::telemetry::CloseReason;

const CLIENT_SHARDS: usize = 64;
const MAX_TRACKED_ARRIVALS: usize = 65_536;
/// How many connections are looked at to find one that can give way.
const SAMPLE: usize = 256;
/// One that has been idle for less may have a request on its way.
const SPARE_AFTER: Micros = SECOND / 4;

/// One client's connections.
type Open = Slab<Arc<ConnectionHandle>>;

pub struct ConnectionLimiter {
    node: Arc<Node>,
    /// One for each worker thread.
    workers: Vec<WorkerLoad>,
    per_client: Vec<Mutex<HashMap<IpNet, Open, ahash::RandomState>>>,
    arrivals: Table<Arrivals>,
    hasher: ahash::RandomState,
}

#[derive(Default)]
struct WorkerLoad {
    open: AtomicUsize,
    connections: Mutex<Slab<(Arc<ConnectionHandle>, Option<IpNet>)>>,
}

/// A connection's share of the counts, given back when it is dropped.
pub struct ConnectionGuard {
    limiter: Arc<ConnectionLimiter>,
    pub worker: usize,
    key: usize,
    /// With its key among that client's connections.
    client: Option<(IpNet, usize)>,
    pub handle: Arc<ConnectionHandle>,
    /// Why it is to be closed, unless it turns out to be a certificate authority's.
    pub unwelcome: Option<CloseReason>,
}

struct Arrivals {
    meter: Meter,
    idle_at: Micros,
}

impl Entry for Arrivals {
    fn worth(&self, now: Micros) -> f32 {
        self.idle_at.saturating_sub(now) as f32
    }
}

impl ConnectionLimiter {
    pub fn new(node: Arc<Node>, workers: usize) -> Arc<Self> {
        Arc::new(ConnectionLimiter {
            workers: (0..workers).map(|_| WorkerLoad::default()).collect(),
            per_client: (0..CLIENT_SHARDS).map(|_| Mutex::default()).collect(),
            arrivals: Table::new(MAX_TRACKED_ARRIVALS),
            hasher: ahash::RandomState::new(),
            node,
        })
    }

    pub fn open(&self) -> usize {
        self.workers.iter().map(|worker| worker.open.load(Relaxed)).sum()
    }

    /// Lets a connection in, on the worker with the fewest. `client` is `None` while the PROXY
    /// header is still to name it.
    pub fn admit(
        self: &Arc<Self>,
        snapshot: &ConfigSnapshot,
        client: Option<IpAddr>,
        tls: bool,
    ) -> Result<ConnectionGuard, CloseReason> {
        let (worker, _) = self
            .workers
            .iter()
            .enumerate()
            .min_by_key(|(_, worker)| worker.open.load(Relaxed))
            .ok_or(CloseReason::NodeFull)?;
        let handle = ConnectionHandle::new(self.node.clock);
        self.workers[worker].open.fetch_add(1, Relaxed);
        self.node.metrics.connections_open.inc();
        let key = self.workers[worker].connections.lock().insert((handle.clone(), None));
        let mut guard = ConnectionGuard { limiter: self.clone(), worker, key, client: None, handle, unwelcome: None };
        if let Some(client) = client {
            guard.assign(snapshot, client, tls)?;
        }
        if self.open() > self.node.account.capacity(&snapshot.config) && !self.make_room() {
            return Err(CloseReason::NodeFull);
        }
        guard.handle.set(ConnectionState::Idle);
        Ok(guard)
    }

    /// Takes one from a client that has many stalled transfers, or else closes a connection.
    pub fn free_a_descriptor(&self) {
        if !self.node.account.make_room(0) {
            self.make_room();
        }
    }

    /// Closes the connection that is least missed. False if all that it looked at are at work.
    fn make_room(&self) -> bool {
        let now = self.node.clock.now();
        let held = |client: Option<IpNet>| {
            client.and_then(|client| self.client_shard(client).lock().get(&client).map(Slab::len)).unwrap_or(1)
        };
        let best_of = |worker: &WorkerLoad| {
            let connections = worker.connections.lock();
            sample(&connections, (SAMPLE / self.workers.len()).max(16))
                .filter_map(|(handle, client)| Some((handle.dispensability(|| held(*client), now)?, handle)))
                .max_by_key(|(rank, _)| *rank)
                .map(|(rank, handle)| (rank, handle.clone()))
        };
        let Some((_, handle)) = self.workers.iter().filter_map(best_of).max_by_key(|(rank, _)| *rank) else {
            return false;
        };
        handle.close();
        self.node.metrics.closed(CloseReason::GaveWay).inc();
        true
    }

    /// Closes the connections that have had nothing to do for `at_least`.
    pub fn close_idle(&self, at_least: Micros) {
        let now = self.node.clock.now();
        for worker in &self.workers {
            let idle = |handle: &ConnectionHandle| {
                handle.has_been(ConnectionState::Idle, now).is_some_and(|idle| idle >= at_least)
                    && !handle.drains_itself.load(Relaxed)
            };
            let connections: Vec<Arc<ConnectionHandle>> = worker
                .connections
                .lock()
                .iter()
                .map(|(_, (handle, _))| handle)
                .filter(|handle| idle(handle))
                .cloned()
                .collect();
            for handle in connections {
                handle.close();
            }
        }
    }

    fn client_shard(&self, client: IpNet) -> &Mutex<HashMap<IpNet, Open, ahash::RandomState>> {
        &self.per_client[self.hasher.hash_one(client) as usize % CLIENT_SHARDS]
    }
}

impl ConnectionGuard {
    /// Checks the peer against the lists, the bans and its own connection limits.
    pub fn assign(&mut self, snapshot: &ConfigSnapshot, peer: IpAddr, tls: bool) -> Result<(), CloseReason> {
        let (limiter, clients, limits) = (&self.limiter, &snapshot.policy.clients, &snapshot.config.connections);
        let now = limiter.node.clock.now();
        let is_dropped = || {
            snapshot.policy.bans.action == BanAction::Drop
                && limiter.node.engine.is_peer_banned(&snapshot.policy, peer, now)
        };
        self.unwelcome = match clients.listed(peer) {
            _ if clients.is_trusted(peer) => return Ok(()),
            Some(Listed::Allow) => return Ok(()),
            // Without TLS a 403 costs next to nothing, and tells the client why.
            Some(Listed::Deny) if tls => Some(CloseReason::Denied),
            _ => is_dropped().then_some(CloseReason::Banned),
        };
        if let Some(reason) = self.unwelcome.filter(|_| !limiter.node.acme.obtained.is_validating()) {
            return Err(reason);
        }
        let client = clients.group(peer);
        let crowd = snapshot.policy.tells_readers_apart.then(|| limiter.node.engine.crowds.at(client, now));
        let (crowd, rate) = (crowd.unwrap_or_default(), limits.new_per_client);
        let quota = Quota {
            algorithm: Algorithm::TokenBucket,
            count: crowd.grow(rate.count),
            period: micros(rate.period),
            capacity: crowd.grow(limits.new_per_client_burst.0),
        };
        let within_rate = limiter.arrivals.upsert(
            limiter.hasher.hash_one(client),
            now,
            || Arrivals { meter: Meter::new(quota.algorithm), idle_at: 0 },
            |arrivals| {
                let allowed = arrivals.meter.charge(&quota, 1, now, true).allowed;
                arrivals.idle_at = now.saturating_add(arrivals.meter.pressure(&quota, now).1);
                allowed
            },
        );
        if within_rate == Some(false) {
            return Err(CloseReason::NewPerClient);
        }
        let mut shard = limiter.client_shard(client).lock();
        let open = shard.entry(client).or_default();
        if open.len() >= crowd.grow(limits.per_client.0) as usize {
            // Browsers keep connections that they are not using, and open them anew when they need to.
            let spare = (crowd.present > 0).then(|| longest_idle(open, now)).flatten();
            spare.ok_or(CloseReason::PerClient)?.close();
        }
        self.client = Some((client, open.insert(self.handle.clone())));
        drop(shard);
        if let Some((_, own)) = limiter.workers[self.worker].connections.lock().get_mut(self.key) {
            *own = Some(client);
        }
        Ok(())
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        let worker = &self.limiter.workers[self.worker];
        worker.connections.lock().try_remove(self.key);
        worker.open.fetch_sub(1, Relaxed);
        self.limiter.node.metrics.connections_open.dec();
        if let Some((client, key)) = self.client
            && let std::collections::hash_map::Entry::Occupied(mut open) =
                self.limiter.client_shard(client).lock().entry(client)
        {
            open.get_mut().try_remove(key);
            if open.get().is_empty() {
                open.remove();
            }
        }
    }
}

/// Up to `count` entries, from a random place on.
fn sample<T>(all: &Slab<T>, count: usize) -> impl Iterator<Item = &T> {
    let start = fastrand::usize(..all.capacity().max(1));
    (start..all.capacity()).chain(0..start).filter_map(|key| all.get(key)).take(count)
}

fn longest_idle(open: &Open, now: Micros) -> Option<&Arc<ConnectionHandle>> {
    let idle =
        sample(open, SAMPLE / 4).filter_map(|handle| Some((handle.has_been(ConnectionState::Idle, now)?, handle)));
    let spare = idle.filter(|(idle, handle)| *idle >= SPARE_AFTER && !handle.is_stuck());
    spare.max_by_key(|(idle, _)| *idle).map(|(_, handle)| handle)
}
