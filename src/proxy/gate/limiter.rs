//! Counts connections, in all and for each client, and picks those that give way.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ipnet::IpNet;
use parking_lot::Mutex;
use slab::Slab;
use tokio::task::AbortHandle;

use super::places::Semaphore;
use crate::clock::Clock;
use crate::config::{Algorithm, BanAction};
use crate::engine::{Entry, Listed, Meter, Micros, Quota, SECOND, Table, micros};
use crate::node::{ConfigSnapshot, Node};
use crate::telemetry::CloseReason;

const MAX_CONNECTIONS: usize = 100_000;
const CLIENT_SHARDS: usize = 64;
const MAX_TRACKED_ARRIVALS: usize = 65_536;
/// How many seats are looked at to find one that can give way.
const SAMPLE: usize = 256;
/// A transfer that has been stuck this long may give way.
const STUCK_FOR: Micros = SECOND / 4;

pub struct ConnectionLimiter {
    node: Arc<Node>,
    /// One for each worker thread.
    lanes: Vec<Lane>,
    per_client: Vec<Mutex<HashMap<IpNet, u32, ahash::RandomState>>>,
    arrivals: Table<Arrivals>,
    hasher: ahash::RandomState,
    /// What the descriptor limit allows, when each client may need a connection to an origin too.
    affordable: usize,
    pub tarpitted: Semaphore,
    pub paced: Semaphore,
    pub refreshes: Semaphore,
    pub streamed_uploads: Semaphore,
}

#[derive(Default)]
struct Lane {
    open: AtomicUsize,
    seats: Mutex<Slab<Arc<ConnectionHandle>>>,
}

/// What a connection is doing, in the order in which connections give way.
#[derive(Clone, Copy, PartialEq)]
pub enum ConnectionState {
    Busy,
    /// Part of a request, or of a handshake, has come.
    Arriving,
    Idle,
    Tarpitted,
    Leaving,
}

/// A connection as the door sees it.
pub struct ConnectionHandle {
    /// What it is doing in the low three bits, and since when above them.
    state: AtomicU64,
    /// Since when a body or a response has waited for the client. 0 if none is waiting.
    stuck_since: AtomicU64,
    task: OnceLock<AbortHandle>,
    clock: Clock,
}

/// A connection's share of the counts, given back when it is dropped.
pub struct ConnectionGuard {
    limiter: Arc<ConnectionLimiter>,
    pub lane: usize,
    key: usize,
    client: Option<IpNet>,
    pub handle: Arc<ConnectionHandle>,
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

impl ConnectionHandle {
    pub fn set(&self, wanted: ConnectionState) {
        let since = if wanted == ConnectionState::Busy { 0 } else { self.clock.now() };
        self.state.store(since << 3 | wanted as u64, Relaxed);
    }

    pub fn set_stuck(&self, stuck: bool) {
        self.stuck_since.store(if stuck { self.clock.now() } else { 0 }, Relaxed);
    }

    pub fn attach(&self, task: AbortHandle) {
        let _ = self.task.set(task);
    }

    /// For how long it has been doing this, if it is.
    pub fn has_been(&self, wanted: ConnectionState, now: Micros) -> Option<Micros> {
        let state = self.state.load(Relaxed);
        (state & 7 == wanted as u64).then(|| now.saturating_sub(state >> 3))
    }

    /// Higher gives way sooner: the tarpit first, then whoever has kept the node waiting longest.
    /// A reader who has just connected is therefore the last.
    fn dispensability(&self, now: Micros) -> Option<Micros> {
        let stuck =
            Some(self.stuck_since.load(Relaxed)).filter(|since| *since != 0).map(|since| now.saturating_sub(since));
        (self.has_been(ConnectionState::Tarpitted, now).map(|held| held + now))
            .or(self.has_been(ConnectionState::Idle, now))
            .or(self.has_been(ConnectionState::Arriving, now))
            .or(self.has_been(ConnectionState::Busy, now).and(stuck).filter(|stuck| *stuck >= STUCK_FOR))
    }

    pub fn close(&self) {
        self.set(ConnectionState::Leaving);
        self.task.get().into_iter().for_each(AbortHandle::abort);
    }
}

impl ConnectionLimiter {
    pub fn new(node: Arc<Node>, lanes: usize, descriptors: usize) -> Arc<Self> {
        Arc::new(ConnectionLimiter {
            lanes: (0..lanes).map(|_| Lane::default()).collect(),
            per_client: (0..CLIENT_SHARDS).map(|_| Mutex::default()).collect(),
            arrivals: Table::new(MAX_TRACKED_ARRIVALS),
            hasher: ahash::RandomState::new(),
            affordable: ((descriptors - (descriptors / 4).min(256)) / 2).clamp(1, MAX_CONNECTIONS),
            tarpitted: Semaphore::new(Some(node.metrics.tarpit_held.clone())),
            paced: Semaphore::new(None),
            refreshes: Semaphore::new(None),
            streamed_uploads: Semaphore::new(None),
            node,
        })
    }

    pub fn open(&self) -> usize {
        self.lanes.iter().map(|lane| lane.open.load(Relaxed)).sum()
    }

    pub fn capacity(&self, snapshot: &ConfigSnapshot) -> usize {
        snapshot.config.connections.max.map_or(self.affordable, |max| max.get())
    }

    /// Lets a connection in, on the worker with the fewest. `client` is `None` while the PROXY
    /// header is still to name it.
    pub fn admit(
        self: &Arc<Self>,
        snapshot: &ConfigSnapshot,
        client: Option<IpAddr>,
        tls: bool,
    ) -> Result<ConnectionGuard, CloseReason> {
        let (lane, _) = self
            .lanes
            .iter()
            .enumerate()
            .min_by_key(|(_, lane)| lane.open.load(Relaxed))
            .ok_or(CloseReason::NodeFull)?;
        let handle = Arc::new(ConnectionHandle {
            state: AtomicU64::new(0),
            stuck_since: AtomicU64::new(0),
            task: OnceLock::new(),
            clock: self.node.clock,
        });
        self.lanes[lane].open.fetch_add(1, Relaxed);
        self.node.metrics.connections_open.inc();
        let key = self.lanes[lane].seats.lock().insert(handle.clone());
        let mut guard = ConnectionGuard { limiter: self.clone(), lane, key, client: None, handle };
        if let Some(client) = client {
            guard.assign(snapshot, client, tls)?;
        }
        if self.open() > self.capacity(snapshot) && !self.make_room() {
            return Err(CloseReason::NodeFull);
        }
        guard.handle.set(ConnectionState::Idle);
        Ok(guard)
    }

    /// Closes the connection that is least missed. False if all that it looked at are at work.
    pub fn make_room(&self) -> bool {
        let now = self.node.clock.now();
        let best_of = |lane: &Lane| {
            let seats = lane.seats.lock();
            let start = fastrand::usize(..seats.capacity().max(1));
            let sample = (start..seats.capacity())
                .chain(0..start)
                .filter_map(|key| seats.get(key))
                .take((SAMPLE / self.lanes.len()).max(16));
            sample
                .filter_map(|handle| Some((handle.dispensability(now)?, handle)))
                .max_by_key(|(rank, _)| *rank)
                .map(|(rank, handle)| (rank, handle.clone()))
        };
        let Some((_, handle)) = self.lanes.iter().filter_map(best_of).max_by_key(|(rank, _)| *rank) else {
            return false;
        };
        handle.close();
        self.node.metrics.closed(CloseReason::GaveWay).inc();
        true
    }

    /// Closes the connections that have had nothing to do for `at_least`.
    pub fn close_idle(&self, at_least: Micros) {
        let now = self.node.clock.now();
        for lane in &self.lanes {
            // An HTTP/2 connection with no open stream may still be sending the end of its last answer.
            let idle = |handle: &ConnectionHandle| {
                handle.has_been(ConnectionState::Idle, now).is_some_and(|idle| idle >= at_least)
                    && handle.stuck_since.load(Relaxed) == 0
            };
            let seats: Vec<Arc<ConnectionHandle>> =
                lane.seats.lock().iter().map(|(_, handle)| handle).filter(|handle| idle(handle)).cloned().collect();
            seats.iter().for_each(|handle| handle.close());
        }
    }

    fn client_shard(&self, client: IpNet) -> &Mutex<HashMap<IpNet, u32, ahash::RandomState>> {
        &self.per_client[self.hasher.hash_one(client) as usize % CLIENT_SHARDS]
    }
}

impl ConnectionGuard {
    /// Checks the peer against the lists, the bans and its own connection limits.
    pub fn assign(&mut self, snapshot: &ConfigSnapshot, peer: IpAddr, tls: bool) -> Result<(), CloseReason> {
        let (limiter, clients, limits) = (&self.limiter, &snapshot.policy.clients, &snapshot.config.connections);
        match clients.listed(peer) {
            _ if clients.is_trusted(peer) => return Ok(()),
            Some(Listed::Allow) => return Ok(()),
            // Without TLS a 403 costs next to nothing, and tells the client why.
            Some(Listed::Deny) if tls => return Err(CloseReason::Denied),
            _ => {}
        }
        let now = limiter.node.clock.now();
        if snapshot.policy.bans.action == BanAction::Drop
            && limiter.node.engine.is_peer_banned(&snapshot.policy, peer, now)
        {
            return Err(CloseReason::Banned);
        }
        let client = clients.group(peer);
        let rate = limits.new_per_client;
        let quota = Quota {
            algorithm: Algorithm::TokenBucket,
            count: rate.count,
            period: micros(rate.period),
            capacity: limits.new_per_client_burst.0,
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
        let open = shard.entry(client).or_insert(0);
        if *open >= limits.per_client.0 {
            return Err(CloseReason::PerClient);
        }
        *open += 1;
        self.client = Some(client);
        Ok(())
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        let lane = &self.limiter.lanes[self.lane];
        lane.seats.lock().try_remove(self.key);
        lane.open.fetch_sub(1, Relaxed);
        self.limiter.node.metrics.connections_open.dec();
        if let Some(client) = self.client
            && let std::collections::hash_map::Entry::Occupied(mut open) =
                self.limiter.client_shard(client).lock().entry(client)
        {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
    }
}
