//! A body that one task writes while any number read it, each at its own pace.
//!
//! A body that outgrows its room spills: it is not kept, and only what its readers have yet to take is held.
//! The fastest of them then sets the pace.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::memory::Buffer;

/// The most that is copied out for a reader at once.
const PIECE_BYTES: usize = 32 << 10;
/// How far the writer of a spilled body runs ahead of its fastest reader, and of its slowest.
const MAX_LEAD: u64 = 64 << 10;
pub(super) const MAX_LAG: u64 = 1 << 20;
/// Where a reader that has not begun is taken to be. Pingora passes on a head only after the pieces that came with it.
const HEAD_START: u64 = 512 << 10;
/// A reader that keeps the others waiting for this long is cut off.
const LAG_PATIENCE: Duration = Duration::from_secs(2);

pub struct Tape {
    /// The body, and the memory that it takes.
    whole: OnceLock<(Bytes, usize)>,
    /// `None` once it is whole, and so most tapes are small.
    growth: Mutex<Option<Box<Growth>>>,
    changed: Notify,
    length: Option<u64>,
}

struct Growth {
    held: Held,
    written: u64,
    /// Where each reader is. `None` if it has been cut off.
    readers: Slab<Option<u64>>,
    end: Option<Result<(), Broken>>,
}

enum Held {
    All(Buffer),
    /// What lies before `counted` was kept once, and still counts against the cache's memory.
    Spilled {
        start: u64,
        counted: u64,
        chunks: VecDeque<Bytes>,
    },
}

/// The body has stopped short, or its reader has been cut off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Broken;

pub struct Reader {
    tape: Arc<Tape>,
    /// Its entry among the readers, unless the body was whole before it came.
    entry: Option<usize>,
    at: u64,
}

impl Tape {
    /// Without a buffer it is spilled from the start.
    pub(super) fn new(buffer: Option<Buffer>, length: Option<u64>) -> Arc<Self> {
        let held = buffer.map_or(Held::Spilled { start: 0, counted: 0, chunks: VecDeque::new() }, Held::All);
        let growth = Mutex::new(Some(Box::new(Growth { held, written: 0, readers: Slab::new(), end: None })));
        Arc::new(Tape { whole: OnceLock::new(), growth, changed: Notify::new(), length })
    }

    pub(super) fn of(body: Bytes, footprint: usize) -> Arc<Self> {
        let length = Some(body.len() as u64);
        Arc::new(Tape { whole: (body, footprint).into(), growth: Mutex::new(None), changed: Notify::new(), length })
    }

    pub fn whole(&self) -> Option<&Bytes> {
        self.whole.get().map(|(body, _)| body)
    }

    pub fn length(&self) -> Option<u64> {
        self.whole().map(|body| body.len() as u64).or(self.length)
    }

    pub(super) fn footprint(&self) -> usize {
        self.whole.get().map_or(0, |(_, footprint)| *footprint)
    }

    /// `None` if the body's start is gone, or its end will never come.
    pub fn reader(self: &Arc<Self>) -> Option<Reader> {
        let entry = match self.growth.lock().as_deref_mut() {
            None => None,
            Some(Growth { end: Some(Err(Broken)), .. } | Growth { held: Held::Spilled { start: 1.., .. }, .. }) => {
                return None;
            }
            Some(growth) => Some(growth.readers.insert(Some(0))),
        };
        Some(Reader { tape: self.clone(), entry, at: 0 })
    }

    /// How many read it while it grows.
    pub(super) fn readers(&self) -> usize {
        self.growth.lock().as_ref().map_or(0, |growth| growth.readers.len())
    }

    pub(super) fn is_growing(&self) -> bool {
        self.growth.lock().as_ref().is_some_and(|growth| growth.end.is_none())
    }

    pub fn is_spilled(&self) -> bool {
        self.growth.lock().as_ref().is_some_and(|growth| matches!(growth.held, Held::Spilled { .. }))
    }

    /// Returns how long the body now is. It spills beyond `most`, or when memory is short.
    pub(super) fn push(&self, chunk: &[u8], most: usize) -> u64 {
        let mut growth = self.growth.lock();
        let Some(Growth { held, written, end: None, .. }) = growth.as_deref_mut() else { return 0 };
        if let Held::All(buffer) = held
            && !buffer.append(chunk, most)
            && let Held::All(buffer) =
                std::mem::replace(held, Held::Spilled { start: 0, counted: *written, chunks: VecDeque::new() })
            && let Held::Spilled { chunks, .. } = held
        {
            chunks.push_back(Bytes::from_owner(buffer));
        }
        if let Held::Spilled { chunks, .. } = held {
            // A copy, since a small piece can keep a large read buffer alive.
            chunks.push_back(Bytes::copy_from_slice(chunk));
        }
        *written += chunk.len() as u64;
        self.changed.notify_waiters();
        *written
    }

    /// Waits until more may be pushed. False if it has spilled, and nobody reads it.
    pub(super) async fn room(&self) -> bool {
        let lead = |pick: fn(u64, u64) -> u64, head_start: u64| {
            let growth = self.growth.lock();
            let Some(Growth { held: Held::Spilled { counted, .. }, written, readers, .. }) = growth.as_deref() else {
                return Some(0);
            };
            let place = |at: u64| if at == 0 { counted + head_start } else { at.max(*counted) };
            readers.iter().filter_map(|(_, at)| Some(written.saturating_sub(place((*at)?)))).reduce(pick)
        };
        self.until(|| lead(u64::min, HEAD_START).is_none_or(|lead| lead <= MAX_LEAD)).await;
        let have_kept_up = || lead(u64::max, 0).is_none_or(|lead| lead <= MAX_LAG);
        let is_late = !have_kept_up() && timeout(LAG_PATIENCE, self.until(have_kept_up)).await.is_err();
        self.growth.lock().as_mut().is_none_or(|growth| growth.let_go(is_late))
    }

    /// The body has ended. True if it is kept, and as long as it should be.
    pub(super) fn finish(&self) -> bool {
        let mut guard = self.growth.lock();
        let Some(growth) = guard.as_deref_mut().filter(|growth| growth.end.is_none()) else { return false };
        let is_complete = self.length.is_none_or(|length| length == growth.written);
        growth.end = Some(if is_complete { Ok(()) } else { Err(Broken) });
        let kept = guard.take_if(|growth| is_complete && matches!(growth.held, Held::All(_)));
        if let Some(Held::All(buffer)) = kept.map(|growth| growth.held) {
            self.whole.get_or_init(|| buffer.freeze());
        }
        self.changed.notify_waiters();
        guard.is_none()
    }

    /// No more will come. Its readers get what there is, and then an error.
    pub(super) fn break_off(&self) {
        if let Some(growth) = self.growth.lock().as_mut() {
            growth.end.get_or_insert(Err(Broken));
        }
        self.changed.notify_waiters();
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds() {
                return;
            }
            changed.await;
        }
    }
}

impl Growth {
    /// Drops what every reader has taken of a spilled body. False if none is left.
    fn let_go(&mut self, cuts_stragglers: bool) -> bool {
        let Held::Spilled { start, counted, chunks } = &mut self.held else { return true };
        for (_, at) in self.readers.iter_mut().filter(|_| cuts_stragglers) {
            at.take_if(|at| self.written.saturating_sub((*at).max(*counted)) > MAX_LAG);
        }
        let slowest = self.readers.iter().filter_map(|(_, at)| *at).min();
        while let Some(chunk) = chunks.pop_front_if(|chunk| slowest.is_none_or(|at| *start + chunk.len() as u64 <= at))
        {
            *start += chunk.len() as u64;
        }
        slowest.is_some()
    }

    fn piece(&self, at: u64) -> Option<Bytes> {
        match &self.held {
            Held::All(buffer) => {
                let rest = buffer.as_ref().get(at as usize..)?;
                Some(Bytes::copy_from_slice(&rest[..rest.len().min(PIECE_BYTES)]))
            }
            // From the back, where most readers are.
            Held::Spilled { chunks, .. } => {
                let mut start = self.written;
                chunks.iter().rev().find_map(|chunk| {
                    start -= chunk.len() as u64;
                    Some(chunk.slice(at.checked_sub(start)? as usize..))
                })
            }
        }
    }
}

impl Reader {
    pub fn tape(&self) -> &Arc<Tape> {
        &self.tape
    }

    /// Passes over what lies before `at`.
    pub fn skip_to(&mut self, at: u64) {
        self.at = self.at.max(at);
        if let (Some(growth), Some(entry)) = (self.tape.growth.lock().as_mut(), self.entry) {
            growth.readers[entry] = growth.readers[entry].map(|_| self.at);
        }
        self.tape.changed.notify_waiters();
    }

    /// The next piece, or `None` at the body's end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Broken> {
        let tape = self.tape.clone();
        loop {
            let changed = tape.changed.notified();
            match self.try_next() {
                Some(next) => return next,
                None => changed.await,
            }
        }
    }

    /// `None` if it would have to wait.
    pub fn try_next(&mut self) -> Option<Result<Option<Bytes>, Broken>> {
        let mut growth = self.tape.growth.lock();
        let (Some(growth), Some(entry)) = (growth.as_deref_mut(), self.entry) else {
            let whole = self.tape.whole()?;
            let at = std::mem::replace(&mut self.at, u64::MAX);
            return Some(Ok((at < whole.len() as u64).then(|| whole.slice(at as usize..))));
        };
        if growth.readers[entry].is_none() {
            return Some(Err(Broken));
        }
        if self.at >= growth.written {
            return growth.end.map(|end| end.map(|()| None));
        }
        let Some(piece) = growth.piece(self.at) else { return Some(Err(Broken)) };
        self.at += piece.len() as u64;
        growth.readers[entry] = Some(self.at);
        if matches!(growth.held, Held::Spilled { .. }) {
            self.tape.changed.notify_waiters();
        }
        Some(Ok(Some(piece)))
    }
}

impl Clone for Reader {
    fn clone(&self) -> Self {
        let mut growth = self.tape.growth.lock();
        let entry = growth.as_mut().zip(self.entry).map(|(growth, entry)| growth.readers.insert(growth.readers[entry]));
        Reader { tape: self.tape.clone(), entry, at: self.at }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let Some(entry) = self.entry else { return };
        if let Some(growth) = self.tape.growth.lock().as_mut() {
            growth.readers.try_remove(entry);
            if matches!(growth.held, Held::Spilled { .. }) {
                self.tape.changed.notify_waiters();
            }
        }
    }
}
