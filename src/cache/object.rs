//! A stored response.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::HeaderValue;
use pingora::http::ResponseHeader;

use super::content::Content;
use super::fields::StoredFields;
use super::key::CacheKey;
use super::ledger::Watch;
use super::memory::{Lease, Memory, footprint};
use super::policy::CachePolicy;
use super::slices::Slices;
use super::tape::Reader;
use crate::compression::Gain;
use crate::engine::{Micros, SECOND};
use crate::message::Header;

/// The object itself, its place in the table, its stamp, its tape, and the small allocations around them.
pub const OVERHEAD: usize = 1024;
/// After a failure, how long the origin is left alone while the stale copy is served.
const REST_AFTER_FAILURE: Micros = SECOND;

pub struct Object {
    pub key: CacheKey,
    pub status: u16,
    pub fields: StoredFields,
    pub policy: CachePolicy,
    pub gain: Gain,
    pub(super) body: Body,
    pub(super) watch: Watch,
    /// When its head came.
    pub(super) stored_at: Micros,
    /// The disk's note of where it has this object.
    pub(super) segment: AtomicU64,
    lease: Lease,
    /// No background refresh starts before this.
    refresh_at: AtomicU64,
    failing_until: AtomicU64,
}

#[derive(Clone)]
pub(super) enum Body {
    Whole(Arc<Content>),
    /// Each slice is an object of its own.
    Sliced(Slices),
}

/// An object for one client.
#[derive(Clone)]
pub struct Stored {
    pub object: Arc<Object>,
    /// Holds the start of a body that is still on its way.
    pub(super) pin: Option<Box<Reader>>,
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
pub(super) struct Draft {
    pub key: CacheKey,
    pub status: u16,
    pub fields: StoredFields,
    pub policy: CachePolicy,
    pub gain: Gain,
    pub watch: Watch,
}

impl Draft {
    pub fn complete(self, body: Body, memory: &Arc<Memory>, now: Micros) -> Arc<Object> {
        let Draft { key, status, fields, policy, gain, watch } = self;
        let names = weight_of(&policy.vary);
        let lease = memory.charge(OVERHEAD + footprint(key.bytes().len()) + footprint(fields.lines().len()) + names);
        let (segment, refresh_at, failing_until) = Default::default();
        Arc::new(Object {
            key,
            status,
            fields,
            policy,
            gain,
            body,
            watch,
            stored_at: now,
            segment,
            lease,
            refresh_at,
            failing_until,
        })
    }
}

pub(super) fn weight_of(names: &[String]) -> usize {
    names.iter().map(|name| name.len() + 40).sum()
}

impl From<Arc<Object>> for Stored {
    fn from(object: Arc<Object>) -> Self {
        Stored { object, pin: None }
    }
}

impl Stored {
    /// For an object that is being filled. `None` if it is too late to read it from its start.
    pub(super) fn pinned(object: &Arc<Object>) -> Option<Self> {
        let pin = match object.content() {
            Some(content) => Some(Box::new(content.identity.reader()?)),
            None => None,
        };
        Some(Stored { object: object.clone(), pin })
    }

    /// Of the body as the origin sent it. `None` if that is in slices.
    pub fn reader(&self) -> Option<Reader> {
        self.pin.as_deref().cloned().or_else(|| self.object.content()?.identity.reader())
    }
}

impl Object {
    pub fn slices(&self) -> Option<Slices> {
        if let Body::Sliced(slices) = self.body { Some(slices) } else { None }
    }

    pub(super) fn content(&self) -> Option<&Arc<Content>> {
        if let Body::Whole(content) = &self.body { Some(content) } else { None }
    }

    /// `None` while it is on its way, unless the origin has said.
    pub fn length(&self) -> Option<u64> {
        match &self.body {
            Body::Whole(content) => content.identity.length(),
            Body::Sliced(slices) => Some(slices.length),
        }
    }

    pub(super) fn weight(&self) -> usize {
        self.content().map_or(0, |content| content.footprint()) + self.lease.bytes()
    }

    pub fn freshness(&self, now: Micros) -> Freshness {
        match now.checked_sub(self.policy.fresh_until) {
            None if self.watch.is_softened() => Freshness::Refreshable,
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
        let (mut head, lines) = (ResponseHeader::build(self.status, Some(16))?, self.fields.lines());
        for Header { name, value } in self.fields.all() {
            if let Ok(value) = HeaderValue::from_maybe_shared(lines.slice_ref(value)) {
                head.append_header(lines.slice_ref(name.as_bytes()), value)?;
            }
        }
        if let Some(length) = self.length().filter(|_| self.status != 204) {
            head.insert_header("Content-Length", length)?;
        }
        Ok(head)
    }
}
