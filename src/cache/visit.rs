//! One request's dealings with the cache when it is no plain hit: a miss, a revalidation, a range or a
//! conditional request.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use pingora::cache::{CacheKey as PingoraKey, CacheMeta, NoCacheReason, RespCacheable};
use pingora::http::ResponseHeader;

use super::key::accepted_codings;
use super::memory::Buffer;
use super::object::{Draft, Object};
use super::policy::{CachePolicy, Requester, is_about_the_resource};
use super::purge::Watch;
use super::{Cache, CacheKey, FILL_PATIENCE, Found, Freshness};
use crate::config::RouteCache;
use crate::engine::{Micros, micros};
use crate::message::{Header, split_once};

/// A 304 cannot change these, since they describe the bytes that are stored.
const FIXED_BY_THE_BODY: [&str; 6] =
    ["etag", "content-length", "content-encoding", "content-range", "content-md5", "transfer-encoding"];

pub struct Visit {
    cache: &'static Cache,
    key: CacheKey,
    requester: Requester,
    /// The request's header lines.
    lines: Vec<u8>,
    began: Micros,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the last look-up found, or what has been stored since.
    object: Option<Arc<Object>>,
    variant: Option<CacheKey>,
    lookups: u32,
    /// The object is the fill that this request waited for.
    awaited: bool,
    /// When the origin was asked.
    asked: Option<(Micros, Watch)>,
    draft: Option<Draft>,
    buffer: Option<Buffer>,
    /// The body, or as much of it as there was when the fill was given up.
    filled: Bytes,
}

impl Visit {
    pub fn new(
        cache: &'static Cache,
        key: CacheKey,
        variant: Option<CacheKey>,
        requester: Requester,
        headers: &[Header<'_>],
    ) -> Arc<Self> {
        let parts = || headers.iter().flat_map(|header| [header.name.as_bytes(), b":", header.value, b"\n"]);
        let mut lines = Vec::with_capacity(parts().map(<[u8]>::len).sum());
        parts().for_each(|part| lines.extend_from_slice(part));
        let state = Mutex::new(State { variant, ..State::default() });
        Arc::new(Visit { cache, key, requester, lines, began: cache.clock.now(), state })
    }

    /// Pingora's key only carries the visit to the storage and the lock.
    pub fn key(self: &Arc<Self>) -> PingoraKey {
        let mut key = PingoraKey::new("", "");
        key.extensions.insert(self.clone());
        key
    }

    pub(super) fn of(key: &PingoraKey) -> Option<&Arc<Self>> {
        key.extensions.get()
    }

    /// Where the response belongs, as far as the last look-up could tell.
    pub(super) fn slot(&self) -> PingoraKey {
        PingoraKey::new(self.state.lock().variant.as_ref().unwrap_or(&self.key).bytes(), "")
    }

    pub fn object(&self) -> Option<Arc<Object>> {
        self.state.lock().object.clone()
    }

    /// Whether it has waited for another request's fill.
    pub fn has_waited(&self) -> bool {
        self.state.lock().lookups > 1
    }

    /// What the object that was found is good for, given how this request came by it.
    pub fn freshness(&self, now: Micros) -> Option<Freshness> {
        let state = self.state.lock();
        let object = state.object.as_ref()?;
        let origin_hangs = state.lookups > 1 && now.saturating_sub(self.began) > micros(FILL_PATIENCE) / 2;
        Some(match object.freshness(now) {
            // A slow body can outlast a short lifetime, and each waiter would then fetch it in turn.
            Freshness::Expired if state.awaited && object.policy.shareable => Freshness::Fresh,
            Freshness::Expired if origin_hangs && object.covers_error(now) => Freshness::StandIn,
            freshness => freshness,
        })
    }

    /// Whether what is being stored is of no use to the requests that wait for it.
    pub fn fills_for_nobody(&self) -> bool {
        self.state.lock().draft.as_ref().is_some_and(|draft| !draft.policy.shareable)
    }

    /// The `Accept-Encoding` that the response will be stored under.
    pub fn codings(&self) -> String {
        accepted_codings(&self.header_list())
    }

    pub fn ask_origin(&self) {
        self.state.lock().asked = Some((self.cache.clock.now(), self.cache.purges.watch(self.key.url())));
    }

    /// Decides on the origin's response. After a 304, `response` is the stored head with the 304's fields in it.
    pub fn judge(&self, response: &ResponseHeader, revalidated: bool, options: &RouteCache) -> RespCacheable {
        let (now, status) = (self.cache.clock.now(), response.status.as_u16());
        let mut state = self.state.lock();
        let Some((asked, watch)) = state.asked.clone() else {
            return RespCacheable::Uncacheable(NoCacheReason::InternalError);
        };
        let length =
            response.headers.get("content-length").and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        let policy = CachePolicy::of(status, &response.headers, self.requester, options, asked.min(now), now);
        let Some(policy) = policy.filter(|_| length.is_none_or(|length| length <= self.cache.max_object)) else {
            // A failure, or an answer to credentials, says nothing of what others will get.
            if status < 500 && !self.requester.authorised {
                let for_one_client = !is_about_the_resource(status) || (self.requester.has_cookies && status < 400);
                self.cache.mark_uncacheable(state.variant.as_ref().unwrap_or(&self.key), for_one_client, now);
            }
            return RespCacheable::Uncacheable(NoCacheReason::OriginNotCache);
        };
        if !revalidated {
            state.buffer = self.cache.memory.buffer(length.unwrap_or(0));
            if state.buffer.is_none() {
                return RespCacheable::Uncacheable(NoCacheReason::StorageError);
            }
        }
        let key = self.key.varied(&policy.vary, &self.header_list());
        state.draft = Some(Draft { key, status, fields: Draft::fields_of(response, now), policy, watch });
        RespCacheable::Cacheable(meta(response.clone()))
    }

    /// The stored head, brought up to date by a 304.
    pub fn freshened(&self, not_modified: &HeaderMap) -> Option<ResponseHeader> {
        let mut head = self.object()?.head().ok()?;
        head.remove_header("date");
        for name in not_modified.keys().filter(|name| !FIXED_BY_THE_BODY.contains(&name.as_str())) {
            head.remove_header(name);
            not_modified.get_all(name).iter().try_for_each(|value| head.append_header(name, value).map(drop)).ok()?;
        }
        Some(head)
    }

    pub fn is_filling(&self) -> bool {
        self.state.lock().buffer.is_some()
    }

    /// As much of `range` of the body as has been gathered. Once the fill is over, it is given only once.
    pub fn gathered(&self, range: Range<usize>) -> Bytes {
        let mut state = self.state.lock();
        let clamp = |len: usize| range.start.min(len)..range.end.min(len);
        match &state.buffer {
            Some(buffer) => Bytes::copy_from_slice(&buffer.as_ref()[clamp(buffer.as_ref().len())]),
            None => {
                let filled = std::mem::take(&mut state.filled);
                filled.slice(clamp(filled.len()))
            }
        }
    }

    /// Frees what a fill that was given up had gathered.
    pub fn let_go(&self) {
        self.state.lock().filled = Bytes::new();
    }

    /// Whether a look-up would now find a newer object than the last one did, or lead to another slot.
    pub(super) fn is_overtaken(&self) -> bool {
        let (found, variant) = self.find();
        let state = self.state.lock();
        variant.as_ref().map(CacheKey::bytes) != state.variant.as_ref().map(CacheKey::bytes)
            || found.is_some_and(|found| !state.object.as_ref().is_some_and(|known| Arc::ptr_eq(known, &found)))
    }

    pub(super) fn look_up(&self) -> Option<Arc<Object>> {
        let (object, variant) = self.find();
        let mut state = self.state.lock();
        // Another's fill can also lead back to an old variant, by restoring what the URL varies by.
        let is_new = object.as_ref().map(Arc::as_ptr) != state.object.as_ref().map(Arc::as_ptr)
            && object.as_ref().is_some_and(|object| object.stored_at >= self.began);
        state.awaited = state.lookups > 0 && is_new;
        state.object = object;
        state.variant = variant;
        state.lookups += 1;
        state.object.clone()
    }

    /// False if the fill is given up, because the body is too large or memory is short.
    pub fn append(&self, chunk: &[u8]) -> bool {
        let mut state = self.state.lock();
        let Some(mut buffer) = state.buffer.take() else { return false };
        if buffer.append(chunk, self.cache.max_object) {
            state.buffer = Some(buffer);
            return true;
        }
        if buffer.as_ref().len() + chunk.len() > self.cache.max_object {
            self.cache.mark_uncacheable(state.variant.as_ref().unwrap_or(&self.key), false, self.cache.clock.now());
        }
        (state.draft, state.filled) = (None, buffer.overflow(chunk));
        false
    }

    /// Stores the draft with the body that was gathered or, after a 304, the one that was there.
    pub fn store(&self) {
        let mut state = self.state.lock();
        let body = state
            .buffer
            .take()
            .map(Buffer::freeze)
            .or_else(|| state.object.as_ref().map(|old| (old.body.clone(), old.body_footprint)));
        if let (Some(draft), Some(body)) = (state.draft.take(), body) {
            let object = draft.complete(body, &self.cache.memory, self.cache.clock.now());
            self.cache.store(&self.key, &object);
            (state.filled, state.object) = (object.body.clone(), Some(object));
        }
    }

    fn find(&self) -> (Option<Arc<Object>>, Option<CacheKey>) {
        let (found, variant) = self.cache.find(&self.key, &self.header_list(), self.requester, self.cache.clock.now());
        (if let Found::Object(object) = found { Some(object) } else { None }, variant)
    }

    fn header_list(&self) -> Vec<Header<'_>> {
        let fields = self.lines.split(|b| *b == b'\n').map(|line| split_once(line, b':'));
        fields.filter_map(|(name, value)| Some(Header { name: str::from_utf8(name).ok()?, value: value? })).collect()
    }
}

/// To Pingora every response is expired and may stand in for an error. The hooks then decide, by the
/// object's own terms and the node's clock.
pub(super) fn meta(head: ResponseHeader) -> CacheMeta {
    CacheMeta::new(SystemTime::UNIX_EPOCH, SystemTime::now(), 0, u32::MAX, head)
}
