//! Which request fills a key, which wait for its head, and which read its body as it comes.
//!
//! The lock is taken before a Pingora session exists, so that those who wait need no place in the origin's
//! budget, and a request that is shed costs no session. Pingora's own lock cannot hand over a fill under way.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use tokio::sync::watch;

use super::object::Object;
use crate::engine::{Micros, micros};

/// After this long without progress, another request may take a fill's place.
pub(super) const FILL_PATIENCE: Duration = Duration::from_secs(10);
const SHARDS: usize = 64;

type Shard = Mutex<HashMap<u64, Lock, ahash::RandomState>>;

pub(super) struct FillLocks([Shard; SHARDS]);

#[derive(Clone)]
pub struct Lock(watch::Sender<State>);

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
        if let Some(lock) = shard.get(&hash).filter(|lock| matches!(lock.0.borrow().stage, Stage::Awaited)) {
            lock.0.send_modify(|state| state.stage = stage);
            shard.remove(&hash);
        }
    }

    /// Makes room for another fill of the key.
    pub fn remove(&self, hash: u64, lock: &Lock) {
        let mut shard = self.shard(hash).lock();
        if shard.get(&hash).is_some_and(|listed| listed.0.same_channel(&lock.0)) {
            shard.remove(&hash);
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.iter().map(|shard| shard.lock().len()).sum()
    }

    fn enter(&self, hash: u64, lock: &Lock, now: Micros) -> Result<(), Lock> {
        let mut shard = self.shard(hash).lock();
        match shard.get(&hash).filter(|held| now < held.0.borrow().moved_at + micros(FILL_PATIENCE)) {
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
        Lock(watch::Sender::new(State { stage: Stage::Awaited, moved_at: now, let_go: 0 }))
    }

    pub(super) fn state(&self) -> State {
        self.0.borrow().clone()
    }

    /// Returns when the head has come, or never will.
    pub(super) async fn answered(&self) {
        let _ = self.0.subscribe().wait_for(|state| !matches!(state.stage, Stage::Awaited)).await;
    }

    /// True if fewer than `most` have been let go.
    pub(super) fn let_go(&self, most: u32) -> bool {
        let mut is_let_go = false;
        self.quietly(|state| {
            is_let_go = state.let_go < most;
            state.let_go += u32::from(is_let_go);
        });
        is_let_go
    }

    fn quietly(&self, change: impl FnOnce(&mut State)) {
        self.0.send_if_modified(|state| {
            change(state);
            false
        });
    }
}

impl FillLock {
    /// Offers `object`, whose key has this hash, to all who wait and all who are yet to come.
    pub fn stream(&mut self, hash: u64, object: &Arc<Object>, now: Micros) {
        // The key may have been given up meanwhile, or be that of a variant by now.
        self.lock.quietly(|state| (state.stage, state.moved_at) = (Stage::Streaming(object.clone()), now));
        // One that took its place while it was slow has no head yet, so its waiters are better off here.
        self.locks.end_wait(hash, Stage::Over);
        if self.locks.enter(hash, &self.lock, now).is_ok() {
            self.hashes.push(hash);
        }
        self.lock.0.send_modify(|_| {});
    }

    pub fn note_progress(&self, now: Micros) {
        self.lock.quietly(|state| state.moved_at = now);
    }

    pub fn give_up(self) {
        self.end(Stage::GivenUp);
    }

    fn end(&self, stage: Stage) {
        self.hashes.iter().for_each(|hash| self.locks.remove(*hash, &self.lock));
        self.lock.0.send_modify(|state| {
            if !matches!(state.stage, Stage::GivenUp) {
                state.stage = stage;
            }
        });
    }
}

impl Drop for FillLock {
    fn drop(&mut self) {
        self.end(Stage::Over);
    }
}
