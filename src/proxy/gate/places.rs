//! A count with a cap that may change at any reload.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use prometheus::IntGauge;

pub struct Semaphore(Arc<Taken>);

/// One taken place, given back when it is dropped.
pub struct Place(Arc<Taken>);

struct Taken {
    count: AtomicUsize,
    gauge: Option<IntGauge>,
}

impl Semaphore {
    pub fn new(gauge: Option<IntGauge>) -> Self {
        Semaphore(Arc::new(Taken { count: AtomicUsize::new(0), gauge }))
    }

    pub fn take(&self, cap: usize) -> Option<Place> {
        self.0.count.fetch_update(Relaxed, Relaxed, |count| (count < cap).then_some(count + 1)).ok()?;
        self.0.gauge.iter().for_each(IntGauge::inc);
        Some(Place(self.0.clone()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, Relaxed);
        self.0.gauge.iter().for_each(IntGauge::dec);
    }
}
