//! Whether a worker has time to spare.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

const WINDOW: Duration = Duration::from_millis(500);
const BUSY_SHARE: f64 = 0.9;

/// Whether the runtime of this thread has had almost no idle time lately.
pub fn is_thread_busy() -> bool {
    thread_local! {
        static LAST: Cell<Option<(Instant, Duration, bool)>> = const { Cell::new(None) };
    }
    let (now, last) = (Instant::now(), LAST.get());
    if let Some((_, _, is_busy)) = last.filter(|(at, ..)| now - *at < WINDOW) {
        return is_busy;
    }
    let worked = Handle::current().metrics().worker_total_busy_duration(0);
    let is_busy = last.is_some_and(|(at, before, _)| worked.saturating_sub(before) > (now - at).mul_f64(BUSY_SHARE));
    LAST.set(Some((now, worked, is_busy)));
    is_busy
}
