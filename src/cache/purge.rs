//! What has been purged, remembered well enough to catch every variant and every fill under way.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::key::CacheKey;
use crate::config::Fault;

const SHARDS: usize = 64;
/// Sweeps remembered for the fills that were under way. A fill older than all of them is dropped.
const MAX_SWEEPS: usize = 64;
const MAX_URL_BYTES: usize = 8192;

/// What to purge, on every scheme and port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Purge {
    /// In lower case. `None` is every host.
    pub host: Option<String>,
    pub target: String,
    pub prefix: bool,
}

impl Purge {
    pub fn everything() -> Self {
        Purge { host: None, target: "/".to_owned(), prefix: true }
    }

    /// A URL with or without its scheme, or a path alone.
    pub fn parse(text: &str, prefix: bool) -> Result<Self, Fault> {
        let fault = || {
            Fault::new(
                "this is not a URL",
                "write it like https://news.example/articles/1, or /articles/1 for every host",
            )
        };
        let text = text.trim().split('#').next().unwrap_or_default();
        let rest = match text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
            Some((scheme, rest))
                if ["http", "https"].contains(&&*scheme.to_ascii_lowercase()) && !rest.starts_with('/') =>
            {
                rest
            }
            Some(_) => return Err(fault()),
            None => text,
        };
        if rest.is_empty() || rest.len() > MAX_URL_BYTES {
            return Err(fault());
        }
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let host = Some(authority).filter(|authority| !authority.is_empty()).map(|authority| {
            let url = url::Url::parse(&format!("http://{authority}")).map_err(|_| fault())?;
            url.host_str().map(|host| host.trim_end_matches('.').to_owned()).ok_or_else(fault)
        });
        // As a browser would send it.
        const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS.add(b' ');
        let slash = if target.starts_with('/') { "" } else { "/" };
        Ok(Purge {
            host: host.transpose()?,
            target: format!("{slash}{}", percent_encoding::utf8_percent_encode(target, ESCAPED)),
            prefix,
        })
    }

    pub(super) fn covers(&self, key: &CacheKey) -> bool {
        let target = self.target.as_bytes();
        self.host.as_ref().is_none_or(|host| host.as_bytes() == key.host())
            && if self.prefix { key.target().starts_with(target) } else { key.target() == target }
    }
}

impl std::fmt::Display for Purge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.host.as_deref().unwrap_or_default(), self.target, if self.prefix { "*" } else { "" })
    }
}

type Shard = Mutex<HashMap<u64, Weak<Stamp>, ahash::RandomState>>;

/// Purges are numbered. Only a URL that is stored or being fetched has a stamp, so purging others,
/// which any client's POST does, costs no memory and takes nothing else along.
pub(super) struct Purges {
    count: AtomicU64,
    stamps: [Arc<Shard>; SHARDS],
    sweeps: Mutex<VecDeque<(u64, Purge)>>,
    hasher: ahash::RandomState,
}

/// The number of a URL's last purge. Its variants and fills share it, and it goes with the last of them.
struct Stamp {
    purged: AtomicU64,
    key: u64,
    shard: Arc<Shard>,
}

/// Tells whether a URL has been purged since the origin was asked for it.
#[derive(Clone)]
pub struct Watch {
    stamp: Arc<Stamp>,
    purges_before: u64,
}

impl Watch {
    pub fn is_purged(&self) -> bool {
        self.stamp.purged.load(SeqCst) > self.purges_before
    }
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

impl Purges {
    pub fn new() -> Self {
        Purges {
            count: AtomicU64::new(0),
            stamps: std::array::from_fn(|_| Arc::default()),
            sweeps: Mutex::default(),
            hasher: ahash::RandomState::new(),
        }
    }

    pub fn watch(&self, url: &[u8]) -> Watch {
        let (key, shard) = self.place_of(url);
        let mut stamps = shard.lock();
        let known = stamps.entry(key).or_default();
        let stamp =
            known.upgrade().unwrap_or_else(|| Arc::new(Stamp { purged: AtomicU64::new(0), key, shard: shard.clone() }));
        *known = Arc::downgrade(&stamp);
        Watch { stamp, purges_before: self.count.load(SeqCst) }
    }

    pub fn stamp(&self, url: &[u8]) {
        let (key, shard) = self.place_of(url);
        let stamp = shard.lock().get(&key).and_then(Weak::upgrade);
        if let Some(stamp) = stamp {
            stamp.purged.fetch_max(self.count.fetch_add(1, SeqCst) + 1, SeqCst);
        }
    }

    #[cfg(test)]
    pub fn watched(&self) -> usize {
        self.stamps.iter().map(|shard| shard.lock().len()).sum()
    }

    pub fn note_sweep(&self, purge: Purge) {
        let mut sweeps = self.sweeps.lock();
        if sweeps.len() == MAX_SWEEPS {
            sweeps.pop_front();
        }
        sweeps.push_back((self.count.fetch_add(1, SeqCst) + 1, purge));
    }

    pub fn swept_since(&self, key: &CacheKey, watch: &Watch) -> bool {
        let sweeps = self.sweeps.lock();
        let since = || sweeps.iter().filter(|(number, _)| *number > watch.purges_before);
        since().count() == MAX_SWEEPS || since().any(|(_, purge)| purge.covers(key))
    }

    fn place_of(&self, url: &[u8]) -> (u64, &Arc<Shard>) {
        let key = self.hasher.hash_one(url);
        (key, &self.stamps[key as usize % SHARDS])
    }
}
