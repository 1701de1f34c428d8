//! Keeps requests away from a Redis that is down, or from the part of a cluster that is.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::IntGauge;
use redis::RedisError;
use tokio::sync::Notify;

use super::shard::Shard;

const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

pub struct Breaker {
    up: AtomicBool,
    /// The primaries that are down while others are up.
    lost: Mutex<Vec<Shard>>,
    gauge: IntGauge,
    suspected: Notify,
    complained: Mutex<Option<Instant>>,
}

impl Breaker {
    pub fn new(gauge: IntGauge) -> Self {
        let (up, lost, suspected, complained) = Default::default();
        Breaker { up, lost, gauge, suspected, complained }
    }

    /// Whether any of it is.
    pub fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub fn is_whole(&self) -> bool {
        self.gauge.get() == 1
    }

    /// Whether the keys with this hash tag lie on a primary that is down.
    pub fn has_lost(&self, tag: impl Fn() -> String) -> bool {
        self.lost.lock().iter().any(|shard| shard.holds(&tag()))
    }

    pub fn lost(&self) -> Vec<Shard> {
        self.lost.lock().clone()
    }

    /// A charge has failed. That stops no other: the probes say whether there is an outage.
    pub fn note_failure(&self, error: &RedisError) {
        self.suspect();
        // A probe fails with these too, and the outage is logged.
        let is_outage = error.is_io_error() || matches!(error.code(), Some("READONLY" | "OOM" | "LOADING"));
        let mut complained = self.complained.lock();
        if !is_outage && complained.is_none_or(|at| at.elapsed() > COMPLAIN_EVERY) {
            *complained = Some(Instant::now());
            tracing::warn!("Redis refused a charge, so this node's own limits applied to it: {error}");
        }
    }

    /// Asks for a probe now.
    pub fn suspect(&self) {
        self.suspected.notify_one();
    }

    pub async fn suspected(&self) {
        self.suspected.notified().await;
    }

    pub fn set_up(&self, lost: Vec<Shard>) {
        let is_whole = lost.is_empty();
        *self.lost.lock() = lost;
        self.up.store(true, Relaxed);
        self.gauge.set(is_whole.into());
    }

    pub fn set_down(&self) {
        self.up.store(false, Relaxed);
        self.gauge.set(0);
        self.lost.lock().clear();
    }
}
