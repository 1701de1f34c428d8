//! The account of what clients make the node hold: memory, descriptors and origins' connections.
//!
//! A request is entered when it first waits for its client. An HTTP/2 stream is also entered when it goes to an
//! origin, since a connection's own limits do not count it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::Context;

use futures_util::task::AtomicWaker;
use ipnet::IpNet;
use parking_lot::Mutex;
use slab::Slab;

use super::connection::{Dispensability, STALLED_AFTER, USUAL_HOLDINGS};
use super::shortage::{Holds, Shortage, Stalled};
use super::spool::{Share, SpoolSpace};
use super::tolerance::{OriginState, Tolerance};
use crate::clock::Clock;
use crate::config::Config;
use crate::engine::{Micros, SECOND};
use crate::telemetry::{CloseReason, Metrics};

const SHARDS: usize = 64;
const MAX_CONNECTIONS: usize = 100_000;
/// The most descriptors that are left to listeners, logs, Redis and idle connections to origins.
const RESERVED_DESCRIPTORS: usize = 256;
/// A further stream waits while so many of its client's responses find the spool full.
const MAX_OVERFLOWS: usize = 32;
/// A client flows if it takes this much between two reviews: for each of its transfers, and in all.
const FLOW_BYTES: (usize, usize) = (6 << 10, 512 << 10);
const FLOWS_FOR: Micros = 2 * SECOND;

/// What the system lets the process have.
#[derive(Clone, Copy)]
pub struct Resources {
    pub descriptors: usize,
    pub memory: u64,
}

/// Whom a request is charged to.
#[derive(Clone, Copy)]
pub struct Holder {
    pub client: IpNet,
    /// An allowed network, or a proxy that names nobody. The bounds for one client don't fall on it.
    pub is_exempt: bool,
}

pub struct Account {
    pub(super) clock: Clock,
    pub(super) space: Arc<SpoolSpace>,
    /// Requests that have a connection to an origin.
    pub(super) exchanges: AtomicUsize,
    new_spools: AtomicUsize,
    origin_holds: AtomicUsize,
    metrics: Arc<Metrics>,
    resources: Resources,
    clients: Vec<Mutex<HashMap<IpNet, Holdings, ahash::RandomState>>>,
    hasher: ahash::RandomState,
    tolerance: Mutex<Tolerance>,
    /// The stalled transfers at the last review, with the first to give way last.
    ranked: Mutex<Vec<(Dispensability, Arc<Transfer>)>>,
}

#[derive(Default)]
struct Holdings {
    transfers: Slab<Arc<Transfer>>,
    spooled: Arc<AtomicU64>,
    counts: Arc<Counts>,
    flows_until: Micros,
}

/// Of one client's transfers.
#[derive(Default)]
struct Counts {
    /// Those with a file, or in want of one.
    spools: AtomicUsize,
    overflows: AtomicUsize,
    /// The bytes that it has taken since the last review.
    taken: AtomicUsize,
}

#[derive(Default)]
pub(super) struct Transfer {
    /// Since when it has waited for its client to move. 0 if it is not waiting.
    pub waiting_since: AtomicU64,
    holds: Mutex<Holds>,
    is_exempt: bool,
    is_cut: AtomicBool,
    waker: AtomicWaker,
}

/// A transfer's place in the account, given back when it is dropped.
pub(super) struct Posting<'a> {
    account: &'a Account,
    client: IpNet,
    key: usize,
    spooled: Arc<AtomicU64>,
    counts: Arc<Counts>,
    /// How many the client had when this one was entered, itself included.
    pub held: usize,
    pub transfer: Arc<Transfer>,
}

impl Account {
    pub fn new(clock: Clock, metrics: Arc<Metrics>, mut resources: Resources) -> Arc<Self> {
        resources.descriptors -= (resources.descriptors / 4).min(RESERVED_DESCRIPTORS);
        let (hasher, exchanges, new_spools, origin_holds, tolerance, ranked) = Default::default();
        let (space, clients) = (SpoolSpace::new(clock, &metrics), (0..SHARDS).map(|_| Mutex::default()).collect());
        Arc::new(Account {
            clock,
            space,
            exchanges,
            new_spools,
            origin_holds,
            metrics,
            resources,
            clients,
            hasher,
            tolerance,
            ranked,
        })
    }

    /// The most connections. By default each has a second descriptor, for an origin or a spool.
    pub fn capacity(&self, config: &Config) -> usize {
        config.connections.max.map_or((self.resources.descriptors / 2).clamp(1, MAX_CONNECTIONS), |max| max.get())
    }

    /// Whether any transfer has made its origin wait for its client.
    pub fn holds_an_origin(&self) -> bool {
        self.origin_holds.load(Relaxed) > 0
    }

    /// Cuts off the most dispensable of the stalled transfers, if its client holds more than `held`.
    pub fn make_room(&self, held: usize) -> bool {
        let mut ranked = self.ranked.lock();
        while let Some((_, transfer)) = ranked.pop_if(|(rank, _)| rank.holds_more_than(held)) {
            if transfer.waiting_since.load(Relaxed) != 0 && self.cut(&transfer) {
                return true;
            }
        }
        false
    }

    /// Cuts off the transfers that hold what is short, and ranks the rest for `make_room`.
    pub fn review(&self, config: &Config, origins: impl Iterator<Item = OriginState>) {
        let (now, mut stalled, mut waiting) = (self.clock.now(), Vec::new(), 0);
        let mut shortage = Shortage::new(config, self.resources.memory, self.descriptors_beyond(7));
        for shard in &self.clients {
            for (client, Holdings { transfers, counts, flows_until, .. }) in shard.lock().iter_mut() {
                if counts.taken.swap(0, Relaxed) >= (FLOW_BYTES.0 * transfers.len()).max(FLOW_BYTES.1) {
                    *flows_until = now + FLOWS_FOR;
                }
                for (_, transfer) in transfers.iter().filter(|(_, transfer)| !transfer.is_cut.load(Relaxed)) {
                    let (since, holds) = (transfer.waiting_since.load(Relaxed), *transfer.holds.lock());
                    if since == 0 {
                        continue;
                    }
                    shortage.count(holds);
                    waiting += 1;
                    let client = (!transfer.is_exempt).then_some(*client);
                    let rank = Dispensability::new(client.map_or(1, |_| transfers.len()), now.saturating_sub(since));
                    // One that has only just begun to wait counts too if its client holds many, or others would pay for it.
                    if rank.waited >= STALLED_AFTER || rank.holds_more_than(0) {
                        stalled.push((Stalled { client, rank, holds, flows: now < *flows_until }, transfer.clone()));
                    }
                }
            }
        }
        for origin in origins.take_while(|_| !stalled.is_empty()) {
            let held = stalled.iter().filter(|(transfer, _)| transfer.keeps_waiting() == Some(origin.upstream)).count();
            shortage.relieve(origin.upstream, self.tolerance.lock().excess(origin, held, now));
        }
        let (kept, cut) = shortage.choose(stalled);
        for transfer in cut {
            self.cut(&transfer);
        }
        *self.ranked.lock() = kept;
        self.metrics.slow_transfers.set(waiting);
    }

    pub(super) fn enter(&self, Holder { client, is_exempt }: Holder) -> Posting<'_> {
        let transfer = Arc::new(Transfer { is_exempt, ..Transfer::default() });
        let mut shard = self.shard(client).lock();
        let Holdings { transfers, spooled, counts, .. } = shard.entry(client).or_default();
        let (key, held) = (transfers.insert(transfer.clone()), if is_exempt { 1 } else { transfers.len() });
        Posting { account: self, client, key, spooled: spooled.clone(), counts: counts.clone(), held, transfer }
    }

    pub(super) fn new_spools(&self) -> usize {
        self.new_spools.load(Relaxed)
    }

    /// Whether any of its responses is spooled, or would be.
    pub(super) fn reads_slowly(&self, holder: Holder) -> bool {
        self.any_count(holder, |counts| counts.spools.load(Relaxed) > 0)
    }

    /// Whether its responses hold all that one client may.
    pub(super) fn is_at_its_bound(&self, holder: Holder, spools: usize) -> bool {
        self.any_count(holder, |counts| {
            counts.spools.load(Relaxed) >= spools || counts.overflows.load(Relaxed) >= MAX_OVERFLOWS
        })
    }

    pub(super) fn note_refusal(&self) {
        self.metrics.closed(CloseReason::PerClient).inc();
    }

    fn any_count(&self, Holder { client, is_exempt }: Holder, test: impl FnOnce(&Counts) -> bool) -> bool {
        !is_exempt && self.shard(client).lock().get(&client).is_some_and(|own| test(&own.counts))
    }

    /// How many descriptors are in use beyond so many eighths of all.
    fn descriptors_beyond(&self, eighths: usize) -> usize {
        let connections = self.metrics.connections_open.get().max(0) as usize;
        (connections + self.exchanges.load(Relaxed) + self.space.files())
            .saturating_sub(self.resources.descriptors * eighths / 8)
    }

    fn cut(&self, transfer: &Transfer) -> bool {
        let is_new = !transfer.is_cut.swap(true, Relaxed);
        if is_new {
            self.metrics.closed(CloseReason::GaveWay).inc();
            transfer.waker.wake();
        }
        is_new
    }

    fn shard(&self, client: IpNet) -> &Mutex<HashMap<IpNet, Holdings, ahash::RandomState>> {
        &self.clients[self.hasher.hash_one(client) as usize % SHARDS]
    }
}

impl Transfer {
    /// Whether it has to give way. If it comes to, the task is woken.
    pub fn is_cut(&self, cx: &Context<'_>) -> bool {
        self.waker.register(cx.waker());
        self.is_cut.load(Relaxed)
    }
}

impl Posting<'_> {
    /// Whether this stream may go to an origin. The last descriptors are kept for clients that hold few.
    pub fn has_room_at_origin(&self) -> bool {
        let account = self.account;
        let has_room =
            self.held <= USUAL_HOLDINGS || account.descriptors_beyond(6) == 0 || account.make_room(self.held);
        if !has_room {
            account.note_refusal();
        }
        has_room
    }

    pub fn note_taken(&self, bytes: usize) {
        self.counts.taken.fetch_add(bytes, Relaxed);
    }

    pub fn hold(&self, holds: Holds) {
        let before = std::mem::replace(&mut *self.transfer.holds.lock(), holds);
        for (count, was, is) in [
            (&self.counts.spools, before.spool || before.overflows, holds.spool || holds.overflows),
            (&self.counts.overflows, before.overflows, holds.overflows),
            (&self.account.origin_holds, before.origin.is_some(), holds.origin.is_some()),
            (&self.account.new_spools, before.is_new_spool, holds.is_new_spool),
        ] {
            if was != is {
                count.fetch_add(usize::from(is).wrapping_sub(was.into()), Relaxed);
            }
        }
    }

    pub fn share(&self, config: &Config) -> Share {
        let spool = &config.connections.spool;
        Share {
            folder: config.spool_folder().into(),
            size: spool.size.0,
            per_client: if self.transfer.is_exempt { spool.size.0 } else { spool.per_client() },
            of_client: self.spooled.clone(),
        }
    }
}

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        self.hold(Holds::default());
        self.transfer.waiting_since.store(0, Relaxed);
        if let Entry::Occupied(mut holdings) = self.account.shard(self.client).lock().entry(self.client) {
            holdings.get_mut().transfers.try_remove(self.key);
            if holdings.get().transfers.is_empty() {
                holdings.remove();
            }
        }
    }
}
