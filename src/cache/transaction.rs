//! The cache's part in one request to the origin: what it answers to Pingora's cache hooks.

use std::sync::Arc;

use http::HeaderMap;
use http::header::{CONTENT_LENGTH, SET_COOKIE};
use pingora::cache::{CacheMeta, CachePhase, ForcedFreshness, HttpCache, NoCacheReason, RespCacheable};
use pingora::http::ResponseHeader;

use super::fill::Fill;
use super::key::CacheKey;
use super::lookup::Lookup;
use super::object::{Draft, Object};
use super::policy::{Age, CachePolicy, Requester, is_about_the_resource};
use super::purge::Watch;
use super::storage::meta;
use super::store::Cache;
use crate::config::RouteCache;
use crate::engine::Micros;
use crate::message::{FieldSink, Header, decimal, field_lines};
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
    /// The client's own fields, which choose its variant.
    request_fields: Vec<u8>,
    fill: Arc<Fill>,
    /// What Pingora's look-up found.
    found: Option<Arc<Object>>,
    /// When the origin was asked.
    asked: Option<(Micros, Watch)>,
    /// The fields of the origin's 304.
    not_modified: Option<HeaderMap>,
    /// The age of a response after its 304.
    renewed: Option<Age>,
}

impl CacheOutcome {
    pub fn of(result: CacheResult) -> Self {
        CacheOutcome { result, stored: false, age: None }
    }
}

impl CacheTransaction {
    pub fn new(lookup: Lookup, headers: &[Header<'_>]) -> Self {
        let Lookup { cache, key, requester, lock, .. } = lookup;
        let mut request_fields =
            Vec::with_capacity(headers.iter().map(|field| field.name.len() + field.value.len() + 4).sum());
        for field in headers {
            request_fields.put(field.name, field.value);
        }
        let (found, asked, not_modified, renewed) = Default::default();
        let fill = Fill::new(cache, lock);
        CacheTransaction { cache, key, requester, request_fields, fill, found, asked, not_modified, renewed }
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
    pub fn on_request(&mut self) {
        self.asked = Some((self.cache.clock.now(), self.cache.purges.watch(self.key.url())));
    }

    pub fn on_response(&mut self, response: &ResponseHeader) {
        self.not_modified = (response.status == 304).then(|| response.headers.clone());
    }

    /// Decides whether the origin's response is stored.
    pub fn admit(&mut self, response: &ResponseHeader, options: &RouteCache) -> RespCacheable {
        match self.begin_fill(response, options) {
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

    /// Called with the head that the client is about to get.
    pub fn outcome(&self, phase: CachePhase, response: &mut ResponseHeader) -> CacheOutcome {
        let age = || self.found.as_ref().map(|object| object.policy.age(self.cache.clock.now()));
        let fetched = if self.found.is_some() { CacheResult::Expired } else { CacheResult::Miss };
        let (result, stored, age) = match phase {
            CachePhase::Miss | CachePhase::Expired => return CacheOutcome { result: fetched, stored: true, age: None },
            CachePhase::Hit => (CacheResult::Hit, false, age()),
            CachePhase::Stale | CachePhase::StaleUpdating => (CacheResult::Stale, false, age()),
            CachePhase::Revalidated => (CacheResult::Revalidated, true, self.renewed),
            CachePhase::RevalidatedNoCache(_) => {
                // The 304 was for this client alone, and Pingora has dropped what made it so.
                for cookie in self.not_modified.iter().flat_map(|fields| fields.get_all(SET_COOKIE)) {
                    let _ = response.append_header("Set-Cookie", cookie);
                }
                (CacheResult::Revalidated, false, age())
            }
            _ => (fetched, false, None),
        };
        // No body is going to be stored, so nobody need wait while this client reads.
        self.fill.fail();
        CacheOutcome { result, stored, age }
    }

    fn begin_fill(&mut self, response: &ResponseHeader, options: &RouteCache) -> Result<CacheMeta, NoCacheReason> {
        let freshened = self.freshened();
        let is_revalidation = freshened.is_some();
        let head = freshened.as_ref().unwrap_or(response);
        let (now, status) = (self.cache.clock.now(), head.status.as_u16());
        let (asked, watch) = self.asked.take().ok_or(NoCacheReason::InternalError)?;
        let length = head.headers.get(CONTENT_LENGTH).and_then(|length| decimal(length.as_bytes())).unwrap_or(0);
        // The origin's dates are compared with the system's clock.
        let drift = self.cache.clock.drift();
        let [asked_at, at] = [asked.min(now), now].map(|at| at.saturating_add_signed(drift));
        let policy = CachePolicy::of(status, &head.headers, self.requester, options, asked_at, at).map(|policy| {
            let [born, fresh_until] = [policy.born, policy.fresh_until].map(|at| at.saturating_sub_signed(drift));
            CachePolicy { born, fresh_until, ..policy }
        });
        let Some(policy) = policy.filter(|_| length <= self.cache.max_object as u64) else {
            // A failure, or an answer to credentials, says nothing of what others will get.
            if status < 500 && !self.requester.authorised {
                let for_one_client = !is_about_the_resource(status) || (self.requester.has_cookies && status < 400);
                self.cache.mark_uncacheable(self.key.bytes(), for_one_client, now);
            }
            return Err(NoCacheReason::OriginNotCache);
        };
        let buffer = if is_revalidation {
            self.renewed = Some(policy.age(now));
            None
        } else {
            Some(self.cache.memory.buffer(length as usize).ok_or(NoCacheReason::StorageError)?)
        };
        let headers: Vec<_> =
            if policy.vary.is_empty() { Vec::new() } else { field_lines(&self.request_fields).collect() };
        self.key.vary(&policy.vary, &headers);
        let fields = Draft::fields_of(head);
        let mut meta = meta(freshened.unwrap_or_else(|| response.clone()), &policy, now);
        meta.extensions_mut().insert(self.fill.clone());
        // The clone takes no more memory than the key needs.
        self.fill.begin(Draft { key: self.key.clone(), status, fields, policy, watch }, buffer);
        Ok(meta)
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
