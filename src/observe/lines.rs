//! A bounded buffer of log lines and the thread that writes it out, so that a slow disk or a full
//! pipe never stops a request.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;

/// About 25,000 access-log lines. Further ones are dropped and counted.
const MAX_BUFFERED_BYTES: usize = 8 << 20;
/// A pause after each write, in which lines gather for the next one.
const GATHER: Duration = Duration::from_millis(10);
const FLUSH_WAIT: Duration = Duration::from_secs(2);

pub struct Lines(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    dropped: IntCounter,
}

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    writing: bool,
    closed: bool,
}

impl Lines {
    pub fn start(name: &str, mut output: impl Write + Send + 'static, dropped: IntCounter) -> io::Result<Self> {
        let shared = Arc::new(Shared { state: Mutex::default(), changed: Condvar::new(), dropped });
        let lines = Lines(shared.clone());
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            let mut batch = Vec::new();
            while shared.take(&mut batch) {
                if output.write_all(&batch).and_then(|()| output.flush()).is_err() {
                    shared.dropped.inc_by(memchr::memchr_iter(b'\n', &batch).count() as u64);
                }
                batch.clear();
                batch.shrink_to(MAX_BUFFERED_BYTES / 16);
                std::thread::sleep(GATHER);
            }
        })?;
        Ok(lines)
    }

    /// `line` ends with a line feed.
    pub fn push(&self, line: &[u8]) {
        let mut state = self.0.state.lock();
        if state.bytes.len() + line.len() > MAX_BUFFERED_BYTES {
            self.0.dropped.inc();
            return;
        }
        state.bytes.extend_from_slice(line);
        if !state.writing {
            self.0.changed.notify_all();
        }
    }

    /// Waits briefly for what is buffered to be written.
    pub fn flush(&self) {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_for(&mut state, |state| state.writing || !state.bytes.is_empty(), FLUSH_WAIT);
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    /// Waits for lines and swaps them into `batch`. False when there will be no more.
    fn take(&self, batch: &mut Vec<u8>) -> bool {
        let mut state = self.state.lock();
        state.writing = false;
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| state.bytes.is_empty() && !state.closed);
        std::mem::swap(&mut state.bytes, batch);
        state.writing = !batch.is_empty();
        state.writing
    }
}
