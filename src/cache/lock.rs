//! Which request fills a slot, and which wait for it.
//!
//! Pingora fixes a request's key before the first look-up, when nobody may know yet that the response varies.
//! This locks the slot that the last look-up led to.

use std::time::Duration;

use pingora::cache::CacheKey as PingoraKey;
use pingora::cache::lock::{CacheKeyLock, CacheLock, LockStatus, Locked, WritePermit};

use super::Visit;

#[derive(Debug)]
pub(super) struct FillLock(CacheLock);

impl FillLock {
    pub fn new(patience: Duration) -> Self {
        FillLock(CacheLock::new(patience))
    }
}

impl CacheKeyLock for FillLock {
    fn lock(&self, key: &PingoraKey, stale: bool) -> Locked {
        let Some(visit) = Visit::of(key) else { return self.0.lock(key, stale) };
        let slot = visit.slot();
        match self.0.lock(&slot, stale) {
            // Pingora looks first and locks afterwards, and another's fill may have ended between the two.
            Locked::Write(permit) if visit.is_overtaken() => {
                self.0.release(&slot, permit, LockStatus::Done);
                look_again()
            }
            locked => locked,
        }
    }

    /// A request that holds the lock makes no more look-ups, so its slot is the one that it locked.
    fn release(&self, key: &PingoraKey, permit: WritePermit, status: LockStatus) {
        let slot = Visit::of(key).map(|visit| visit.slot());
        let (slot, timed_out) = (slot.as_ref().unwrap_or(key), permit.lock_status() == LockStatus::AgeTimeout);
        self.0.release(slot, permit, status);
        // Pingora keeps a lock that has timed out until it is taken again, which may be never.
        if timed_out && let Locked::Write(permit) = self.0.lock(slot, false) {
            self.0.release(slot, permit, LockStatus::Done);
        }
    }
}

/// A wait that is over already.
fn look_again() -> Locked {
    let (mut permit, lock) = WritePermit::new(Duration::MAX, false, Default::default());
    permit.unlock(LockStatus::Done);
    Locked::Read(lock.read_lock())
}
