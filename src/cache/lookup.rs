//! One request's search for a stored response, which may go to the disk, or wait for another request's fill.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::key::CacheKey;
use super::lock::{FILL_PATIENCE, FillLock, Lock, Stage};
use super::object::{Freshness, Object, Stored};
use super::policy::Requester;
use super::ranges::first_wanted;
use super::store::{Cache, Uncacheable};
use crate::engine::{Micros, SECOND, micros};
use crate::message::Header;

/// How often a request waits for another's fill before it goes to the origin by itself.
const MAX_WAITS: u8 = 6;
/// One for what the URL varies by, and one for the variant.
const MAX_LOADS: u8 = 2;

pub struct Lookup {
    pub(super) cache: &'static Cache,
    /// Of the request's variant, as far as the last search could tell.
    pub(super) key: CacheKey,
    pub(super) requester: Requester,
    pub(super) lock: Option<FillLock>,
    /// For a slice: the object that it is part of, and its index.
    pub(super) slice: Option<(Arc<Object>, u64)>,
    /// What the last search found and could not use.
    expired: Option<Arc<Object>>,
    /// What has come from the disk since, which memory need not have kept.
    loaded: Option<Arc<Object>>,
    pub(super) known_uncacheable: bool,
    began: Micros,
    waits: u8,
    loads: u8,
    /// It waits for no further fill, since the answers here look to be for one client each.
    given_up: bool,
}

/// What the cache has for a request.
enum Found {
    Object(Arc<Object>),
    Uncacheable,
    Nothing,
}

/// How long a request waits for another's fill of a URL of which nothing is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patience {
    /// Nothing tells it from the others.
    Full,
    /// Its cookies could make the answer its own.
    Short,
    /// It has a session's cookie.
    Least,
    /// It is meant to be kept waiting by the origin, and must not wait twice.
    None,
}

/// What a request that found nothing is to do.
pub enum Turn {
    Fetch,
    /// Another request is fetching it. Pass this to `Lookup::wait`, and search again.
    Wait(Lock),
    /// The disk has it. Call `Lookup::load`, and search again.
    Load,
    /// Another request's fill has its head.
    Join(Stored),
    /// A fill has ended since the search.
    SearchAgain,
}

impl Patience {
    /// How many such requests may have stopped waiting for one fill. A crowd on a slow page adds only a few requests
    /// to the origin's load, while long polls are soon all under way.
    fn allowance(self, seconds: u64) -> u32 {
        match (self, seconds.min(16)) {
            (Patience::Full, _) | (Patience::Short, 0) => 0,
            (Patience::Short, seconds) => 2 << seconds,
            (Patience::Least, seconds) => 8 << seconds,
            (Patience::None, _) => u32::MAX,
        }
    }
}

impl Lookup {
    pub fn new(cache: &'static Cache, key: CacheKey, requester: Requester, now: Micros) -> Self {
        let (lock, slice, expired, loaded, known_uncacheable, waits, loads, given_up) = Default::default();
        Lookup {
            cache,
            key,
            requester,
            lock,
            slice,
            expired,
            loaded,
            known_uncacheable,
            began: now,
            waits,
            loads,
            given_up,
        }
    }

    /// `None` unless `whole` is in slices.
    pub fn for_slice(cache: &'static Cache, whole: &Arc<Object>, index: u64, began: Micros) -> Option<Self> {
        let lookup = Lookup::new(cache, whole.slices()?.key(&whole.key, index), Requester::default(), began);
        Some(Lookup { slice: Some((whole.clone(), index)), ..lookup })
    }

    /// For the background request that renews `object`. `None` if another request is doing so already.
    pub fn for_refresh(&self, object: &Arc<Object>, now: Micros) -> Option<Self> {
        let lock = self.cache.locks.try_lock(self.hash(), now).ok()?;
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
        let found = self.find(headers, now);
        self.known_uncacheable = matches!(found, Found::Uncacheable);
        let before = self.expired.take();
        let Found::Object(object) = found else { return None };
        if let Some(disk) = self.cache.disk().filter(|_| object.stored_at < self.began) {
            disk.note_hit(&object);
        }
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

    /// Takes the key's lock, where others could use the response. Not `fills`, it only looks to the disk.
    pub fn take_turn(&mut self, headers: &[Header<'_>], fills: bool, now: Micros) -> Turn {
        let is_on_disk = self.is_on_disk();
        let is_shareable = self.expired.as_ref().is_none_or(|object| object.policy.shareable);
        if self.waits >= MAX_WAITS || !(is_on_disk || (fills && is_shareable && !self.is_unlikely_to_be_stored())) {
            // The origin's own compression is then better than none.
            if self.known_uncacheable {
                self.key.offer_codings();
            }
            return Turn::Fetch;
        }
        let hash = self.hash();
        let lock = match self.cache.locks.try_lock(hash, now) {
            Ok(lock) => lock,
            Err(fill) => return self.join(fill, headers),
        };
        // A fill on another thread may have ended between the search and the lock.
        let is_overtaken = match self.find(headers, now) {
            Found::Object(found) => self.expired.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &found)),
            Found::Uncacheable => true,
            Found::Nothing => self.hash() != hash,
        };
        if is_overtaken {
            self.waits += 1;
            return Turn::SearchAgain;
        }
        self.lock = Some(lock);
        if is_on_disk { Turn::Load } else { Turn::Fetch }
    }

    pub async fn wait(&mut self, fill: Lock, patience: Patience) {
        let patience = if self.expired.is_some() || self.is_on_disk() { Patience::Full } else { patience };
        let asked_at = fill.state().moved_at;
        let mut waited = self.cache.clock.now().saturating_sub(asked_at);
        while waited < micros(FILL_PATIENCE) {
            if fill.let_go(patience.allowance(waited / SECOND)) {
                self.given_up = true;
                return;
            }
            let until = if patience == Patience::Full { micros(FILL_PATIENCE) } else { (waited / SECOND + 1) * SECOND };
            if timeout(Duration::from_micros(until - waited), fill.answered()).await.is_ok() {
                break;
            }
            waited = until;
        }
        self.waits += 1;
        self.given_up = matches!(fill.state().stage, Stage::GivenUp);
    }

    pub async fn load(&mut self) {
        self.loads += 1;
        if let Some(disk) = self.cache.disk() {
            self.loaded = disk.load(self.cache, &self.key).await.unwrap_or_else(|_| {
                self.loads = MAX_LOADS;
                None
            });
        }
        self.lock = None;
    }

    fn find(&mut self, headers: &[Header<'_>], now: Micros) -> Found {
        match (self.cache.find(&mut self.key, headers, now), self.loaded.take()) {
            (Ok(Some(object)), _) | (Ok(None), Some(object)) if object.policy.may_answer(self.requester) => {
                Found::Object(object)
            }
            (Ok(_), _) => Found::Nothing,
            (Err(Uncacheable::InOnePiece), _) if first_wanted(headers).is_some() => Found::Nothing,
            (Err(_), _) => Found::Uncacheable,
        }
    }

    fn join(&mut self, fill: Lock, headers: &[Header<'_>]) -> Turn {
        let Stage::Streaming(object) = fill.state().stage else { return Turn::Wait(fill) };
        self.waits += 1;
        let hash = self.hash();
        self.key.vary(&object.policy.vary, headers);
        if self.key.bytes() != object.key.bytes() {
            return Turn::SearchAgain;
        }
        if !object.policy.may_answer(self.requester) {
            return Turn::Fetch;
        }
        let stored = Stored::pinned(&object).filter(|_| !self.cache.is_purged(&object));
        stored.map(Turn::Join).unwrap_or_else(|| {
            self.cache.locks.remove(hash, &fill);
            Turn::SearchAgain
        })
    }

    fn is_on_disk(&self) -> bool {
        self.loads < MAX_LOADS
            && !self.known_uncacheable
            && self.cache.disk().is_some_and(|disk| disk.has(&self.key))
            && self.cache.get(self.key.bytes()).is_none()
    }

    fn hash(&self) -> u64 {
        self.cache.hash(self.key.bytes())
    }
}
