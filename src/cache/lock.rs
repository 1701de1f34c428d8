//! Which request fills a key, and which wait for it: pingora-cache's lock, held by a guard.
//!
//! The lock is taken before a Pingora session exists, so that those who wait need no place in the origin's
//! budget, and a request that is shed costs no session.

use std::time::Duration;

use pingora::cache::CacheKey;
use pingora::cache::lock::{CacheKeyLock, CacheLock, LockStatus, Locked, ReadLock, WritePermit};

/// After this long, a request that waits for another's fill may start its own.
pub(super) const FILL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct FillLocks(pub CacheLock);

/// Dropping it lets one of those who wait take over.
pub(super) struct FillLock {
    locks: &'static FillLocks,
    hash: u64,
    permit: Option<WritePermit>,
    status: LockStatus,
}

impl Default for FillLocks {
    fn default() -> Self {
        FillLocks(CacheLock::new(FILL_PATIENCE))
    }
}

impl FillLocks {
    /// The lock of the key with this hash, or else the means to wait for its holder.
    pub fn try_lock(&'static self, hash: u64) -> Result<FillLock, ReadLock> {
        match self.0.lock(&key(hash), false) {
            Locked::Write(permit) => {
                Ok(FillLock { locks: self, hash, permit: Some(permit), status: LockStatus::TransientError })
            }
            Locked::Read(wait) => Err(wait),
        }
    }
}

impl FillLock {
    /// Tells those who wait that the response is of no use to them, so that they all ask the origin at once.
    pub fn give_up(mut self) {
        self.status = LockStatus::GiveUp;
    }

    pub fn stored(mut self) {
        self.status = LockStatus::Done;
    }
}

impl Drop for FillLock {
    fn drop(&mut self) {
        let Some(permit) = self.permit.take() else { return };
        let (locks, key, timed_out) = (&self.locks.0, key(self.hash), permit.lock_status() == LockStatus::AgeTimeout);
        locks.release(&key, permit, self.status);
        // Pingora keeps a lock that has timed out until it is taken again, which may be never.
        if timed_out && let Locked::Write(permit) = locks.lock(&key, false) {
            locks.release(&key, permit, LockStatus::Done);
        }
    }
}

/// The lock needs only a hash, and the store has one already.
fn key(hash: u64) -> CacheKey {
    let mut key = CacheKey::new("", "");
    key.set_primary_bin_override(u128::from(hash).to_be_bytes());
    key
}
