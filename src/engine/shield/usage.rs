//! How much a client has asked of late.

use std::hash::Hash;

use super::tick::since;
use crate::engine::table::{Entry, Table};
use crate::engine::time::Micros;

/// In seconds. A request's weight falls to a third in this time.
const MEMORY: f32 = 10.0;
const MAX_CLIENTS: usize = 131_072;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    requests: f32,
    at: Micros,
}

impl Usage {
    /// Counts a request, and returns the sum.
    pub fn note(&mut self, now: Micros) -> f32 {
        *self = Usage { requests: self.at(now) + 1.0, at: now };
        self.requests
    }

    pub fn at(&self, now: Micros) -> f32 {
        self.requests * (-since(self.at, now) as f32 / MEMORY).exp()
    }
}

impl Entry for Usage {
    fn worth(&self, now: Micros) -> f32 {
        self.at(now) - 0.1
    }
}

/// For clients whose standing is given, and who so have no history to keep it in.
pub struct Usages(Table<Usage>, ahash::RandomState);

impl Usages {
    pub fn new() -> Self {
        Usages(Table::new(MAX_CLIENTS), ahash::RandomState::new())
    }

    pub fn note(&self, client: impl Hash, now: Micros) -> f32 {
        self.0.upsert(self.1.hash_one(client), now, Usage::default, |usage| usage.note(now)).unwrap_or(0.0)
    }
}
