//! The cache's part in one request to the origin: what it answers to Pingora's cache hooks.

use std::sync::Arc;

use http::HeaderMap;
use http::header::{ACCEPT_RANGES, SET_COOKIE};
use pingora::cache::{CacheMeta, CachePhase, ForcedFreshness, HttpCache, NoCacheReason, RespCacheable};
use pingora::http::{RequestHeader, ResponseHeader};

use super::content::Content;
use super::fields::StoredFields;
use super::fill::{ALL, Fill};
use super::key::CacheKey;
use super::ledger::Watch;
use super::lookup::Lookup;
use super::object::{Body, Draft, Object, Stored};
use super::policy::{Age, CachePolicy, Requester, is_about_the_resource};
use super::ranges::{Ask, Unusable, first_wanted, length_of, widen};
use super::slices::Slices;
use super::storage::meta;
use super::store::{Cache, Uncacheable};
use super::tape::Tape;
use crate::compression::Gain;
use crate::config::RouteCache;
use crate::engine::Micros;
use crate::message::{FieldSink, Header, field_lines, fields_of};
use crate::telemetry::CacheResult;

/// A 304 cannot change these, since they describe the bytes that are stored (RFC 9111 §3.2).
const FIXED_BY_THE_BODY: [&str; 5] = ["etag", "content-length", "content-encoding", "content-range", "content-md5"];

/// What the cache did for a request.
#[derive(Clone, Copy, Debug)]
pub struct CacheOutcome {
    pub result: CacheResult,
    /// The response is being stored.
    pub stored: bool,
    /// Set if the response comes from the cache.
    pub age: Option<Age>,
}

pub struct CacheTransaction {
    cache: &'static Cache,
    key: CacheKey,
    requester: Requester,
    known_uncacheable: bool,
    /// The client's own fields, which choose its variant.
    request_fields: Vec<u8>,
    fill: Arc<Fill>,
    /// For a further slice: the object that it is part of, and its index.
    slice: Option<(Arc<Object>, u64)>,
    /// What Pingora's look-up found.
    found: Option<Arc<Object>>,
    /// `None` until the origin is first asked.
    ask: Option<Ask>,
    /// When the origin was asked.
    asked: Option<(Micros, Watch)>,
    /// The fields of the origin's 304.
    not_modified: Option<HeaderMap>,
    /// What the origin's response has become.
    stored: Option<Stored>,
}

impl CacheOutcome {
    pub fn of(result: CacheResult) -> Self {
        CacheOutcome { result, stored: false, age: None }
    }
}

impl CacheTransaction {
    pub fn new(lookup: Lookup, headers: &[Header<'_>]) -> Self {
        let Lookup { cache, key, requester, lock, slice, known_uncacheable, .. } = lookup;
        let mut request_fields =
            Vec::with_capacity(headers.iter().map(|field| field.name.len() + field.value.len() + 4).sum());
        for field in headers {
            request_fields.put(field.name, field.value);
        }
        let (found, ask, asked, not_modified, stored) = Default::default();
        let fill = Fill::new(cache, lock);
        CacheTransaction {
            cache,
            key,
            requester,
            known_uncacheable,
            request_fields,
            fill,
            slice,
            found,
            ask,
            asked,
            not_modified,
            stored,
        }
    }

    pub fn fill(&self) -> &Arc<Fill> {
        &self.fill
    }

    /// Pingora is given no lock, since the `Lookup` has seen to that.
    pub fn enable(&self, session: &mut HttpCache) {
        session.enable(self.cache, None, None, None, None);
    }

    pub fn key(&self) -> pingora::cache::CacheKey {
        pingora::cache::CacheKey::new(self.key.bytes(), "")
    }

    /// Pingora has found a stored response. `Some` overrules its use.
    pub fn on_found(&mut self, meta: &CacheMeta) -> Option<ForcedFreshness> {
        self.found =
            meta.extensions().get::<Arc<Object>>().filter(|object| object.policy.may_answer(self.requester)).cloned();
        self.found.is_none().then_some(ForcedFreshness::ForceMiss)
    }

    /// From now on, a purge of the URL also takes the response that is on its way.
    pub fn on_request(&mut self, request: &mut RequestHeader) -> pingora::Result<()> {
        self.asked = Some((self.cache.clock.now(), self.cache.ledger.watch(self.key.url())));
        let headers: Vec<_> = field_lines(&self.request_fields).collect();
        let ask = self.ask.unwrap_or_else(|| self.first_ask(&headers).unwrap_or(Ask::Whole));
        self.ask.insert(ask).write(request, &headers)
    }

    /// A slice, where the client wants a range or the body is known to be large.
    fn first_ask(&self, headers: &[Header<'_>]) -> Option<Ask> {
        if let Some((whole, index)) = &self.slice {
            return Some(Ask::Slice(*index, whole.slices()?.slice_bytes));
        }
        let first = match &self.found {
            Some(found) => found.slices().map(|_| first_wanted(headers).unwrap_or(0)),
            None => first_wanted(headers),
        };
        let size = self.cache.slice_bytes()?;
        Some(Ask::Slice(first? / size, size))
    }

    /// Sees to it that the answer to a range of the cache's own choice never reaches a client.
    pub fn on_response(&mut self, response: &mut ResponseHeader, options: &RouteCache) -> Result<(), Unusable> {
        self.not_modified = (response.status == 304).then(|| response.headers.clone());
        let Some(ask @ Ask::Slice(index, size)) = self.ask else { return Ok(()) };
        if let Some(slices) = self.slice.as_ref().and_then(|(whole, _)| whole.slices()) {
            return ask.check(response, slices);
        }
        let next = match (response.status.as_u16(), ask.answered_by(response)) {
            (_, Some(length)) if length <= size => return widen(response, length).map_err(|_| Unusable::Status(502)),
            (_, Some(length)) => match self.better_ask(response, length, options) {
                Some(better) => better,
                None => return Ok(()),
            },
            (416, _) if index > 0 => Ask::Slice(0, size),
            (416, _) => Ask::Whole,
            (206, _) => {
                self.mark_uncacheable(200);
                Ask::ClientsRange
            }
            _ => return Ok(()),
        };
        self.ask = Some(next);
        Err(Unusable::WrongRange)
    }

    /// `None` if the body of which `part` is a slice is best stored so.
    fn better_ask(&self, part: &ResponseHeader, length: u64, options: &RouteCache) -> Option<Ask> {
        let policy = self.policy(200, &part.headers, options).filter(|policy| policy.shareable);
        let can_slice = policy.is_some() && self.slices(&part.headers, length).is_some();
        let fits = policy.is_some() && length <= self.cache.max_object as u64;
        // One range must not keep a script from being compressed for everyone.
        let gains = Gain::of(200, &fields_of(part), Some(length), self.requester) != Gain::None;
        if fits && (gains || !can_slice) {
            return Some(Ask::Whole);
        }
        (!can_slice).then(|| {
            self.mark_uncacheable(200);
            Ask::ClientsRange
        })
    }

    /// Decides whether the origin's response is stored.
    pub fn admit(&mut self, response: &ResponseHeader, options: &RouteCache) -> RespCacheable {
        let begun = match self.slice.clone() {
            Some((whole, index)) => self.begin_slice(response, &whole, index),
            None => self.begin_fill(response, options),
        };
        match begun.map(|policy| self.meta(response, &policy)) {
            Ok(meta) => RespCacheable::Cacheable(meta),
            Err(reason) => {
                self.fill.give_up();
                RespCacheable::Uncacheable(reason)
            }
        }
    }

    /// Whether the stale copy is served in place of the origin's failure (RFC 5861 §4).
    pub fn may_stand_in(&self) -> bool {
        let now = self.cache.clock.now();
        let Some(object) = self.found.as_ref().filter(|object| object.covers_error(now)) else { return false };
        object.note_failure(now);
        self.fill.fail();
        true
    }

    /// Called with the head that the client is about to get. Its body is that of the `Stored`, if there is one.
    pub fn outcome(&mut self, phase: CachePhase, response: &mut ResponseHeader) -> (CacheOutcome, Option<Stored>) {
        let fetched = if self.found.is_some() { CacheResult::Expired } else { CacheResult::Miss };
        let found = self.found.take().map(Stored::from);
        let (result, stored, body) = match phase {
            CachePhase::Miss | CachePhase::Expired => {
                return (CacheOutcome { result: fetched, stored: true, age: None }, self.stored.take());
            }
            CachePhase::Hit => (CacheResult::Hit, false, found),
            CachePhase::Stale | CachePhase::StaleUpdating => (CacheResult::Stale, false, found),
            CachePhase::Revalidated => (CacheResult::Revalidated, true, self.stored.take()),
            CachePhase::RevalidatedNoCache(_) => {
                // The 304 was for this client alone, and Pingora has dropped what made it so.
                for cookie in self.not_modified.iter().flat_map(|fields| fields.get_all(SET_COOKIE)) {
                    let _ = response.append_header("Set-Cookie", cookie);
                }
                (CacheResult::Revalidated, false, found)
            }
            _ => (fetched, false, None),
        };
        // No body is going to be stored, so nobody need wait while this client reads.
        self.fill.fail();
        let age = body.as_ref().map(|body| body.object.policy.age(self.cache.clock.now()));
        (CacheOutcome { result, stored, age }, body)
    }

    fn begin_fill(&mut self, response: &ResponseHeader, options: &RouteCache) -> Result<CachePolicy, NoCacheReason> {
        let part_of = self.ask.and_then(|ask| ask.answered_by(response));
        let mut head = self.freshened().unwrap_or_else(|| response.clone());
        part_of.map(|length| widen(&mut head, length)).transpose().map_err(|_| NoCacheReason::InternalError)?;
        let (status, length) = (head.status.as_u16(), length_of(&head));
        let Some(policy) = self.policy(status, &head.headers, options) else {
            self.mark_uncacheable(status);
            return Err(NoCacheReason::OriginNotCache);
        };
        let renewed = self.found.as_ref().filter(|_| self.not_modified.is_some()).map(|found| found.body.clone());
        let body = match (renewed.clone(), part_of) {
            (Some(body), _) => body,
            (None, Some(length)) => {
                Body::Sliced(self.slices(&head.headers, length).ok_or(NoCacheReason::InternalError)?)
            }
            (None, None) => self.new_body(&head, &policy)?,
        };
        let (_, watch) = self.asked.take().ok_or(NoCacheReason::InternalError)?;
        self.key.vary(&policy.vary, &field_lines(&self.request_fields).collect::<Vec<_>>());
        // What is stored for everyone holds no reader's secret, whoever asked for it.
        let is_common = policy.shareable && !policy.vary.iter().any(|name| name == "cookie" || name == "authorization");
        let gain = match Gain::of(status, &fields_of(&head), length, self.requester) {
            Gain::Private if is_common => Gain::Public,
            gain => gain,
        };
        // The clone takes no more memory than the key needs.
        let draft = Draft { key: self.key.clone(), status, fields: StoredFields::of(&head), policy, gain, watch };
        let object = draft.complete(body, &self.cache.memory, self.cache.clock.now());
        self.stored = Stored::pinned(&object);
        if renewed.is_some() || object.slices().is_some() {
            self.cache.store(&object);
        }
        match (renewed, object.slices(), self.ask) {
            (Some(_), ..) => self.fill.fail(),
            (None, Some(_), Some(Ask::Slice(index, _))) => drop(self.begin_slice(response, &object, index)),
            (None, Some(_), _) => drop(self.begin_slice(response, &object, 0)),
            (None, None, _) => self.fill.begin(&object, ALL),
        }
        Ok(object.policy.clone())
    }

    /// Room for a whole body, or else the slices of one that is too large.
    fn new_body(&self, head: &ResponseHeader, policy: &CachePolicy) -> Result<Body, NoCacheReason> {
        let length = length_of(head);
        let Some(large) = length.filter(|length| *length > self.cache.max_object as u64) else {
            let buffer = self.cache.memory.buffer(length.unwrap_or(0) as usize).ok_or(NoCacheReason::StorageError)?;
            return Ok(Body::Whole(Content::new(Tape::new(Some(buffer), length), Default::default())));
        };
        let may_take_ranges = head.status == 200 && self.ask == Some(Ask::Whole) && policy.shareable;
        let slices = self.slices(&head.headers, large).filter(|_| may_take_ranges);
        let reason = match (slices, head.headers.get(ACCEPT_RANGES)) {
            (Some(slices), Some(unit)) if unit.as_bytes().eq_ignore_ascii_case(b"bytes") => {
                // It may have said so before, and then ignored a range.
                return if self.known_uncacheable {
                    Err(NoCacheReason::ResponseTooLarge)
                } else {
                    Ok(Body::Sliced(slices))
                };
            }
            (Some(_), None) => Uncacheable::InOnePiece,
            _ => Uncacheable::ForAll,
        };
        if !self.requester.authorised {
            self.cache.mark_uncacheable(&self.key, reason, self.cache.clock.now());
        }
        Err(NoCacheReason::ResponseTooLarge)
    }

    /// Takes a slice of `whole` out of `response`.
    fn begin_slice(
        &mut self,
        response: &ResponseHeader,
        whole: &Arc<Object>,
        index: u64,
    ) -> Result<CachePolicy, NoCacheReason> {
        let slices = whole.slices().ok_or(NoCacheReason::InternalError)?;
        let (range, now) = (slices.range(index), self.cache.clock.now());
        let room = || self.cache.memory.buffer((range.end - range.start) as usize);
        let (buffer, length, window) = match (response.status.as_u16(), self.slice.is_some()) {
            (206, _) => (room(), range.end - range.start, ALL),
            (_, false) => (room(), range.end - range.start, range.clone()),
            // The origin takes no ranges after all. This client reads on to the end, and others go to the origin.
            (_, true) => {
                self.cache.discard(whole);
                self.cache.mark_uncacheable(&whole.key, Uncacheable::ForAll, now);
                (None, slices.length - range.start, range.start..u64::MAX)
            }
        };
        let slice = self.cache.slice(whole, slices.key(&whole.key, index), Tape::new(buffer, Some(length)));
        self.stored = self.stored.take().or_else(|| Stored::pinned(&slice));
        self.fill.begin(&slice, window);
        Ok(slice.policy.clone())
    }

    fn slices(&self, headers: &HeaderMap, length: u64) -> Option<Slices> {
        Slices::of(headers, length, self.cache.slice_bytes()?, self.found.as_ref().and_then(|found| found.slices()))
    }

    fn policy(&self, status: u16, headers: &HeaderMap, options: &RouteCache) -> Option<CachePolicy> {
        // The origin's dates are compared with the system's clock.
        let (now, drift) = (self.cache.clock.now(), self.cache.clock.drift());
        let [asked_at, at] = [self.asked.as_ref()?.0.min(now), now].map(|at| at.saturating_add_signed(drift));
        Some(CachePolicy::of(status, headers, self.requester, options, asked_at, at)?.shifted(-drift))
    }

    fn meta(&self, response: &ResponseHeader, policy: &CachePolicy) -> CacheMeta {
        let mut meta = meta(self.freshened().unwrap_or_else(|| response.clone()), policy, self.cache.clock.now());
        meta.extensions_mut().insert(self.fill.clone());
        meta
    }

    fn mark_uncacheable(&self, status: u16) {
        // A failure, or an answer to credentials, says nothing of what others will get.
        if status < 500 && !self.requester.authorised {
            let for_one_client = !is_about_the_resource(status) || (self.requester.has_cookies && status < 400);
            let reason = if for_one_client { Uncacheable::ForOneClient } else { Uncacheable::ForAll };
            self.cache.mark_uncacheable(&self.key, reason, self.cache.clock.now());
        }
    }

    /// After a 304, the stored head with the 304's fields in it (RFC 9111 §4.3.4). Pingora's own merge
    /// takes only five of them.
    fn freshened(&self) -> Option<ResponseHeader> {
        let (not_modified, mut head) = (self.not_modified.as_ref()?, self.found.as_ref()?.head().ok()?);
        for name in not_modified.keys().filter(|name| !FIXED_BY_THE_BODY.contains(&name.as_str())) {
            head.remove_header(name);
            for value in not_modified.get_all(name) {
                head.append_header(name, value).ok()?;
            }
        }
        Some(head)
    }
}

impl Drop for CacheTransaction {
    fn drop(&mut self) {
        self.fill.fail();
    }
}
