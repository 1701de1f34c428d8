//! Where each record lies. It is ordered, so that a URL's variants and slices are neighbours.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64;

use crate::cache::key::CacheKey;
use crate::cache::ledger::url_hash;
use crate::engine::{Micros, SECOND};

/// Records start at multiples of this, which bounds their number, and keeps a torn write from harming a neighbour.
pub const BLOCK: u64 = 4096;
pub const ENTRY_BYTES: usize = 32;

#[derive(Default)]
pub struct Index {
    places: BTreeMap<Name, Place>,
    pub segments: BTreeMap<u32, Arc<File>>,
    pub state: State,
    pub trusts_inherited: bool,
    /// Goes into each record's checksum, so that none of a folder's earlier life passes.
    pub seed: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    /// The files may hold more than is listed.
    #[default]
    Unknown,
    Complete,
    /// The files are another process's.
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub url: u64,
    pub key: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub segment: u32,
    pub block: u32,
    pub length: u32,
    /// In Unix seconds.
    pub written: u32,
    /// For a note of what a URL varies by, a hash of that. For an object, 0.
    pub varies: u32,
    pub is_inherited: bool,
}

impl Name {
    pub fn of(key: &CacheKey) -> Self {
        Name { url: url_hash(key.host(), key.target()), key: xxh3_64(key.bytes()) }
    }
}

impl Place {
    pub fn offset(&self) -> u64 {
        u64::from(self.block) * BLOCK
    }

    pub fn written_at(&self) -> Micros {
        u64::from(self.written) * SECOND
    }

    /// As a segment's list has it.
    pub fn entry(&self, name: Name) -> Vec<u8> {
        let mut entry = Vec::with_capacity(ENTRY_BYTES);
        [name.url, name.key].into_iter().for_each(|word| entry.put_u64_le(word));
        [self.block, self.length, self.written, self.varies].into_iter().for_each(|word| entry.put_u32_le(word));
        entry
    }

    pub fn from_entry(entry: &[u8; ENTRY_BYTES], segment: u32) -> (Name, Place) {
        let mut entry = &entry[..];
        let name = Name { url: entry.get_u64_le(), key: entry.get_u64_le() };
        let [block, length, written, varies] = std::array::from_fn(|_| entry.get_u32_le());
        (name, Place { segment, block, length, written, varies, is_inherited: true })
    }
}

impl Index {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn get(&self, name: Name) -> Option<Place> {
        self.places.get(&name).copied()
    }

    /// A record that may be served, and its file.
    pub fn usable(&self, name: Name) -> Option<(Place, &Arc<File>)> {
        let place = self.get(name).filter(|place| self.trusts_inherited || !place.is_inherited)?;
        Some((place, self.segments.get(&place.segment)?))
    }

    pub fn names_of(&self, url: u64) -> impl Iterator<Item = Name> {
        self.places.range(Name { url, key: 0 }..=Name { url, key: u64::MAX }).map(|(name, _)| *name)
    }

    /// True if the name is new.
    pub fn insert(&mut self, name: Name, place: Place) -> bool {
        self.places.insert(name, place).is_none()
    }

    /// For a record that is older than those that are listed.
    pub fn insert_older(&mut self, name: Name, place: Place) {
        self.places.entry(name).or_insert(place);
    }

    pub fn remove(&mut self, name: Name) {
        self.places.remove(&name);
    }

    /// Unless the name has a newer record by now.
    pub fn remove_at(&mut self, name: Name, gone: Place) {
        if self.get(name).is_some_and(|place| (place.segment, place.block) == (gone.segment, gone.block)) {
            self.remove(name);
        }
    }

    pub fn remove_url(&mut self, url: u64) {
        for name in self.names_of(url).collect::<Vec<_>>() {
            self.remove(name);
        }
    }

    /// Returns what it held, to be dropped without the lock.
    pub fn shut(&mut self, state: State) -> Index {
        std::mem::replace(self, Index { state, trusts_inherited: self.trusts_inherited, ..Index::default() })
    }
}
