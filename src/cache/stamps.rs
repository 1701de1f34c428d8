//! When each URL was last written to. Only a URL that is stored or being fetched has a stamp, so a write to any
//! other, which any client can make, costs no memory and takes nothing else along.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

const SHARDS: usize = 64;

type Shard = Mutex<HashMap<u64, Weak<Stamp>, ahash::RandomState>>;

pub(super) struct Stamps {
    shards: [Arc<Shard>; SHARDS],
    hasher: ahash::RandomState,
}

/// A URL's variants and fills share it, and it goes with the last of them.
pub(super) struct Stamp {
    /// On the ledger's count.
    pub invalidated: AtomicU64,
    key: u64,
    shard: Arc<Shard>,
}

impl Drop for Stamp {
    fn drop(&mut self) {
        let mut shard = self.shard.lock();
        // The URL may have a new stamp by now.
        if shard.get(&self.key).is_some_and(|stamp| stamp.strong_count() == 0) {
            shard.remove(&self.key);
        }
    }
}

impl Stamps {
    pub fn new() -> Self {
        Stamps { shards: std::array::from_fn(|_| Arc::default()), hasher: ahash::RandomState::new() }
    }

    pub fn get(&self, url: &[u8]) -> Option<Arc<Stamp>> {
        let (key, shard) = self.place_of(url);
        shard.lock().get(&key).and_then(Weak::upgrade)
    }

    pub fn get_or_add(&self, url: &[u8]) -> Arc<Stamp> {
        let (key, shard) = self.place_of(url);
        let mut stamps = shard.lock();
        let known = stamps.entry(key).or_default();
        let new = || Arc::new(Stamp { invalidated: AtomicU64::new(0), key, shard: shard.clone() });
        let stamp = known.upgrade().unwrap_or_else(new);
        *known = Arc::downgrade(&stamp);
        stamp
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    fn place_of(&self, url: &[u8]) -> (u64, &Arc<Shard>) {
        let key = self.hasher.hash_one(url);
        (key, &self.shards[key as usize % SHARDS])
    }
}
