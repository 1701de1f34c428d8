//! A queue for a body that one side is too slow for: a little memory, and then an unlinked file.
//!
//! The older bytes are in the file and the newer in memory. The file is written and read on the blocking pool,
//! and what has been read is given back to the disk, so a body of any size flows through a bounded share.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use prometheus::{IntCounter, IntGauge};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Sleep, sleep};

use crate::clock::Clock;
use crate::engine::{Micros, SECOND};
use crate::telemetry::Metrics;

/// What a spool may always keep in memory, what it may keep while all together hold less than the third, and that.
const OWN_MEMORY: usize = 16 << 10;
const MOST_MEMORY: usize = 256 << 10;
const SHARED_MEMORY: usize = 16 << 20;
/// A smaller piece is copied, since it may keep a far larger buffer alive.
const SMALL_PIECE: usize = 16 << 10;
/// The most that is handed on at once, and so what a stalled client pins.
pub const PIECE_BYTES: usize = 32 << 10;
/// A reader that takes `MOST_MEMORY` within this is waited for, which costs less than the disk.
const PATIENCE: Duration = Duration::from_millis(30);
/// That holds for a spool's first moments only, so that no long download goes at its client's pace.
const PATIENT_FOR: Micros = SECOND;
const RETURN_EVERY: u64 = 1 << 20;
const LEAVE_FREE: u64 = 256 << 20;
const RETRY_AFTER: Micros = 5 * SECOND;

/// What all spools hold.
pub struct SpoolSpace {
    clock: Clock,
    in_memory: AtomicUsize,
    files: AtomicUsize,
    writes: AtomicUsize,
    on_disk: IntGauge,
    errors: IntCounter,
    failed_until: AtomicU64,
}

/// Where one spool may write, and how much.
pub struct Share {
    pub folder: Arc<Path>,
    pub size: u64,
    pub per_client: u64,
    pub of_client: Arc<AtomicU64>,
}

pub struct Spool {
    space: Arc<SpoolSpace>,
    share: Share,
    file: Option<Arc<File>>,
    /// Offsets in the file: of what the disk has back, what has been read, and what has been written.
    returned: u64,
    read: u64,
    written: u64,
    /// With what was read, and whether the file can give space back.
    reading: Option<JoinHandle<io::Result<(Bytes, bool)>>>,
    writing: Option<Writing>,
    memory: VecDeque<Bytes>,
    /// Small pieces, which follow `memory`.
    tail: Vec<u8>,
    in_memory: usize,
    /// What it is charged for on the disk.
    on_disk: u64,
    may_write: bool,
    made: Micros,
    is_patient: bool,
    /// It runs while the memory is full, with what the reader has taken meanwhile.
    patience: Option<(Pin<Box<Sleep>>, usize)>,
}

/// The pieces are kept until they are safe.
type Writing = (JoinHandle<io::Result<Arc<File>>>, VecDeque<Bytes>);

impl SpoolSpace {
    pub fn new(clock: Clock, metrics: &Metrics) -> Arc<Self> {
        let (on_disk, errors) = (metrics.spool_bytes.clone(), metrics.spool_errors.clone());
        let (in_memory, files, writes, failed_until) = Default::default();
        Arc::new(SpoolSpace { clock, in_memory, files, writes, on_disk, errors, failed_until })
    }

    pub fn files(&self) -> usize {
        self.files.load(Relaxed)
    }

    /// Those that are under way.
    pub fn writes(&self) -> usize {
        self.writes.load(Relaxed)
    }

    fn fail(&self, folder: &Path, error: &io::Error) {
        self.errors.inc();
        let now = self.clock.now();
        if self.failed_until.swap(now + RETRY_AFTER, Relaxed) <= now {
            tracing::warn!("cannot spool in {}, so slow clients keep the origin waiting: {error}", folder.display());
        }
    }
}

impl Spool {
    pub fn new(space: Arc<SpoolSpace>, share: Share) -> Self {
        let (file, returned, read, written, reading, writing, memory, tail, in_memory, on_disk) = Default::default();
        let (may_write, made, is_patient, patience) = (true, space.clock.now(), true, None);
        Spool {
            space,
            share,
            file,
            returned,
            read,
            written,
            reading,
            writing,
            memory,
            tail,
            in_memory,
            on_disk,
            may_write,
            made,
            is_patient,
            patience,
        }
    }

    /// For a body that is not read until it is whole.
    pub fn without_patience(mut self) -> Self {
        self.is_patient = false;
        self
    }

    pub fn age(&self) -> Micros {
        self.space.clock.now().saturating_sub(self.made)
    }

    pub fn len(&self) -> u64 {
        self.on_disk + self.in_memory as u64
    }

    pub fn uses_disk(&self) -> bool {
        self.file.is_some() || self.writing.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn push(&mut self, data: Bytes) {
        self.set_in_memory(self.in_memory + data.len());
        if data.len() >= SMALL_PIECE {
            self.close_tail();
            return self.memory.push_back(data);
        }
        self.tail.extend_from_slice(&data);
        if self.tail.len() >= SMALL_PIECE {
            self.close_tail();
        }
    }

    /// For a spool whose reader is not taking any.
    pub fn settle(&mut self, cx: &mut Context<'_>) {
        let _ = self.poll_room(cx);
    }

    /// Moves what is too much for memory to the disk. Ready with whether there is room for another piece.
    pub fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        loop {
            if self.poll_written(cx).is_pending() {
                return if self.in_memory <= OWN_MEMORY { Poll::Ready(true) } else { Poll::Pending };
            }
            let is_plentiful = self.on_disk == 0 && self.space.in_memory.load(Relaxed) <= SHARED_MEMORY;
            if self.in_memory <= if is_plentiful { MOST_MEMORY } else { OWN_MEMORY } {
                return Poll::Ready(true);
            }
            let len = self.in_memory as u64;
            if !self.has_space_for(len) {
                return Poll::Ready(false);
            }
            if is_plentiful && self.is_patient && self.age() < PATIENT_FOR {
                ready!(self.patience.get_or_insert_with(|| (Box::pin(sleep(PATIENCE)), 0)).0.as_mut().poll(cx));
            }
            self.write(len);
        }
    }

    /// The oldest piece. `None` if it is empty.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if self.read == self.written {
            ready!(self.poll_written(cx));
        }
        let Some(file) = self.file.as_ref().filter(|_| self.read < self.written) else {
            return Poll::Ready(Ok(self.take_from_memory()));
        };
        let reading = self.reading.get_or_insert_with(|| {
            let (file, at, len) = (file.clone(), self.read, (self.written - self.read).min(PIECE_BYTES as u64));
            let spare = (at - self.returned >= RETURN_EVERY).then(|| std::mem::replace(&mut self.returned, at));
            spawn_blocking(move || read(&file, at, len as usize, spare))
        });
        let (data, gives_back) = ready!(Pin::new(reading).poll(cx))??;
        (self.reading, self.read, self.may_write) = (None, self.read + data.len() as u64, self.may_write && gives_back);
        self.set_on_disk(self.on_disk - data.len() as u64);
        Poll::Ready(Ok(Some(data)))
    }

    fn take_from_memory(&mut self) -> Option<Bytes> {
        if self.memory.is_empty() {
            self.close_tail();
        }
        let mut data = self.memory.pop_front()?;
        self.set_in_memory(self.in_memory - data.len());
        if data.len() > PIECE_BYTES {
            // Copies, or a part would keep the whole alive after the rest has gone.
            let (part, rest) = (Bytes::copy_from_slice(&data[..PIECE_BYTES]), data.slice(PIECE_BYTES..));
            self.put_back(if rest.len() > PIECE_BYTES { rest } else { Bytes::copy_from_slice(&rest) });
            data = part;
        }
        self.patience.take_if(|(_, taken)| {
            *taken += data.len();
            *taken >= MOST_MEMORY
        });
        Some(data)
    }

    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            self.memory.push_back(std::mem::take(&mut self.tail).into_boxed_slice().into());
        }
    }

    fn put_back(&mut self, data: Bytes) {
        self.set_in_memory(self.in_memory + data.len());
        self.memory.push_front(data);
    }

    /// No client may hold more than is free, so however many are greedy, some is left for the next.
    fn has_space_for(&self, len: u64) -> bool {
        let free = self.share.size.saturating_sub(self.space.on_disk.get().max(0) as u64);
        self.may_write
            && self.share.of_client.load(Relaxed) + len <= self.share.per_client.min(free)
            && self.space.failed_until.load(Relaxed) <= self.space.clock.now()
    }

    fn write(&mut self, len: u64) {
        self.close_tail();
        let pieces = std::mem::take(&mut self.memory);
        self.set_in_memory(0);
        self.set_on_disk(self.on_disk + len);
        let (file, folder, at, copies) = (self.file.clone(), self.share.folder.clone(), self.written, pieces.clone());
        self.writing = Some((spawn_blocking(move || write(file, &folder, at, &copies)), pieces));
        self.space.writes.fetch_add(1, Relaxed);
        self.patience = None;
    }

    /// Ready once no write is under way. What could not be written is back in memory.
    fn poll_written(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some((job, _)) = &mut self.writing else { return Poll::Ready(()) };
        let result = ready!(Pin::new(job).poll(cx)).unwrap_or_else(|error| Err(error.into()));
        let pieces = self.writing.take().map(|(_, pieces)| pieces).unwrap_or_default();
        self.space.writes.fetch_sub(1, Relaxed);
        match result {
            Ok(file) => {
                self.space.files.fetch_add(self.file.replace(file).is_none().into(), Relaxed);
                self.written = self.read + self.on_disk;
            }
            Err(error) => {
                self.space.fail(&self.share.folder, &error);
                self.set_on_disk(self.written - self.read);
                for piece in pieces.into_iter().rev() {
                    self.put_back(piece);
                }
            }
        }
        Poll::Ready(())
    }

    fn set_in_memory(&mut self, bytes: usize) {
        self.space.in_memory.fetch_add(bytes.wrapping_sub(self.in_memory), Relaxed);
        self.in_memory = bytes;
    }

    fn set_on_disk(&mut self, bytes: u64) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.on_disk, bytes));
        self.space.on_disk.add(change as i64);
        self.share.of_client.fetch_add(change, Relaxed);
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.set_in_memory(0);
        self.set_on_disk(0);
        self.space.writes.fetch_sub(self.writing.is_some().into(), Relaxed);
        // Closing a large file takes a while.
        if let Some(file) = self.file.take() {
            self.space.files.fetch_sub(1, Relaxed);
            spawn_blocking(move || drop(file));
        }
    }
}

fn write(file: Option<Arc<File>>, folder: &Path, mut at: u64, pieces: &VecDeque<Bytes>) -> io::Result<Arc<File>> {
    let file = file.map_or_else(|| tempfile::tempfile_in(folder).map(Arc::new), Ok)?;
    let disk = fstatvfs(&*file)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) < LEAVE_FREE.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 8) {
        return Err(io::Error::new(io::ErrorKind::StorageFull, "its disk is nearly full"));
    }
    for piece in pieces {
        file.write_all_at(piece, at)?;
        at += piece.len() as u64;
    }
    Ok(file)
}

/// The file is no longer needed from `spare` until `at`.
fn read(file: &File, at: u64, len: usize, spare: Option<u64>) -> io::Result<(Bytes, bool)> {
    let mut data = vec![0; len];
    file.read_exact_at(&mut data, at)?;
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok((data.into(), spare.is_none_or(|from| fallocate(file, hole, from, at - from).is_ok())))
}
