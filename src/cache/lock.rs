//! Which request fills a key, which wait for its head, and which read its body as it comes.
//!
//! The lock is taken before a Pingora session exists, so that those who wait need no place in the origin's
//! budget, and a request that is shed costs no session. Pingora's own lock cannot hand over a fill under way.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use tokio::sync::Notify;

use super::object::Object;
use crate::engine::{Micros, micros};

/// After this long without progress, another request may take a fill's place.
pub(super) const FILL_PATIENCE: Duration = Duration::from_secs(10);
const SHARDS: usize = 64;

type Shard = Mutex<HashMap<u64, Lock, ahash::RandomState>>;

pub(super) struct FillLocks([Shard; SHARDS]);

#[derive(Clone)]
pub struct Lock(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    answered: Notify,
}

#[derive(Clone)]
pub(super) struct State {
    pub stage: Stage,
    /// When the origin was asked, or last sent something.
    pub moved_at: Micros,
    /// How many have stopped waiting, to ask for themselves.
    pub let_go: u32,
}

#[derive(Clone)]
pub(super) enum Stage {
    Awaited,
    Streaming(Arc<Object>),
    /// It is stored, or has failed.
    Over,
    /// The response is of no use to others, so they all ask the origin at once.
    GivenUp,
}

/// Dropping it wakes those who wait, and if nothing is stored then, one of them takes over.
pub(super) struct FillLock {
    locks: &'static FillLocks,
    lock: Lock,
    hashes: SmallVec<[u64; 2]>,
}

impl Default for FillLocks {
    fn default() -> Self {
        FillLocks(std::array::from_fn(|_| Shard::default()))
    }
}

impl FillLocks {
    /// The lock of the key with this hash, or else its holder's.
    pub fn try_lock(&'static self, hash: u64, now: Micros) -> Result<FillLock, Lock> {
        let lock = Lock::new(now);
        self.enter(hash, &lock, now).map(|()| FillLock { locks: self, lock, hashes: smallvec![hash] })
    }

    /// For a fill that nobody waits for, unless its response turns out to be of use to them.
    pub fn unlisted(&'static self, now: Micros) -> FillLock {
        FillLock { locks: self, lock: Lock::new(now), hashes: SmallVec::new() }
    }

    /// Lets go of all who wait for this key's head.
    pub fn give_up(&self, hash: u64) {
        self.end_wait(hash, Stage::GivenUp);
    }

    fn end_wait(&self, hash: u64, stage: Stage) {
        let mut shard = self.shard(hash).lock();
        if let Some(lock) = shard.get(&hash).filter(|lock| lock.is_awaited()) {
            lock.0.state.lock().stage = stage;
            lock.0.answered.notify_waiters();
            shard.remove(&hash);
        }
    }

    /// Makes room for another fill of the key.
    pub fn remove(&self, hash: u64, lock: &Lock) {
        let mut shard = self.shard(hash).lock();
        if shard.get(&hash).is_some_and(|listed| Arc::ptr_eq(&listed.0, &lock.0)) {
            shard.remove(&hash);
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.iter().map(|shard| shard.lock().len()).sum()
    }

    fn enter(&self, hash: u64, lock: &Lock, now: Micros) -> Result<(), Lock> {
        let mut shard = self.shard(hash).lock();
        match shard.get(&hash).filter(|held| now < held.0.state.lock().moved_at + micros(FILL_PATIENCE)) {
            Some(held) => Err(held.clone()),
            None => {
                shard.insert(hash, lock.clone());
                Ok(())
            }
        }
    }

    fn shard(&self, hash: u64) -> &Shard {
        &self.0[hash as usize % SHARDS]
    }
}

impl Lock {
    fn new(now: Micros) -> Self {
        let state = Mutex::new(State { stage: Stage::Awaited, moved_at: now, let_go: 0 });
        Lock(Arc::new(Shared { state, answered: Notify::new() }))
    }

    pub(super) fn state(&self) -> State {
        self.0.state.lock().clone()
    }

    /// Returns when the head has come, or never will.
    pub(super) async fn answered(&self) {
        let answered = self.0.answered.notified();
        if self.is_awaited() {
            answered.await;
        }
    }

    /// True if fewer than `most` have been let go.
    pub(super) fn let_go(&self, most: u32) -> bool {
        let mut state = self.0.state.lock();
        let is_let_go = state.let_go < most;
        state.let_go += u32::from(is_let_go);
        is_let_go
    }

    fn is_awaited(&self) -> bool {
        matches!(self.0.state.lock().stage, Stage::Awaited)
    }
}

impl FillLock {
    /// Offers `object`, whose key has this hash, to all who wait and all who are yet to come.
    pub fn stream(&mut self, hash: u64, object: &Arc<Object>, now: Micros) {
        // The key may have been given up meanwhile, or be that of a variant by now.
        let mut state = self.lock.0.state.lock();
        (state.stage, state.moved_at) = (Stage::Streaming(object.clone()), now);
        drop(state);
        // One that took its place while it was slow has no head yet, so its waiters are better off here.
        self.locks.end_wait(hash, Stage::Over);
        if self.locks.enter(hash, &self.lock, now).is_ok() {
            self.hashes.push(hash);
        }
        self.lock.0.answered.notify_waiters();
    }

    pub fn note_progress(&self, now: Micros) {
        self.lock.0.state.lock().moved_at = now;
    }

    pub fn give_up(self) {
        self.end(Stage::GivenUp);
    }

    fn end(&self, stage: Stage) {
        self.hashes.iter().for_each(|hash| self.locks.remove(*hash, &self.lock));
        let mut state = self.lock.0.state.lock();
        if !matches!(state.stage, Stage::GivenUp) {
            state.stage = stage;
        }
        self.lock.0.answered.notify_waiters();
    }
}

impl Drop for FillLock {
    fn drop(&mut self) {
        self.end(Stage::Over);
    }
}
