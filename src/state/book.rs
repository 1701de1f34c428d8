//! Operators' orders that last, in `state_dir`, in Redis and in an upgrade's hand-over. This is format version 1.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::file;
use crate::engine::{Fingerprint, Micros};

const VERSION: u32 = 1;
/// Removals are remembered too, until they would have expired.
pub const MAX_RECORDS: usize = 2048;

/// It names the book's file, and its key in Redis.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum BookKind {
    /// Emergency rules.
    Rules,
    /// The shield's mode, and revoked keys.
    Orders,
}

/// The last word on each name.
#[derive(Clone, Serialize, Deserialize)]
pub struct OrderBook {
    version: u32,
    /// The newest first.
    pub rules: Vec<OrderRecord>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OrderRecord {
    pub name: String,
    /// What was ordered. A rule has the keys of one in the configuration. `None` once it is removed.
    pub rule: Option<Json>,
    pub signature: Option<RuleSignature>,
    pub until: Micros,
    /// Until then an older record of this name could still be in force on a node that has missed this one.
    pub forget_at: Micros,
    /// Of two records with one name, every node and Redis keep the one that is greater here.
    pub stamp: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleSignature {
    /// Holds clients' text.
    pub description: String,
    pub fingerprint: Fingerprint,
}

impl BookKind {
    pub fn path(self, folder: &Path) -> PathBuf {
        folder.join(self.into_str()).with_extension("json")
    }
}

impl OrderRecord {
    /// For a clock that is ahead by `by`.
    pub fn shifted(self, by: i64) -> Self {
        let (until, forget_at) = (self.until.saturating_add_signed(by), self.forget_at.saturating_add_signed(by));
        OrderRecord { until, forget_at, ..self }
    }
}

impl Default for OrderBook {
    fn default() -> Self {
        OrderBook { version: VERSION, rules: Vec::new() }
    }
}

impl OrderBook {
    pub fn open(path: &Path) -> Option<Self> {
        file::open(path, "the orders in it are lost", |json| file::parse_versioned(json, VERSION))
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        file::replace(path, |out| Ok(serde_json::to_writer_pretty(out, self)?)).map(drop)
    }

    pub fn get(&self, name: &str) -> Option<&OrderRecord> {
        self.rules.iter().find(|record| record.name == name)
    }

    pub fn in_force(&self, now: Micros) -> impl Iterator<Item = (&OrderRecord, &Json)> {
        self.rules
            .iter()
            .filter(move |record| now < record.until)
            .filter_map(|record| Some((record, record.rule.as_ref()?)))
    }

    /// Takes in records from anywhere, and forgets what is over. True if any of them was news.
    pub fn merge(&mut self, records: impl IntoIterator<Item = OrderRecord>, now: Micros) -> bool {
        let mut is_changed = false;
        self.rules.retain(|record| now < record.forget_at);
        for record in records.into_iter().filter(|record| now < record.forget_at) {
            if self.get(&record.name).is_none_or(|known| record.stamp > known.stamp) {
                self.rules.retain(|known| known.name != record.name);
                self.rules.push(record);
                is_changed = true;
            }
        }
        self.rules.sort_by_key(|record| std::cmp::Reverse(record.stamp));
        // The oldest removals go first, so that no rule in force is lost to them.
        while self.rules.len() > MAX_RECORDS {
            let oldest = self.rules.iter().rposition(|record| record.rule.is_none() || now >= record.until);
            self.rules.remove(oldest.unwrap_or(MAX_RECORDS));
        }
        is_changed
    }

    /// An operator's word on a name, which overrules what is known of it. It is still to be merged.
    pub fn decree(&self, name: &str, rule: Option<Json>, until: Micros, now: Micros) -> OrderRecord {
        // Past every record, so that the newest rule comes first on a node whose clock is behind too.
        let newest = self.rules.first().map_or(0, |record| record.stamp);
        OrderRecord {
            name: name.to_owned(),
            rule,
            signature: None,
            until,
            forget_at: self.get(name).map_or(until, |known| until.max(known.forget_at)),
            // Chance keeps two such nodes from choosing the same stamp.
            stamp: now.max(newest.saturating_add(fastrand::u64(1..1000))),
        }
    }
}
