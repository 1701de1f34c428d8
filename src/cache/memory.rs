//! Counts the bytes of every body for as long as it exists: while it is filled, while it is stored,
//! and while a slow client is still reading it after it has been evicted.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;

/// Freed memory goes back to the system each time this part of the limit has been let go.
const TRIM_EVERY: usize = 32;
/// Buffers that are kept for the next read: how many, and their bytes, which the allocator's slack covers.
const MAX_SPARES: (usize, usize) = (64, 4 << 20);

pub struct Memory {
    used: AtomicUsize,
    limit: usize,
    /// Bytes let go since the allocator last gave memory back to the system.
    released: AtomicUsize,
    /// Fresh pages cost a fault each and must be zeroed, which is more than the rest of a hit from the disk.
    spares: Mutex<VecDeque<Vec<u8>>>,
}

/// Bytes that count against the limit until this is dropped.
pub struct Lease {
    memory: Arc<Memory>,
    bytes: usize,
}

/// A body being gathered.
pub struct Buffer {
    bytes: Vec<u8>,
    lease: Lease,
    is_reused: bool,
}

/// What an allocation really takes: allocators round up to size classes an eighth to a quarter apart.
pub fn footprint(bytes: usize) -> usize {
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(16))
}

impl Memory {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Memory { used: AtomicUsize::new(0), limit, released: AtomicUsize::new(0), spares: Mutex::default() })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// For what is small and has been allocated already.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Lease {
        self.used.fetch_add(bytes, Relaxed);
        Lease { memory: self.clone(), bytes }
    }

    /// The allocator keeps freed pages for seconds, which in a flood of misses is many times the limit.
    fn trim(&self) {
        let due = |released| (released >= self.limit / TRIM_EVERY).then_some(0);
        if self.released.fetch_update(Relaxed, Relaxed, due).is_ok() {
            mimalloc::collect(true);
        }
    }

    pub fn buffer(self: &Arc<Self>, capacity: usize) -> Option<Buffer> {
        let lease = self.lease(footprint(capacity))?;
        Some(Buffer { bytes: Vec::with_capacity(capacity), lease, is_reused: false })
    }

    /// `length` bytes of no meaning, for a read to fill.
    pub fn buffer_to_fill(self: &Arc<Self>, length: usize) -> Option<Buffer> {
        let lease = self.lease(footprint(length))?;
        let spare = {
            let mut spares = self.spares.lock();
            spares.iter().rposition(|spare| spare.capacity() == lease.bytes).and_then(|at| spares.remove(at))
        };
        let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(lease.bytes));
        bytes.resize(length, 0);
        Some(Buffer { bytes, lease, is_reused: true })
    }

    fn lease(self: &Arc<Self>, bytes: usize) -> Option<Lease> {
        self.trim();
        self.used.fetch_update(Relaxed, Relaxed, |used| (used + bytes <= self.limit).then_some(used + bytes)).ok()?;
        Some(Lease { memory: self.clone(), bytes })
    }

    fn keep(&self, spare: Vec<u8>) {
        let (mut spares, most) = (self.spares.lock(), MAX_SPARES.1.min(self.limit / 16));
        spares.push_back(spare);
        while spares.len() > MAX_SPARES.0 || spares.iter().map(Vec::capacity).sum::<usize>() > most {
            self.released.fetch_add(spares.pop_front().map_or(0, |oldest| oldest.capacity()), Relaxed);
        }
    }
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.memory.used.fetch_sub(self.bytes, Relaxed);
        self.memory.released.fetch_add(self.bytes, Relaxed);
    }
}

impl Buffer {
    /// False if there is no memory for it, or it would pass `most`.
    pub fn append(&mut self, chunk: &[u8], most: usize) -> bool {
        let len = self.bytes.len() + chunk.len();
        if len > most || (len > self.bytes.capacity() && !self.resize(len.next_power_of_two().min(most))) {
            return false;
        }
        self.bytes.extend_from_slice(chunk);
        true
    }

    /// The body, and the memory that it takes.
    pub fn freeze(mut self) -> (Bytes, usize) {
        if footprint(self.bytes.len()) < self.lease.bytes {
            self.resize(self.bytes.len());
        }
        let taken = self.lease.bytes;
        (Bytes::from_owner(self), taken)
    }

    fn resize(&mut self, capacity: usize) -> bool {
        let Some(mut resized) = self.lease.memory.buffer(capacity) else { return false };
        resized.bytes.extend_from_slice(&self.bytes);
        *self = resized;
        true
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.is_reused {
            self.lease.memory.used.fetch_sub(std::mem::take(&mut self.lease.bytes), Relaxed);
            self.lease.memory.keep(std::mem::take(&mut self.bytes));
        }
    }
}
