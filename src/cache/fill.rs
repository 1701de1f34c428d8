//! A response on its way into the cache.
//!
//! The body goes onto a tape at the origin's pace, and every client reads it from there at its own. So a slow
//! client keeps neither the origin nor the others waiting.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::lock::FillLock;
use super::object::Object;
use super::store::{Cache, Uncacheable};
use super::tape::Tape;

/// For a fill that takes all of the origin's body.
pub(super) const ALL: Range<u64> = 0..u64::MAX;

pub struct Fill {
    cache: &'static Cache,
    state: Mutex<State>,
    ended: CancellationToken,
}

struct State {
    lock: Option<FillLock>,
    filling: Option<(Arc<Object>, Arc<Tape>)>,
    /// The part of the origin's body that is taken, and how much of that body has come.
    window: Range<u64>,
    received: u64,
}

impl Fill {
    pub(super) fn new(cache: &'static Cache, lock: Option<FillLock>) -> Arc<Self> {
        let state = Mutex::new(State { lock, filling: None, window: ALL, received: 0 });
        Arc::new(Fill { cache, state, ended: CancellationToken::new() })
    }

    /// Whether the origin's head has come.
    pub fn has_begun(&self) -> bool {
        self.state.lock().filling.is_some()
    }

    /// Whether any client is reading it.
    pub fn has_audience(&self) -> bool {
        let object = self.state.lock().filling.as_ref().map(|(object, _)| object.clone());
        object.is_some_and(|object| object.content().is_some_and(|content| content.has_audience()))
    }

    /// Returns once nothing more of the origin's response is needed.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// `window` of the origin's body is to be that of `object`.
    pub(super) fn begin(&self, object: &Arc<Object>, window: Range<u64>) {
        let Some(tape) = object.content().map(|content| content.identity.clone()) else { return self.fail() };
        let (cache, now, mut state) = (self.cache, self.cache.clock.now(), self.state.lock());
        if object.policy.shareable && !tape.is_spilled() {
            cache.note_variants(&object.key, &object.policy.vary);
            let lock = state.lock.get_or_insert_with(|| cache.locks.unlisted(now));
            lock.stream(cache.hash(object.key.bytes()), object, now);
        } else if let Some(lock) = state.lock.take() {
            lock.give_up();
        }
        (state.filling, state.window) = (Some((object.clone(), tape)), window);
    }

    pub(super) async fn append(&self, chunk: &[u8]) {
        let Some((tape, is_complete)) = self.push(chunk) else { return };
        if is_complete {
            self.store();
        } else if !tape.room().await {
            self.fail();
        }
    }

    fn push(&self, chunk: &[u8]) -> Option<(Arc<Tape>, bool)> {
        let mut state = self.state.lock();
        let State { lock, filling, window, received } = &mut *state;
        let ((object, tape), now) = (filling.as_ref()?, self.cache.clock.now());
        let within = |offset: u64| offset.saturating_sub(*received).min(chunk.len() as u64) as usize;
        let was_kept = !tape.is_spilled();
        let length = tape.push(&chunk[within(window.start)..within(window.end)], self.cache.max_object);
        *received += chunk.len() as u64;
        if was_kept && tape.is_spilled() {
            if length > self.cache.max_object as u64 {
                self.cache.mark_uncacheable(&object.key, Uncacheable::ForAll, now);
            }
            lock.take().into_iter().for_each(FillLock::give_up);
        }
        lock.iter().for_each(|lock| lock.note_progress(now));
        Some((tape.clone(), *received >= window.end))
    }

    /// The body has ended.
    pub(super) fn store(&self) {
        let filling = self.state.lock().filling.take();
        if let Some((object, _)) = filling.filter(|(_, tape)| tape.finish()) {
            self.cache.store(&object);
        }
        self.fail();
    }

    /// The response cannot be stored, and nor could those of the requests that wait for it.
    pub(super) fn give_up(&self) {
        self.end().into_iter().for_each(FillLock::give_up);
    }

    /// The fill has failed, if it is not over already. One of those who wait takes over.
    pub(super) fn fail(&self) {
        drop(self.end());
    }

    fn end(&self) -> Option<FillLock> {
        let mut state = self.state.lock();
        if let Some((_, tape)) = state.filling.take() {
            tape.break_off();
        }
        self.ended.cancel();
        state.lock.take()
    }
}
