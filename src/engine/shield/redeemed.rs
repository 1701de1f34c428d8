//! The challenges that have earned their pass.

use crate::engine::table::{Entry, Table};
use crate::engine::time::Micros;

const MAX_REDEEMED: usize = 131_072;

/// Kept until its challenge would have expired. In a full table the oldest go first, so that filling it
/// shuts nobody out.
struct Until(Micros);

impl Entry for Until {
    fn worth(&self, now: Micros) -> f32 {
        self.0.saturating_sub(now) as f32
    }
}

pub struct Redeemed(Table<Until>);

impl Redeemed {
    pub fn new() -> Self {
        Redeemed(Table::new(MAX_REDEEMED))
    }

    pub fn contains(&self, challenge: u64) -> bool {
        self.0.with(challenge, |_| ()).is_some()
    }

    /// False if it was there already.
    pub fn insert(&self, challenge: u64, expires: Micros, now: Micros) -> bool {
        self.0.upsert(challenge, now, || Until(0), |until| std::mem::replace(&mut until.0, expires) == 0) == Some(true)
    }
}
