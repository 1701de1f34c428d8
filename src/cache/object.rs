//! A stored response.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http::HeaderValue;
use pingora::http::ResponseHeader;

use super::key::CacheKey;
use super::memory::{Lease, Memory, footprint};
use super::policy::CachePolicy;
use super::purge::Watch;
use crate::engine::{Micros, SECOND};
use crate::message::{FieldSink, Header, field_lines, fields_of, is_any_of};

/// Fields that describe one transfer or one client. Hop-by-hop ones are gone before this.
const NOT_STORED: [&str; 11] = [
    "age",
    "connection",
    "content-length",
    "transfer-encoding",
    "trailer",
    "x-request-id",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "ratelimit",
    "ratelimit-policy",
];
/// The object itself, its place in the table, its purge stamp, and the small allocations around them.
pub const OVERHEAD: usize = 736;
/// After a failure, how long the origin is left alone while the stale copy is served.
const REST_AFTER_FAILURE: Micros = SECOND;

pub struct Object {
    pub key: CacheKey,
    pub status: u16,
    /// The header lines as HTTP/1.1 writes them.
    pub fields: Bytes,
    pub body: Bytes,
    pub policy: CachePolicy,
    pub watch: Watch,
    pub(super) body_footprint: usize,
    pub(super) stored_at: Micros,
    lease: Lease,
    /// No background refresh starts before this.
    refresh_at: AtomicU64,
    failing_until: AtomicU64,
}

/// What a stored response is good for at some moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freshness {
    Fresh,
    /// It may be served while a new one is fetched in the background.
    Refreshable,
    /// It may be served because the origin has just failed.
    StandIn,
    Expired,
}

/// All of an object but its body.
pub struct Draft {
    pub key: CacheKey,
    pub status: u16,
    pub fields: Bytes,
    pub policy: CachePolicy,
    pub watch: Watch,
}

impl Draft {
    /// The lines to store of a response's head.
    pub fn fields_of(response: &ResponseHeader) -> Bytes {
        let mut fields = Vec::with_capacity(512);
        for field in fields_of(response).iter().filter(|field| !is_any_of(field.name, &NOT_STORED)) {
            fields.put(field.name, field.value);
        }
        if response.status == 200 && !response.headers.contains_key("accept-ranges") {
            fields.put("Accept-Ranges", b"bytes");
        }
        Bytes::copy_from_slice(&fields)
    }

    pub fn complete(self, (body, body_footprint): (Bytes, usize), memory: &Arc<Memory>, now: Micros) -> Arc<Object> {
        let Draft { key, status, fields, policy, watch } = self;
        let names = weight_of(&policy.vary);
        let lease = memory.charge(OVERHEAD + footprint(key.bytes().len()) + footprint(fields.len()) + names);
        let (refresh_at, failing_until) = Default::default();
        Arc::new(Object {
            key,
            status,
            fields,
            body,
            policy,
            watch,
            body_footprint,
            stored_at: now,
            lease,
            refresh_at,
            failing_until,
        })
    }
}

pub(super) fn weight_of(names: &[String]) -> usize {
    names.iter().map(|name| name.len() + 40).sum()
}

impl Object {
    pub fn weight(&self) -> usize {
        self.body_footprint + self.lease.bytes()
    }

    pub fn freshness(&self, now: Micros) -> Freshness {
        match now.checked_sub(self.policy.fresh_until) {
            None => Freshness::Fresh,
            Some(stale_for) if stale_for < self.policy.while_revalidating => Freshness::Refreshable,
            Some(_) if self.covers_error(now) && now < self.failing_until.load(Relaxed) => Freshness::StandIn,
            Some(_) => Freshness::Expired,
        }
    }

    /// Whether it may still be served without the origin's word, if only in place of an error.
    pub fn is_of_use(&self, now: Micros) -> bool {
        now < self.policy.fresh_until + self.policy.while_revalidating.max(self.policy.if_error)
    }

    pub fn covers_error(&self, now: Micros) -> bool {
        now < self.policy.fresh_until + self.policy.if_error
    }

    /// True for the one caller that should refresh it.
    pub fn claim_refresh(&self, now: Micros) -> bool {
        self.refresh_at.fetch_update(Relaxed, Relaxed, |at| (now >= at).then_some(Micros::MAX)).is_ok()
    }

    /// If the refresh worked, this object has been replaced. If not, the next one waits a moment.
    pub fn end_refresh(&self, now: Micros) {
        self.refresh_at.store(now + REST_AFTER_FAILURE, Relaxed);
    }

    pub fn note_failure(&self, now: Micros) {
        self.failing_until.store(now + REST_AFTER_FAILURE, Relaxed);
    }

    pub(super) fn head(&self) -> pingora::Result<ResponseHeader> {
        let mut head = ResponseHeader::build(self.status, Some(16))?;
        for Header { name, value } in field_lines(&self.fields) {
            if let Ok(value) = HeaderValue::from_maybe_shared(self.fields.slice_ref(value)) {
                head.append_header(self.fields.slice_ref(name.as_bytes()), value)?;
            }
        }
        if self.status != 204 {
            head.insert_header("Content-Length", self.body.len())?;
        }
        Ok(head)
    }
}
