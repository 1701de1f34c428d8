//! Bounds on what requests may hold across all workers. A cap may change at any reload.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ipnet::IpNet;
use parking_lot::Mutex;
use prometheus::IntGauge;

use crate::telemetry::Metrics;

pub struct Semaphores {
    pub(super) tarpit: Semaphore,
    /// Requests that leaky buckets hold.
    pub(super) paced: Semaphore,
    /// Bodies that reach an origin as they come: from their first byte, and because they come fast.
    pub(super) streamed_uploads: Semaphore,
    pub(super) fast_uploads: Semaphore,
    /// Requests to origins that have no client: refreshes, and fills whose client has left.
    pub(super) background: Semaphore,
    /// Requests on `long_lived` routes.
    pub(super) long_lived: KeyedSemaphore,
    /// Requests that wait for their client's assets in flight.
    pub(super) waiting_assets: KeyedSemaphore,
}

impl Semaphores {
    pub fn new(metrics: &Metrics) -> Arc<Self> {
        let (paced, streamed_uploads, fast_uploads, background, long_lived, waiting_assets) = Default::default();
        let tarpit =
            Semaphore(Arc::new(Taken { count: AtomicUsize::new(0), gauge: Some(metrics.tarpit_held.clone()) }));
        Arc::new(Semaphores { tarpit, paced, streamed_uploads, fast_uploads, background, long_lived, waiting_assets })
    }
}

#[derive(Default)]
pub struct Semaphore(Arc<Taken>);

/// Given back when it is dropped.
pub struct SemaphorePermit(Arc<Taken>);

#[derive(Default)]
struct Taken {
    count: AtomicUsize,
    gauge: Option<IntGauge>,
}

impl Semaphore {
    pub fn try_acquire(&self, cap: usize) -> Option<SemaphorePermit> {
        self.0.count.fetch_update(Relaxed, Relaxed, |count| (count < cap).then_some(count + 1)).ok()?;
        if let Some(gauge) = &self.0.gauge {
            gauge.inc();
        }
        Some(SemaphorePermit(self.0.clone()))
    }
}

impl Drop for SemaphorePermit {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, Relaxed);
        if let Some(gauge) = &self.0.gauge {
            gauge.dec();
        }
    }
}

/// An API key by its index, or else a client's network.
type Holder = Result<usize, IpNet>;

/// A count for each holder. It has an entry only for those with a request open, so the connections bound it.
#[derive(Clone, Default)]
pub struct KeyedSemaphore(Arc<Mutex<HashMap<Holder, usize, ahash::RandomState>>>);

/// Given back when it is dropped.
pub struct KeyedPermit(Box<(KeyedSemaphore, Holder)>);

impl KeyedSemaphore {
    pub fn try_acquire(&self, holder: Holder, cap: usize) -> Option<KeyedPermit> {
        let mut counts = self.0.lock();
        let count = Some(counts.entry(holder).or_default()).filter(|count| **count < cap)?;
        *count += 1;
        Some(KeyedPermit(Box::new((self.clone(), holder))))
    }
}

impl Drop for KeyedPermit {
    fn drop(&mut self) {
        let (semaphore, holder) = &*self.0;
        if let Entry::Occupied(mut count) = semaphore.0.lock().entry(*holder) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
