//! The node's clock.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use crate::engine::{Micros, SECOND, micros, timestamp};

/// A smaller difference from the system's clock is not followed.
const MIN_STEP: Micros = SECOND;

/// Unix time that never steps: the wall clock is read once, and a monotonic one from then on. When the system's
/// clock is set, the times that leave the process or enter it are moved by the difference.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    started_at: Micros,
    drift: &'static AtomicI64,
}

impl Clock {
    pub fn start() -> Self {
        Clock { started: Instant::now(), started_at: system_time(), drift: Box::leak(Box::default()) }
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

    /// How far the system's clock is ahead of this one.
    #[inline]
    pub fn drift(&self) -> i64 {
        self.drift.load(Relaxed)
    }

    /// An instant as the system's clock has it.
    #[inline]
    pub fn wall(&self, at: Micros) -> Micros {
        at.saturating_add_signed(self.drift())
    }

    /// The same for people, rounded up to a multiple of `unit`.
    pub fn timestamp(&self, at: Micros, unit: Micros) -> jiff::Timestamp {
        timestamp(self.wall(at).div_ceil(unit).saturating_mul(unit))
    }

    /// Looks at the system's clock, and returns how far it has been set since the last look.
    pub fn follow_system(&self) -> Option<i64> {
        let (before, system, after) = (self.now(), system_time(), self.now());
        let step = system.checked_signed_diff(after)?.checked_sub(self.drift())?;
        // A thread that was stopped between the readings has measured nothing.
        (step.unsigned_abs() >= MIN_STEP && after - before < MIN_STEP / 10).then(|| {
            self.drift.fetch_add(step, Relaxed);
            step
        })
    }
}

fn system_time() -> Micros {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros)
}
