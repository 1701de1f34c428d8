//! What is worth a write. A response is when it is asked for a second time, so that a flood of one-time URLs
//! neither wears the disk nor pushes out what is in use.

use super::index::BLOCK;
use crate::engine::{Micros, SECOND};

/// A quiet site gets this much written at first sight, or a sixty-fourth of the disk, in each such period.
const FIRST_SIGHT: (u64, Micros) = (8 << 20, 600 * SECOND);

pub struct Admission {
    pub seen: Seen,
    allowance: u64,
    full_allowance: u64,
    renewed_at: Micros,
    /// Only new records push old ones out, so only they earn the right to write old ones anew.
    rewrites: u64,
    size: u64,
}

/// The keys that have been seen lately, as fingerprints in sets of four.
pub struct Seen(Vec<[u16; 4]>);

impl Seen {
    pub fn new(keys: u64) -> Self {
        Seen(vec![[0; 4]; keys.div_ceil(4).max(1) as usize])
    }

    /// From now on it has.
    pub fn has_seen(&mut self, key: u64) -> bool {
        let (place, fingerprint) = (key as usize % self.0.len(), ((key >> 48) as u16).max(1));
        let set = &mut self.0[place];
        let has = set.contains(&fingerprint);
        if !has {
            *set = [fingerprint, set[0], set[1], set[2]];
        }
        has
    }
}

impl Admission {
    pub fn new(size: u64, now: Micros) -> Self {
        let (places, allowance) = ((size >> 10).clamp(1 << 18, 1 << 22), FIRST_SIGHT.0.min(size / 64));
        let seen = Seen::new(places);
        Admission { seen, allowance, full_allowance: allowance, renewed_at: now, rewrites: 0, size }
    }

    pub fn admits(&mut self, key: u64, bytes: u64, now: Micros) -> bool {
        if now >= self.renewed_at + FIRST_SIGHT.1 {
            (self.allowance, self.renewed_at) = (self.full_allowance, now);
        }
        self.seen.has_seen(key) || spend(&mut self.allowance, bytes)
    }

    pub fn may_rewrite(&mut self, bytes: u64) -> bool {
        spend(&mut self.rewrites, bytes)
    }

    pub fn note_new_record(&mut self, bytes: u64) {
        self.rewrites = (self.rewrites + bytes).min(self.size / 2);
    }
}

fn spend(credit: &mut u64, bytes: u64) -> bool {
    credit.checked_sub(bytes.next_multiple_of(BLOCK)).map(|left| *credit = left).is_some()
}
