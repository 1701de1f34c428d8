//! The node's clock.

use std::time::{Instant, SystemTime};

use crate::engine::{Micros, micros};

/// Unix time that never steps: the wall clock is read once, and a monotonic one from then on.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    started_at: Micros,
}

impl Clock {
    pub fn start() -> Self {
        Clock { started: Instant::now(), started_at: SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros) }
    }

    pub fn uptime(&self) -> std::time::Duration {
        self.started.elapsed()
    }

    pub fn now(&self) -> Micros {
        self.at(Instant::now())
    }

    #[inline]
    pub fn at(&self, instant: Instant) -> Micros {
        self.started_at + micros(instant.saturating_duration_since(self.started))
    }
}
