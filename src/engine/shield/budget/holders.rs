//! Who holds an upstream's places, and which requests have held them long.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::engine::time::{Micros, SECOND};

pub const REMEMBERED_FOR: Micros = 60 * SECOND;
const MAX_REMEMBERED: usize = 16_384;

#[derive(Default)]
pub struct Holders {
    /// Each client's requests, in flight or waiting.
    pub open: HashMap<u64, usize, ahash::RandomState>,
    /// Hashes of the paths and clients of long requests, and until when each counts.
    pub long: HashMap<u64, Micros, ahash::RandomState>,
    pub long_flights: usize,
    pub reserved_until: Micros,
    /// The ids of the last flights that were displaced, and how many since an answer came in time. An origin that
    /// has hung is sent no more for them.
    pub displaced: Vec<u64>,
    pub in_vain: usize,
    pub has_news: bool,
}

impl Holders {
    pub fn opened(&mut self, client: u64) {
        *self.open.entry(client).or_default() += 1;
    }

    pub fn closed(&mut self, client: u64) {
        if let Entry::Occupied(mut open) = self.open.entry(client) {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
    }

    pub fn answered_in_time(&mut self) {
        self.in_vain = 0;
    }

    pub fn remember(&mut self, key: u64, now: Micros) {
        if self.long.len() < MAX_REMEMBERED || self.long.contains_key(&key) {
            self.long.insert(key, now + REMEMBERED_FOR);
        }
    }
}
