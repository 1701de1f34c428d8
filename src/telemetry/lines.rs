//! A bounded queue of log lines and the thread that writes it out, so that a slow disk or a full
//! pipe never stops a request. Adding a line takes no lock, unless the thread must be woken.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use prometheus::IntCounter;

/// About 16,000 access-log lines. Further ones are dropped and counted.
const MAX_QUEUED_BYTES: usize = 8 << 20;
const WRITE_BYTES: usize = 64 << 10;
/// A pause when the queue is empty, in which lines gather for the next write.
const GATHER: Duration = Duration::from_millis(50);
const FLUSH_WAIT: Duration = Duration::from_secs(2);

pub struct Lines {
    queue: Sender<Item>,
    queued_bytes: Arc<AtomicUsize>,
    dropped: IntCounter,
}

enum Item {
    Line(Vec<u8>),
    /// Dropped once everything before it is written.
    Flush(Sender<()>),
}

impl Lines {
    pub fn start(name: &str, output: impl Write + Send + 'static, dropped: IntCounter) -> io::Result<Self> {
        let (queue, items) = channel();
        let lines = Lines { queue, queued_bytes: Arc::default(), dropped: dropped.clone() };
        let queued_bytes = lines.queued_bytes.clone();
        let write = move || write_out(&items, output, &queued_bytes, &dropped);
        std::thread::Builder::new().name(name.to_owned()).spawn(write).map(|_| lines)
    }

    /// `line` ends with a line feed.
    pub fn push(&self, line: Vec<u8>) {
        let add = |queued: usize| Some(queued + line.capacity()).filter(|queued| *queued <= MAX_QUEUED_BYTES);
        if self.queued_bytes.fetch_update(Relaxed, Relaxed, add).is_err() || self.queue.send(Item::Line(line)).is_err()
        {
            self.dropped.inc();
        }
    }

    /// Waits briefly for what is queued to be written.
    pub fn flush(&self) {
        let (flush, done) = channel();
        let _ = self.queue.send(Item::Flush(flush));
        let _ = done.recv_timeout(FLUSH_WAIT);
    }
}

fn write_out(items: &Receiver<Item>, mut output: impl Write, queued_bytes: &AtomicUsize, dropped: &IntCounter) {
    let mut batch = Vec::new();
    while let Ok(first) = items.recv() {
        let (mut flushes, mut taken) = (Vec::new(), 0);
        for item in std::iter::once(first).chain(items.try_iter()) {
            match item {
                Item::Line(line) => {
                    batch.extend_from_slice(&line);
                    taken += line.capacity();
                }
                Item::Flush(flush) => flushes.push(flush),
            }
            if batch.len() >= WRITE_BYTES {
                break;
            }
        }
        queued_bytes.fetch_sub(taken, Relaxed);
        if output.write_all(&batch).and_then(|()| output.flush()).is_err() {
            dropped.inc_by(memchr::memchr_iter(b'\n', &batch).count() as u64);
        }
        drop(flushes);
        if batch.len() < WRITE_BYTES {
            std::thread::sleep(GATHER);
        }
        batch.clear();
    }
}
