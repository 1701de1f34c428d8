//! Holds a request body to its least rate and its largest size.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::exchange::RequestContext;
use super::gate::{ConnectionHandle, Place, Worker};
use crate::node::Node;
use crate::telemetry::CloseReason;

/// How much of a body must be here before the origin is troubled, once `streamed_uploads` are all
/// taken. Slow senders then tie up the gate, where waiting is cheap, and not the origin's workers.
pub const PRELUDE_BYTES: u64 = 48 << 10;

pub struct Upload {
    node: Arc<Node>,
    handle: Arc<ConnectionHandle>,
    bytes_a_second: u64,
    window: Duration,
    /// Past the prelude, a pause may be the origin's doing, so the origin's own timeout is added.
    origin_patience: Duration,
    state: Mutex<State>,
}

struct State {
    /// Each byte moves it later, but never further than a window ahead. `None` once the body is whole.
    deadline: Option<Instant>,
    forwarded: u64,
    pieces: u64,
    too_slow: bool,
    streaming: Option<Place>,
}

impl Upload {
    pub fn start(exchange: &RequestContext, handle: &Arc<ConnectionHandle>) -> Arc<Self> {
        let limits = &exchange.snapshot.config.connections;
        let deadline = Some(Instant::now() + *limits.rate_window);
        handle.set_stuck(true);
        Arc::new(Upload {
            node: exchange.node.clone(),
            handle: handle.clone(),
            bytes_a_second: limits.min_body_rate.0,
            window: *limits.rate_window,
            origin_patience: exchange.pool().map_or(Duration::ZERO, |pool| *pool.config.write_timeout),
            state: Mutex::new(State { deadline, forwarded: 0, pieces: 0, too_slow: false, streaming: None }),
        })
    }

    /// Takes one of the places for bodies that reach the origin as they come.
    pub fn may_stream(&self, gate: &Worker, exchange: &RequestContext) -> bool {
        let mut state = self.state.lock();
        state.streaming =
            gate.limiter.streamed_uploads.take(exchange.snapshot.config.connections.streamed_uploads.get());
        state.streaming.is_some()
    }

    pub fn credit(&self, bytes: usize) {
        let mut state = self.state.lock();
        let most = if state.forwarded > PRELUDE_BYTES { self.window + self.origin_patience } else { self.window };
        let earned = Duration::try_from_secs_f64(bytes as f64 / self.bytes_a_second as f64).unwrap_or(most).min(most);
        state.deadline = state.deadline.map(|deadline| (deadline + earned).min(Instant::now() + most));
        if bytes as u64 >= self.bytes_a_second {
            self.handle.set_stuck(true);
        }
    }

    /// Notes bytes on their way to the origin.
    pub fn forwarded(&self, bytes: usize, ended: bool) {
        self.state.lock().forwarded += bytes as u64;
        self.credit(bytes);
        let mut state = self.state.lock();
        state.pieces += u64::from(bytes > 0);
        if ended || state.forwarded >= PRELUDE_BYTES {
            state.streaming = None;
        }
        if ended {
            state.deadline = None;
            self.handle.set_stuck(false);
        }
    }

    /// Runs `work`, or gives it up and returns `None` when the body falls behind.
    pub async fn watch<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let fallen_behind = async {
            loop {
                let Some(deadline) = self.state.lock().deadline else { return std::future::pending().await };
                if deadline <= Instant::now() {
                    self.state.lock().too_slow = true;
                    return self.node.metrics.closed(CloseReason::SlowBody).inc();
                }
                sleep_until(deadline).await;
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = fallen_behind => None,
        }
    }

    /// Whether the whole body went to the origin in one piece, so that the client kept nobody waiting.
    pub fn came_at_once(&self) -> bool {
        let state = self.state.lock();
        state.deadline.is_none() && state.pieces <= 1
    }

    pub fn was_too_slow(&self) -> bool {
        self.state.lock().too_slow
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.handle.set_stuck(false);
    }
}
