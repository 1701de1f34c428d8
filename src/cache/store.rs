//! The table of stored responses.

use std::sync::Arc;

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};

use super::key::{CacheKey, push_target};
use super::lock::FillLocks;
use super::memory::{Lease, Memory};
use super::object::{self, Freshness, Object};
use super::policy::Requester;
use super::purge::{Purge, Purges};
use crate::clock::Clock;
use crate::config::{self, RouteCache};
use crate::engine::{Micros, SECOND};
use crate::message::Header;

/// This much of `cache.memory`, or an eighth if that is less, is left for the allocator's part-used pages.
const ALLOCATOR_SLACK: usize = 12 << 20;
/// The share of the remainder that stored objects may take. The rest is for fills in progress, and for
/// evicted bodies that are still being sent.
const STORED_SHARE: f64 = 0.85;
/// The share of that which is for objects asked for more than once. New ones pass through the rest.
const PROVEN_SHARE: f64 = 0.9;
const TYPICAL_OBJECT: usize = 8 << 10;
/// How long a URL is known as uncacheable after its last such response.
pub(super) const PASS_FOR: Micros = 300 * SECOND;

#[derive(Debug, thiserror::Error)]
#[error("cannot set up the cache: {0}")]
pub struct SetupError(Box<dyn std::error::Error + Send + Sync>);

pub struct Cache {
    slots: quick_cache::sync::Cache<u64, Slot, BySize, ahash::RandomState>,
    hasher: ahash::RandomState,
    pub(super) memory: Arc<Memory>,
    pub(super) purges: Purges,
    pub(super) locks: FillLocks,
    pub(super) max_object: usize,
    pub(super) clock: Clock,
}

#[derive(Clone)]
enum Slot {
    Object(Arc<Object>),
    /// The response varies by these request headers, and each variant has a slot of its own.
    Varies(Arc<(Vec<String>, Lease)>),
    /// The last response could not be stored, so until then nobody waits for another's fill.
    Pass(Micros),
}

#[derive(Clone)]
struct BySize;

impl Weighter<u64, Slot> for BySize {
    fn weight(&self, _: &u64, slot: &Slot) -> u64 {
        match slot {
            Slot::Object(object) => object.weight() as u64,
            Slot::Varies(varies) => varies.1.bytes() as u64,
            Slot::Pass(_) => object::OVERHEAD as u64 / 2,
        }
    }
}

/// What the cache has for a request.
pub(super) enum Found {
    Object(Arc<Object>),
    Uncacheable,
    Nothing,
}

impl Cache {
    /// Pingora wants its storage to live for ever, so make only one.
    pub fn leak(config: &config::Cache, clock: Clock) -> Result<&'static Self, SetupError> {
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
        Ok(Box::leak(Box::new(Cache {
            slots: quick_cache::sync::Cache::with_options(
                options,
                BySize,
                ahash::RandomState::new(),
                DefaultLifecycle::default(),
            ),
            hasher: ahash::RandomState::new(),
            memory: Memory::new(limit),
            purges: Purges::new(),
            locks: FillLocks::default(),
            max_object,
            clock,
        })))
    }

    /// If the URL is known to have variants, this also turns `key` into the key of the request's own.
    pub(super) fn find(&self, key: &mut CacheKey, headers: &[Header<'_>], requester: Requester, now: Micros) -> Found {
        let mut slot = self.slots.get(&self.hash(key.primary()));
        if let Some(Slot::Varies(varies)) = &slot {
            key.vary(&varies.0, headers);
            slot = self.slots.get(&self.hash(key.bytes()));
        } else {
            key.vary(&[], headers);
        }
        match slot {
            Some(Slot::Object(object)) if self.holds(&object, key.bytes()) && object.policy.may_answer(requester) => {
                Found::Object(object)
            }
            Some(Slot::Pass(until)) if now < until => Found::Uncacheable,
            _ => Found::Nothing,
        }
    }

    /// The object that is stored under exactly this key.
    pub(super) fn get(&self, key: &[u8]) -> Option<Arc<Object>> {
        match self.slots.get(&self.hash(key)) {
            Some(Slot::Object(object)) if self.holds(&object, key) => Some(object),
            _ => None,
        }
    }

    /// The whole key is compared, so that not even a collision of hashes serves the wrong page.
    fn holds(&self, object: &Arc<Object>, key: &[u8]) -> bool {
        if object.watch.is_purged() {
            self.evict(object);
            return false;
        }
        object.key.bytes() == key
    }

    /// A URL is purged as each of `routes` would have stored it. A prefix takes a pass over every object.
    pub fn purge<'a>(&self, purge: &Purge, routes: impl Iterator<Item = &'a RouteCache>) {
        if let Some(host) = purge.host.as_ref().filter(|_| !purge.prefix) {
            return self.invalidate(host.as_bytes(), purge.target.as_bytes(), routes);
        }
        for target in spellings(purge.target.as_bytes(), routes.filter(|_| !purge.prefix)) {
            let purge = Purge { target: String::from_utf8_lossy(&target).into_owned(), ..purge.clone() };
            self.purges.note_sweep(purge.clone());
            self.slots.retain(|_, slot| !matches!(slot, Slot::Object(object) if purge.covers(&object.key)));
        }
    }

    /// Forgets one URL, as each of `routes` would have stored it.
    pub fn invalidate<'a>(&self, host: &[u8], target: &[u8], routes: impl Iterator<Item = &'a RouteCache>) {
        for target in spellings(target, routes) {
            self.purges.stamp(&[host, b"\n", &target].concat());
        }
    }

    pub fn bytes(&self) -> usize {
        self.memory.used()
    }

    pub fn entries(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn store(&self, object: &Arc<Object>) {
        let primary = object.key.primary();
        // Before the slot that leads to it, or a request could find the variant empty and its lock free.
        self.slots.insert(self.hash(object.key.bytes()), Slot::Object(object.clone()));
        let names = &object.policy.vary;
        if !names.is_empty()
            && !matches!(self.slots.peek(&self.hash(primary)), Some(Slot::Varies(known)) if known.0 == *names)
        {
            let lease = self.memory.charge(object::OVERHEAD / 2 + object::weight_of(names));
            self.slots.insert(self.hash(primary), Slot::Varies(Arc::new((names.clone(), lease))));
        }
        // After the insert, so that a sweep either finds the object or is seen here.
        if self.purges.swept_since(&object.key, &object.watch) {
            self.evict(object);
        }
    }

    /// Also drops the stale object, unless the response may have been `for_one_client` alone.
    pub(super) fn mark_uncacheable(&self, key: &[u8], for_one_client: bool, now: Micros) {
        match self.slots.peek(&self.hash(key)) {
            Some(Slot::Varies(_)) => {}
            Some(Slot::Object(object)) if object.freshness(now) == Freshness::Fresh => {}
            Some(Slot::Object(object)) if for_one_client && object.is_of_use(now) => {}
            Some(Slot::Pass(until)) if until > now + PASS_FOR / 2 => {}
            _ => self.slots.insert(self.hash(key), Slot::Pass(now + PASS_FOR)),
        }
    }

    fn evict(&self, object: &Arc<Object>) {
        self.slots.remove_if(
            &self.hash(object.key.bytes()),
            |slot| matches!(slot, Slot::Object(stored) if Arc::ptr_eq(stored, object)),
        );
    }

    pub(super) fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }
}

/// A target as it is, and as each route's query rules leave it.
fn spellings<'a>(target: &[u8], routes: impl Iterator<Item = &'a RouteCache>) -> Vec<Vec<u8>> {
    let mut all = vec![target.to_vec()];
    let Some(mark) = memchr::memchr(b'?', target) else { return all };
    for options in routes {
        let mut kept = Vec::new();
        push_target(&mut kept, &target[..mark], Some(&target[mark + 1..]), Some(options));
        if !all.contains(&kept) {
            all.push(kept);
        }
    }
    all
}
