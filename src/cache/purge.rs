//! What has been purged, remembered well enough to catch every variant and every fill under way.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::locator::Locator;
use crate::config::Fault;

/// A URL's purge is stamped in two of these. One that shares both with other purged URLs is fetched
/// once more than it had to be.
const STAMPS: usize = 1 << 16;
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

    pub(super) fn covers(&self, locator: &Locator) -> bool {
        let target = self.target.as_bytes();
        self.host.as_ref().is_none_or(|host| host.as_bytes() == locator.host())
            && if self.prefix { locator.target().starts_with(target) } else { locator.target() == target }
    }
}

impl std::fmt::Display for Purge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.host.as_deref().unwrap_or_default(), self.target, if self.prefix { "*" } else { "" })
    }
}

/// Purges are numbered. An object knows how many there had been when it was asked for.
pub(super) struct Purges {
    count: AtomicU64,
    stamps: Box<[AtomicU64]>,
    sweeps: Mutex<VecDeque<(u64, Purge)>>,
    hasher: ahash::RandomState,
}

impl Purges {
    pub fn new() -> Self {
        Purges {
            count: AtomicU64::new(0),
            stamps: (0..STAMPS).map(|_| AtomicU64::new(0)).collect(),
            sweeps: Mutex::default(),
            hasher: ahash::RandomState::new(),
        }
    }

    pub fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    pub fn stamp(&self, url: &[u8]) {
        let number = self.count.fetch_add(1, SeqCst) + 1;
        self.stamps_of(url).for_each(|stamp| _ = stamp.fetch_max(number, SeqCst));
    }

    pub fn stamped_since(&self, url: &[u8], before: u64) -> bool {
        self.count() > before && self.stamps_of(url).all(|stamp| stamp.load(SeqCst) > before)
    }

    pub fn note_sweep(&self, purge: Purge) {
        let mut sweeps = self.sweeps.lock();
        if sweeps.len() == MAX_SWEEPS {
            sweeps.pop_front();
        }
        sweeps.push_back((self.count.fetch_add(1, SeqCst) + 1, purge));
    }

    pub fn swept_since(&self, locator: &Locator, before: u64) -> bool {
        let sweeps = self.sweeps.lock();
        let since = || sweeps.iter().filter(|(number, _)| *number > before);
        since().count() == MAX_SWEEPS || since().any(|(_, purge)| purge.covers(locator))
    }

    fn stamps_of(&self, url: &[u8]) -> impl Iterator<Item = &AtomicU64> {
        let hash = self.hasher.hash_one(url);
        [hash, hash >> 32].into_iter().map(|half| &self.stamps[half as usize % STAMPS])
    }
}
