//! Counts an API key's requests, here and in the fleet.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::fleet::Fleet;

/// One key's allowed and refused requests. Kept by name across reloads.
#[derive(Default)]
pub struct KeyUse {
    /// Those that the fleet has not been told of.
    unreported: [AtomicU64; 2],
    /// The fleet's, as last heard, with what is on its way there.
    reported: Mutex<[u64; 2]>,
    pub(super) next_look: AtomicU64,
}

impl KeyUse {
    pub fn count(&self, allowed: bool) {
        self.unreported[usize::from(!allowed)].fetch_add(1, Relaxed);
    }

    pub fn counts(&self) -> [u64; 2] {
        let reported = self.reported.lock();
        [0, 1].map(|at| reported[at].saturating_add(self.unreported[at].load(Relaxed)))
    }

    pub(super) fn has_news(&self) -> bool {
        self.unreported.iter().any(|count| count.load(Relaxed) > 0)
    }

    fn take_news(&self) -> [u64; 2] {
        let mut reported = self.reported.lock();
        let news = self.unreported.each_ref().map(|count| count.swap(0, Relaxed));
        *reported = [0, 1].map(|at| reported[at].saturating_add(news[at]));
        news
    }

    fn put_back(&self, news: [u64; 2]) {
        let mut reported = self.reported.lock();
        for at in [0, 1] {
            reported[at] = reported[at].saturating_sub(news[at]);
            self.unreported[at].fetch_add(news[at], Relaxed);
        }
    }
}

/// Tells the fleet of these keys' use, and learns its counts.
pub async fn exchange(fleet: &Fleet, keys: &[(&str, &KeyUse)]) {
    let news: Vec<_> = keys.iter().map(|(name, used)| (*name, used.take_news())).collect();
    match fleet.add_key_use(&news).await {
        Some(counts) => keys.iter().zip(counts).for_each(|((_, used), counts)| *used.reported.lock() = counts),
        None => keys.iter().zip(news).for_each(|((_, used), (_, news))| used.put_back(news)),
    }
}
