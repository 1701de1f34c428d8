//! The table of stored responses.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::{DefaultLifecycle, EntryAction};
use quick_cache::{OptionsBuilder, Weighter};
use tokio::runtime::{Builder, Runtime};

use super::disk::{self, Disk};
use super::key::CacheKey;
use super::ledger::{Ledger, Selector, Standing, url_hash};
use super::lock::FillLocks;
use super::memory::{Lease, Memory};
use super::object::{self, Freshness, Object};
use super::purge::{PurgeOrder, spellings};
use crate::clock::Clock;
use crate::compression::Budget;
use crate::config::{self, RouteCache};
use crate::engine::{Micros, SECOND};
use crate::message::Header;
use crate::telemetry::Metrics;

/// This much of `cache.memory`, or an eighth if that is less, is left for the allocator's part-used pages.
const ALLOCATOR_SLACK: usize = 12 << 20;
/// The share of the remainder that stored objects may take. The rest is for fills in progress, and for
/// evicted bodies that are still being sent.
const STORED_SHARE: f64 = 0.85;
/// The share of that which is for objects asked for more than once. New ones pass through the rest.
const PROVEN_SHARE: f64 = 0.9;
const TYPICAL_OBJECT: usize = 8 << 10;
/// What a slot that holds no object takes.
const NOTE_BYTES: usize = 368;
/// How long a URL is known as uncacheable after its last such response.
pub(super) const PASS_FOR: Micros = 300 * SECOND;

#[derive(Debug, thiserror::Error)]
#[error("cannot set up the cache: {0}")]
pub struct SetupError(Box<dyn std::error::Error + Send + Sync>);

pub struct Cache {
    slots: quick_cache::sync::Cache<u64, Slot, BySize, ahash::RandomState>,
    hasher: ahash::RandomState,
    disk: Option<Disk>,
    pub(super) memory: Arc<Memory>,
    pub(super) ledger: Ledger,
    pub(super) locks: FillLocks,
    pub(super) max_object: usize,
    pub(super) clock: Clock,
    /// For what must not hold up a worker: compression, and reads that wait for the disk.
    pub(super) background: Runtime,
    pub(super) compression: Arc<Budget>,
    pub(super) metrics: Arc<Metrics>,
}

#[derive(Clone)]
enum Slot {
    /// With its weight, which the table needs to stay the same while codings are added.
    Object(Arc<Object>, usize),
    /// The response varies by these request headers, and each variant has a slot of its own.
    Varies(Arc<(Vec<String>, Lease)>),
    /// The last response could not be stored, so until then nobody waits for another's fill.
    Pass(Uncacheable, Micros),
}

/// How far a response that cannot be stored speaks for later ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Uncacheable {
    ForAll,
    /// It may have been for one client alone, so a stale object stays.
    ForOneClient,
    /// It is too large, and its origin has not said whether it takes ranges.
    InOnePiece,
}

#[derive(Clone)]
struct BySize;

impl Weighter<u64, Slot> for BySize {
    fn weight(&self, _: &u64, slot: &Slot) -> u64 {
        match slot {
            Slot::Object(_, weight) => *weight as u64,
            Slot::Varies(varies) => varies.1.bytes() as u64,
            Slot::Pass(..) => NOTE_BYTES as u64,
        }
    }
}

impl Cache {
    /// Pingora wants its storage to live for ever, so make only one.
    pub fn leak(
        config: &config::Cache,
        workers: usize,
        clock: Clock,
        metrics: Arc<Metrics>,
    ) -> Result<&'static Self, SetupError> {
        let (memory, max_object) = (config.memory.0 as usize, config.max_object() as usize);
        let limit = memory - ALLOCATOR_SLACK.min(memory / 8);
        let capacity = (limit as f64 * STORED_SHARE) as usize;
        // Each shard has room for many of the largest objects.
        let shards = 1 << (capacity / (max_object.max(1) * 12)).clamp(1, 64).ilog2();
        let options = OptionsBuilder::new()
            .weight_capacity(capacity as u64)
            .estimated_items_capacity(capacity / TYPICAL_OBJECT)
            .hot_allocation(PROVEN_SHARE)
            .shards(shards)
            .build()
            .map_err(|error| SetupError(error.into()))?;
        let background = Builder::new_multi_thread()
            .worker_threads(workers.div_ceil(2))
            .max_blocking_threads(disk::READ_THREADS)
            .thread_name("cache")
            .enable_time()
            .build()
            .map_err(|error| SetupError(error.into()))?;
        let (hasher, lifecycle) = (ahash::RandomState::new(), DefaultLifecycle::default());
        let cache: &Cache = Box::leak(Box::new(Cache {
            slots: quick_cache::sync::Cache::with_options(options, BySize, ahash::RandomState::new(), lifecycle),
            hasher,
            disk: config.disk.as_ref().map(|disk| Disk::new(disk, memory, clock)),
            memory: Memory::new(limit),
            ledger: Ledger::new(clock.now()),
            locks: FillLocks::default(),
            max_object,
            clock,
            background,
            compression: Budget::for_workers(workers),
            metrics,
        }));
        cache.disk.iter().try_for_each(|disk| disk.start(cache)).map_err(|error| SetupError(error.into()))?;
        Ok(cache)
    }

    /// Leaves the disk to the next process.
    pub async fn close_disk(&self) {
        if let Some(disk) = &self.disk {
            disk.close().await;
        }
    }

    pub fn disk(&self) -> Option<&Disk> {
        self.disk.as_ref()
    }

    /// If the URL is known to have variants, this also turns `key` into the key of the request's own.
    pub(super) fn find(
        &self,
        key: &mut CacheKey,
        headers: &[Header<'_>],
        now: Micros,
    ) -> Result<Option<Arc<Object>>, Uncacheable> {
        let mut slot = self.slots.get(&self.hash(key.primary()));
        if let Some(Slot::Varies(varies)) = &slot {
            key.vary(&varies.0, headers);
            slot = self.slots.get(&self.hash(key.bytes()));
        } else {
            key.vary(&[], headers);
        }
        match slot {
            Some(Slot::Object(object, _)) if self.holds(&object, key.bytes()) => Ok(Some(object)),
            Some(Slot::Pass(reason, until)) if now < until => Err(reason),
            _ => Ok(None),
        }
    }

    /// The object that is stored under exactly this key.
    pub(super) fn get(&self, key: &[u8]) -> Option<Arc<Object>> {
        match self.slots.peek(&self.hash(key)) {
            Some(Slot::Object(object, _)) if self.holds(&object, key) => Some(object),
            _ => None,
        }
    }

    /// The whole key is compared, so that not even a collision of hashes serves the wrong page.
    fn holds(&self, object: &Arc<Object>, key: &[u8]) -> bool {
        if self.is_purged(object) {
            self.evict(object);
            return false;
        }
        object.key.bytes() == key
    }

    #[inline]
    pub(super) fn standing(&self, object: &Object) -> Standing {
        self.ledger.standing(&object.watch, &object.key, &object.fields)
    }

    pub fn is_purged(&self, object: &Object) -> bool {
        self.standing(object) == Standing::Purged
    }

    /// It takes effect at once, however much it covers. `sweep` frees the memory.
    pub fn purge<'a>(&self, order: &PurgeOrder, routes: impl Iterator<Item = &'a RouteCache>) {
        self.ledger.mark(&order.selectors(&routes.collect::<Vec<_>>()), order.soft);
        self.disk.iter().for_each(Disk::wake);
    }

    /// Lets go of what has been purged. It passes over every object, and holds no lock for longer than one takes.
    pub fn sweep(&self) {
        self.objects().filter(|object| self.is_purged(object)).for_each(|it| self.evict(&it));
    }

    /// Forgets one URL, as each of `routes` would have stored it.
    pub fn invalidate<'a>(&self, host: &[u8], target: &[u8], routes: impl Iterator<Item = &'a RouteCache>) {
        for target in spellings(target, routes) {
            self.ledger.invalidate(&[host, b"\n", &target].concat());
            self.invalidate_on_disk(url_hash(host, &target));
        }
    }

    /// A stamp ends with the process, so what the disk has takes a mark.
    pub(super) fn invalidate_on_disk(&self, url: u64) {
        if let Some(disk) = self.disk.as_ref().filter(|disk| disk.forget_url(url)) {
            self.ledger.mark(&[Selector::Url(url)], false);
            disk.wake();
        }
    }

    pub fn bytes(&self) -> usize {
        self.memory.used()
    }

    /// Whether fills have taken less than half of the memory that stored objects leave them.
    pub fn has_memory_to_spare(&self) -> bool {
        (self.bytes() as f64) < self.memory.limit() as f64 * (1.0 + STORED_SHARE) / 2.0
    }

    pub fn entries(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = Arc<Object>> {
        self.slots.iter().filter_map(|(_, slot)| if let Slot::Object(object, _) = slot { Some(object) } else { None })
    }

    /// For what the origin has sent.
    pub(super) fn store(&self, object: &Arc<Object>) {
        if !self.is_purged(object) {
            self.insert(object);
            self.note_variants(&object.key, &object.policy.vary);
            self.disk.iter().for_each(|disk| disk.note_fetch(object));
        }
    }

    pub(super) fn insert(&self, object: &Arc<Object>) {
        self.slots.insert(self.hash(object.key.bytes()), Slot::Object(object.clone(), object.weight()));
    }

    /// Leads the requests for a URL to their variants.
    pub(super) fn note_variants(&self, key: &CacheKey, names: &[String]) {
        let hash = self.hash(key.primary());
        if !names.is_empty() && !matches!(self.slots.peek(&hash), Some(Slot::Varies(known)) if known.0 == *names) {
            let lease = self.memory.charge(NOTE_BYTES + object::weight_of(names));
            self.slots.insert(hash, Slot::Varies(Arc::new((names.to_vec(), lease))));
        }
    }

    /// `grown` has gained a coding, and with it any object that a 304 has put in its place.
    pub(super) fn note_growth(&self, grown: &Object) {
        let Some(object) = self.get(grown.key.bytes()) else { return };
        self.slots.entry(&self.hash(object.key.bytes()), Some(Duration::ZERO), |_, slot| {
            if let Slot::Object(object, weight) = slot {
                *weight = object.weight();
            }
            EntryAction::Retain(())
        });
        self.disk.iter().for_each(|disk| disk.note_growth(&object));
    }

    /// Those who wait for a fill of it stop waiting.
    pub(super) fn mark_uncacheable(&self, key: &CacheKey, reason: Uncacheable, now: Micros) {
        let hash = self.hash(key.bytes());
        match self.slots.peek(&hash) {
            Some(Slot::Varies(_)) => {}
            Some(Slot::Object(object, _)) if !self.is_purged(&object) => {
                if object.freshness(now) != Freshness::Fresh
                    && !(reason == Uncacheable::ForOneClient && object.is_of_use(now))
                {
                    self.pass(key, reason, now);
                }
            }
            // An origin that has ignored a range is not asked for another.
            Some(Slot::Pass(known, until))
                if until > now + PASS_FOR / 2 && (known == reason || known != Uncacheable::InOnePiece) => {}
            _ => self.pass(key, reason, now),
        }
    }

    fn pass(&self, key: &CacheKey, reason: Uncacheable, now: Micros) {
        let hash = self.hash(key.bytes());
        self.slots.insert(hash, Slot::Pass(reason, now + PASS_FOR));
        self.locks.give_up(hash);
        if reason != Uncacheable::ForOneClient {
            self.disk.iter().for_each(|disk| disk.forget(key));
        }
    }

    /// For an object that its origin no longer has.
    pub fn discard(&self, object: &Arc<Object>) {
        self.evict(object);
        self.disk.iter().for_each(|disk| disk.forget(&object.key));
    }

    fn evict(&self, object: &Arc<Object>) {
        self.slots.remove_if(
            &self.hash(object.key.bytes()),
            |slot| matches!(slot, Slot::Object(stored, _) if Arc::ptr_eq(stored, object)),
        );
    }

    pub(super) fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }
}
