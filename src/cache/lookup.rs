//! One request's search for a stored response, which may wait for another request's fill.

use std::sync::Arc;

use pingora::cache::lock::{LockStatus, ReadLock};

use super::key::CacheKey;
use super::lock::{FILL_PATIENCE, FillLock};
use super::object::{Freshness, Object};
use super::policy::Requester;
use super::store::{Cache, Found};
use crate::engine::{Micros, micros};
use crate::message::Header;

/// How often a request waits for another's fill before it goes to the origin by itself.
const MAX_WAITS: u8 = 6;

pub struct Lookup {
    pub(super) cache: &'static Cache,
    /// Of the request's variant, as far as the last search could tell.
    pub(super) key: CacheKey,
    pub(super) requester: Requester,
    pub(super) lock: Option<FillLock>,
    /// What the last search found and could not use.
    expired: Option<Arc<Object>>,
    known_uncacheable: bool,
    began: Micros,
    waits: u8,
    /// The fill that it waited for was of no use to others.
    given_up: bool,
}

/// What a request that found nothing is to do.
pub enum Turn {
    Fetch,
    /// Another request is fetching it. Pass this to `Lookup::wait`, and search again.
    Wait(ReadLock),
    /// A fill has ended since the search.
    SearchAgain,
}

impl Lookup {
    pub fn new(cache: &'static Cache, key: CacheKey, requester: Requester, now: Micros) -> Self {
        let (lock, expired, known_uncacheable, waits, given_up) = Default::default();
        Lookup { cache, key, requester, lock, expired, known_uncacheable, began: now, waits, given_up }
    }

    /// For the background request that renews `object`. `None` if another request is doing so already.
    pub fn for_refresh(&self, object: &Arc<Object>) -> Option<Self> {
        let lock = self.cache.locks.try_lock(self.cache.hash(self.key.bytes())).ok()?;
        let lookup = Lookup::new(self.cache, self.key.clone(), self.requester, self.began);
        Some(Lookup { lock: Some(lock), expired: Some(object.clone()), ..lookup })
    }

    pub fn key(&self) -> &CacheKey {
        &self.key
    }

    pub fn expired(&self) -> Option<&Arc<Object>> {
        self.expired.as_ref()
    }

    pub fn is_authorised(&self) -> bool {
        self.requester.authorised
    }

    pub fn has_waited(&self) -> bool {
        self.waits > 0
    }

    pub fn is_unlikely_to_be_stored(&self) -> bool {
        self.known_uncacheable || self.requester.authorised || self.given_up
    }

    /// A stored response that may be sent without asking the origin, and on what terms.
    pub fn search(&mut self, headers: &[Header<'_>], now: Micros) -> Option<(Arc<Object>, Freshness)> {
        let found = self.cache.find(&mut self.key, headers, self.requester, now);
        self.known_uncacheable = matches!(found, Found::Uncacheable);
        let before = self.expired.take();
        let Found::Object(object) = found else { return None };
        // Another's fill can also lead back to an old variant, by restoring what the URL varies by.
        let is_awaited = self.has_waited()
            && object.stored_at >= self.began
            && before.is_none_or(|before| !Arc::ptr_eq(&before, &object));
        let origin_hangs = self.has_waited() && now.saturating_sub(self.began) > micros(FILL_PATIENCE) / 2;
        match object.freshness(now) {
            // A slow body can outlast a short lifetime, and each waiter would then fetch it in turn.
            Freshness::Expired if is_awaited && object.policy.shareable => Some((object, Freshness::Fresh)),
            Freshness::Expired if origin_hangs && object.covers_error(now) => Some((object, Freshness::StandIn)),
            Freshness::Expired => {
                self.expired = Some(object);
                None
            }
            freshness => Some((object, freshness)),
        }
    }

    /// Takes the key's lock, where others could use the response.
    pub fn take_turn(&mut self, headers: &[Header<'_>], now: Micros) -> Turn {
        let is_shareable = self.expired.as_ref().is_none_or(|object| object.policy.shareable);
        if self.is_unlikely_to_be_stored() || !is_shareable || self.waits >= MAX_WAITS {
            return Turn::Fetch;
        }
        let hash = self.cache.hash(self.key.bytes());
        let lock = match self.cache.locks.try_lock(hash) {
            Ok(lock) => lock,
            Err(fill) => return Turn::Wait(fill),
        };
        // A fill on another thread may have ended between the search and the lock.
        let is_overtaken = match self.cache.find(&mut self.key, headers, self.requester, now) {
            Found::Object(found) => self.expired.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &found)),
            Found::Uncacheable => true,
            Found::Nothing => self.cache.hash(self.key.bytes()) != hash,
        };
        if is_overtaken {
            self.waits += 1;
            return Turn::SearchAgain;
        }
        self.lock = Some(lock);
        Turn::Fetch
    }

    pub async fn wait(&mut self, fill: ReadLock) {
        fill.wait().await;
        self.waits += 1;
        self.given_up = fill.lock_status() == LockStatus::GiveUp;
    }
}
