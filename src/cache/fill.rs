//! A response on its way into the cache.
//!
//! The body gathers here at the origin's pace, and the client that asked for it reads it from here at
//! its own. So a slow client keeps neither the origin nor those who wait for the fill waiting, and what it
//! has yet to read is counted against the cache's memory.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::lock::FillLock;
use super::memory::Buffer;
use super::object::{Draft, Object};
use super::store::Cache;

/// The most that is copied out for the client at once.
const PIECE_BYTES: usize = 32 << 10;

pub struct Fill {
    cache: &'static Cache,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    lock: Option<FillLock>,
    draft: Option<Draft>,
    body: Body,
}

enum Body {
    Awaited,
    Gathering(Buffer),
    /// The whole body, or what there was of it when the fill was given up.
    Ended(Bytes),
}

impl Fill {
    pub(super) fn new(cache: &'static Cache, lock: Option<FillLock>) -> Arc<Self> {
        Arc::new(Fill {
            cache,
            state: Mutex::new(State { lock, draft: None, body: Body::Awaited }),
            changed: Notify::new(),
        })
    }

    /// The body from `offset` on, as far as it has come. `None` once the fill has no more to give.
    /// A fill has one reader, to whom it hands its body over when it has ended.
    pub async fn read(&self, offset: usize) -> Option<Bytes> {
        loop {
            let changed = self.changed.notified();
            match &mut self.state.lock().body {
                Body::Ended(body) => {
                    return (offset < body.len()).then_some(std::mem::take(body)).map(|body| body.slice(offset..));
                }
                Body::Gathering(buffer) if offset < buffer.as_ref().len() => {
                    let rest = &buffer.as_ref()[offset..];
                    return Some(Bytes::copy_from_slice(&rest[..rest.len().min(PIECE_BYTES)]));
                }
                _ => {}
            }
            changed.await;
        }
    }

    /// Whether the origin's head has come.
    pub fn has_begun(&self) -> bool {
        self.state.lock().draft.is_some()
    }

    /// Returns once the response is stored, or is not going to be.
    pub async fn ended(&self) {
        loop {
            let changed = self.changed.notified();
            if matches!(self.state.lock().body, Body::Ended(_)) {
                return;
            }
            changed.await;
        }
    }

    /// The response is to be stored. After a 304 there is no `buffer`, since the body is there already.
    pub(super) fn begin(&self, draft: Draft, buffer: Option<Buffer>) {
        let mut state = self.state.lock();
        if let Some(lock) = state.lock.take_if(|_| !draft.policy.shareable) {
            lock.give_up();
        }
        (state.draft, state.body) = (Some(draft), buffer.map_or(Body::Awaited, Body::Gathering));
    }

    /// False if the fill is given up, because the body is too large or memory is short.
    pub(super) fn append(&self, chunk: &[u8]) -> bool {
        let mut state = self.state.lock();
        let State { body: Body::Gathering(buffer), draft: Some(draft), .. } = &mut *state else { return false };
        if buffer.append(chunk, self.cache.max_object) {
            self.changed.notify_waiters();
            return true;
        }
        if buffer.as_ref().len() + chunk.len() > self.cache.max_object {
            self.cache.mark_uncacheable(draft.key.bytes(), false, self.cache.clock.now());
        }
        drop(state);
        self.give_up();
        false
    }

    /// Stores the response with the body that was gathered or, after a 304, with that of `old`.
    pub(super) fn store(&self, old: Option<&Object>) {
        let mut state = self.state.lock();
        let body = match std::mem::replace(&mut state.body, Body::Ended(Bytes::new())) {
            Body::Gathering(buffer) => {
                let (body, footprint) = buffer.freeze();
                state.body = Body::Ended(body.clone());
                Some((body, footprint))
            }
            _ => old.map(|old| (old.body.clone(), old.body_footprint)),
        };
        if let (Some(draft), Some(body)) = (state.draft.take(), body) {
            self.cache.store(&draft.complete(body, &self.cache.memory, self.cache.clock.now()));
        }
        if let Some(lock) = state.lock.take() {
            lock.stored();
        }
        self.changed.notify_waiters();
    }

    /// The response cannot be stored, and nor could those of the requests that wait for it.
    pub(super) fn give_up(&self) {
        if let Some(lock) = self.end() {
            lock.give_up();
        }
    }

    /// The fill has failed, if it is not over already. One of those who wait takes over.
    pub(super) fn fail(&self) {
        drop(self.end());
    }

    fn end(&self) -> Option<FillLock> {
        let mut state = self.state.lock();
        state.body = Body::Ended(match std::mem::replace(&mut state.body, Body::Awaited) {
            Body::Awaited => Bytes::new(),
            Body::Gathering(buffer) => Bytes::from_owner(buffer),
            Body::Ended(body) => body,
        });
        state.draft = None;
        self.changed.notify_waiters();
        state.lock.take()
    }
}
