//! A sharded table with a hard size. When it is full, what is worth least goes first.

use hashbrown::HashTable;
use parking_lot::Mutex;

use super::time::{Micros, SECOND};

const MAX_SHARDS: usize = 256;
/// A small table is not split, so that "worth least" is judged among all its entries.
const MIN_SHARD_CAPACITY: usize = 2048;

pub trait Entry {
    /// Zero or less: it can be forgotten with no effect. Infinite: it is never pushed out.
    fn worth(&self, now: Micros) -> f32;

    /// How many places it takes.
    fn weight(&self) -> usize {
        1
    }
}

/// Keys are hashes made with a per-process secret, so clients cannot aim at a shard or an entry.
pub struct Table<V> {
    shards: Box<[Padded<V>]>,
    shard_capacity: usize,
}

#[repr(align(128))]
struct Padded<V>(Mutex<Shard<V>>);

/// Entries lie densely beside a small index, and leave only in sweeps. That keeps an entry's cost
/// near its own size, where a plain hash map can cost more than twice that.
struct Shard<V> {
    entries: Vec<(u64, V)>,
    index: HashTable<u32>,
    weight: usize,
    /// A shard that is full of entries that cannot go is not swept again before this.
    next_sweep: Micros,
}

impl<V: Entry> Table<V> {
    pub fn new(capacity: usize) -> Self {
        let shards = 1 << (capacity / MIN_SHARD_CAPACITY).clamp(1, MAX_SHARDS).ilog2();
        let shard =
            |_| Padded(Mutex::new(Shard { entries: Vec::new(), index: HashTable::new(), weight: 0, next_sweep: 0 }));
        Table { shards: (0..shards).map(shard).collect(), shard_capacity: (capacity / shards).max(1) }
    }

    /// Runs `action` on the entry, if there is one.
    pub fn with<R>(&self, key: u64, action: impl FnOnce(&mut V) -> R) -> Option<R> {
        let mut shard = self.shard(key).lock();
        let at = shard.find(key)?;
        Some(shard.apply(at, action))
    }

    /// Runs `action` on the entry, making it first if need be. `None` means that the table is full
    /// of entries that cannot go.
    pub fn upsert<R>(
        &self,
        key: u64,
        now: Micros,
        make: impl FnOnce() -> V,
        action: impl FnOnce(&mut V) -> R,
    ) -> Option<R> {
        let mut shard = self.shard(key).lock();
        if shard.weight > self.shard_capacity {
            shard.sweep(self.shard_capacity, now);
        }
        let at = match shard.find(key) {
            Some(at) => at,
            None => {
                if shard.weight >= self.shard_capacity || shard.entries.len() == shard.entries.capacity() {
                    shard.sweep(self.shard_capacity, now);
                }
                if shard.weight >= self.shard_capacity {
                    return None;
                }
                shard.push(key, make())
            }
        };
        Some(shard.apply(at, action))
    }

    /// Visits every entry that still means something, one shard at a time.
    pub fn visit(&self, now: Micros, mut visitor: impl FnMut(&V)) {
        for shard in &self.shards {
            for (_, value) in shard.0.lock().entries.iter().filter(|(_, value)| value.worth(now) > 0.0) {
                visitor(value);
            }
        }
    }

    /// Drops every entry that is not wanted.
    pub fn retain(&self, mut is_wanted: impl FnMut(&V) -> bool) {
        for shard in &self.shards {
            let mut shard = shard.0.lock();
            shard.entries.retain(|(_, value)| is_wanted(value));
            shard.weight = shard.entries.iter().map(|(_, value)| value.weight()).sum();
            shard.reindex();
        }
    }

    /// The places that are taken.
    pub fn weight(&self) -> usize {
        self.shards.iter().map(|shard| shard.0.lock().weight).sum()
    }

    /// The bytes that entries and indexes hold.
    #[cfg(test)]
    pub fn allocated(&self) -> usize {
        let bytes = |shard: &Shard<V>| shard.entries.capacity() * size_of::<(u64, V)>() + shard.index.allocation_size();
        self.shards.iter().map(|shard| bytes(&shard.0.lock())).sum()
    }

    fn shard(&self, key: u64) -> &Mutex<Shard<V>> {
        // The index uses the key's lowest and highest bits.
        &self.shards[(key >> 32) as usize & (self.shards.len() - 1)].0
    }
}

impl<V: Entry> Shard<V> {
    fn find(&self, key: u64) -> Option<usize> {
        self.index.find(key, |at| self.entries[*at as usize].0 == key).map(|at| *at as usize)
    }

    fn apply<R>(&mut self, at: usize, action: impl FnOnce(&mut V) -> R) -> R {
        let value = &mut self.entries[at].1;
        self.weight -= value.weight();
        let result = action(value);
        self.weight += value.weight();
        result
    }

    fn push(&mut self, key: u64, value: V) -> usize {
        let at = self.entries.len();
        self.weight += value.weight();
        self.entries.push((key, value));
        self.index.insert_unique(key, at as u32, |at| self.entries[*at as usize].0);
        at
    }

    /// Drops what has run out and, if the shard was full, the eighth that is worth least. It leaves
    /// room for many inserts, so each pays for a constant share of a sweep.
    fn sweep(&mut self, capacity: usize, now: Micros) {
        let full = self.weight >= capacity;
        if full && now < self.next_sweep {
            return;
        }
        self.entries.retain(|(_, value)| value.worth(now) > 0.0);
        self.weight = self.entries.iter().map(|(_, value)| value.weight()).sum();
        let target = capacity - capacity.div_ceil(8);
        if full && self.weight > target {
            self.entries.sort_by_cached_key(|(_, value)| std::cmp::Reverse(value.worth(now).to_bits()));
            while self.weight > target
                && let Some((_, value)) = self.entries.pop_if(|(_, value)| value.worth(now).is_finite())
            {
                self.weight -= value.weight();
            }
            if self.weight > target {
                self.next_sweep = now + SECOND;
            }
        }
        let len = self.entries.len();
        self.entries.reserve_exact((len / 4).max(8).min(capacity.saturating_sub(len)));
        self.reindex();
    }

    fn reindex(&mut self) {
        self.index.clear();
        for (at, (key, _)) in self.entries.iter().enumerate() {
            self.index.insert_unique(*key, at as u32, |at| self.entries[*at as usize].0);
        }
    }
}
