//! Bounds on what requests may hold across all workers. A cap may change at any reload.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use prometheus::IntGauge;

use crate::telemetry::Metrics;

pub struct Semaphores {
    pub(super) tarpit: Semaphore,
    /// Requests that leaky buckets hold.
    pub(super) paced: Semaphore,
    /// Bodies that reach an origin as they come, before much of them is here.
    pub(super) streamed_uploads: Semaphore,
    /// Requests to origins that have no client: refreshes, and fills whose client has left.
    pub(super) background: Semaphore,
}

impl Semaphores {
    pub fn new(metrics: &Metrics) -> Arc<Self> {
        let (paced, streamed_uploads, background) = Default::default();
        let tarpit =
            Semaphore(Arc::new(Taken { count: AtomicUsize::new(0), gauge: Some(metrics.tarpit_held.clone()) }));
        Arc::new(Semaphores { tarpit, paced, streamed_uploads, background })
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
