//! What is known of a client's connection, and the handle by which others watch and close it.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::task::AbortHandle;

use crate::clock::Clock;
use crate::config::Connections;
use crate::engine::{Micros, SECOND};

/// A transfer that has been stuck this long may give way.
pub(super) const STALLED_AFTER: Micros = SECOND / 4;
/// The connections, or the transfers, that any browser may have. Holding so few counts against nobody.
pub(super) const USUAL_HOLDINGS: usize = 8;

/// What is known of a connection once it is ready for requests.
pub struct ConnectionInfo {
    pub peer: IpAddr,
    pub secure: bool,
    /// The fingerprint of its TLS handshake, taken only while the shield is on.
    pub ja4: Option<String>,
    /// The port of HTTPS, if plain requests are redirected to it.
    pub redirect_to: Option<u16>,
    pub was_served: AtomicBool,
}

impl ConnectionInfo {
    /// True once, and only over TLS, where it matters who has been here before.
    pub fn is_first_served(&self) -> bool {
        self.secure && !self.was_served.load(Relaxed) && !self.was_served.swap(true, Relaxed)
    }
}

/// How fast a client must read a response that is waiting for it.
#[derive(Clone, Copy)]
pub struct MinReadRate {
    pub bytes_a_second: u64,
    pub window: Duration,
}

impl From<&Connections> for MinReadRate {
    fn from(limits: &Connections) -> Self {
        MinReadRate { bytes_a_second: limits.min_read_rate.0, window: *limits.rate_window }
    }
}

/// What a connection is doing, in the order in which connections give way.
#[derive(Clone, Copy, PartialEq)]
pub enum ConnectionState {
    Busy,
    /// Each of its HTTP/2 streams waits for the client.
    Stalled,
    /// Part of a request, or of a handshake, has come.
    Arriving,
    Idle,
    Tarpitted,
    Closing,
}

/// Higher gives way sooner: the tarpit first, then the client that holds most, and then whoever has kept the node
/// waiting longest. A reader who has just connected is therefore the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dispensability {
    is_tarpitted: bool,
    /// The base-2 logarithm of the client's holdings, so that clients of one size give way by their waits.
    size: u32,
    pub(super) waited: Micros,
}

impl Dispensability {
    pub fn new(held: usize, waited: Micros) -> Self {
        Dispensability { is_tarpitted: false, size: size(held), waited }
    }

    pub fn holds_more_than(self, held: usize) -> bool {
        self.size > size(held)
    }
}

fn size(held: usize) -> u32 {
    if held > USUAL_HOLDINGS { held.ilog2() } else { 0 }
}

pub struct ConnectionHandle {
    /// Its state in the low three bits, and since when above them.
    state: AtomicU64,
    /// Since when a body or a response has waited for the client. 0 if none is waiting.
    stuck_since: AtomicU64,
    /// It ends by itself when the node drains.
    pub drains_itself: AtomicBool,
    task: OnceLock<AbortHandle>,
    clock: Clock,
}

impl ConnectionHandle {
    pub fn new(clock: Clock) -> Arc<Self> {
        Arc::new(ConnectionHandle {
            state: AtomicU64::new(0),
            stuck_since: AtomicU64::new(0),
            drains_itself: AtomicBool::new(false),
            task: OnceLock::new(),
            clock,
        })
    }

    pub fn set(&self, state: ConnectionState) {
        let since = if state == ConnectionState::Busy { 0 } else { self.clock.now() };
        self.state.store(since << 3 | state as u64, Relaxed);
    }

    /// For a caller who has just read the clock.
    pub fn set_idle(&self, now: Instant) {
        self.state.store(self.clock.at(now) << 3 | ConnectionState::Idle as u64, Relaxed);
    }

    pub fn set_stuck(&self, stuck: bool) {
        self.stuck_since.store(if stuck { self.clock.now() } else { 0 }, Relaxed);
    }

    pub fn is_stuck(&self) -> bool {
        self.stuck_since.load(Relaxed) != 0
    }

    /// Names the task that `close` ends.
    pub fn attach(&self, task: AbortHandle) {
        let _ = self.task.set(task);
    }

    /// For how long it has been doing this, if it is.
    pub fn has_been(&self, state: ConnectionState, now: Micros) -> Option<Micros> {
        let word = self.state.load(Relaxed);
        (word & 7 == state as u64).then(|| now.saturating_sub(word >> 3))
    }

    /// `None` while it is at work. `held` counts its client's connections.
    pub fn dispensability(&self, held: impl FnOnce() -> usize, now: Micros) -> Option<Dispensability> {
        use ConnectionState::{Arriving, Busy, Idle, Stalled, Tarpitted};
        if let Some(waited) = self.has_been(Tarpitted, now) {
            return Some(Dispensability { is_tarpitted: true, size: 0, waited });
        }
        let stuck =
            Some(self.stuck_since.load(Relaxed)).filter(|since| *since != 0).map(|since| now.saturating_sub(since));
        let stalled = self.has_been(Stalled, now).or(self.has_been(Busy, now).and(stuck));
        let waited = (self.has_been(Idle, now).or(self.has_been(Arriving, now)))
            .or(stalled.filter(|stalled| *stalled >= STALLED_AFTER))?;
        Some(Dispensability::new(if waited < STALLED_AFTER { 1 } else { held() }, waited))
    }

    pub fn close(&self) {
        self.set(ConnectionState::Closing);
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }
}
