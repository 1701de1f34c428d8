//! Counts an API key's requests.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One key's requests on this node since it started. Kept by name across reloads.
#[derive(Default)]
pub struct KeyUse {
    pub(super) allowed: AtomicU64,
    pub(super) refused: AtomicU64,
    pub(super) next_look: AtomicU64,
}

impl KeyUse {
    pub fn count(&self, allowed: bool) {
        (if allowed { &self.allowed } else { &self.refused }).fetch_add(1, Relaxed);
    }

    pub fn requests(&self) -> u64 {
        self.allowed.load(Relaxed) + self.refused.load(Relaxed)
    }
}
