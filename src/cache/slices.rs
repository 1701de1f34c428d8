//! A large body, stored as aligned slices.
//!
//! The object under the URL's key holds only the head. It alone expires, and its slices are found through its
//! generation, so they all go when it is purged or replaced.

use std::ops::Range;
use std::sync::Arc;

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, ETAG, LAST_MODIFIED};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::content::Content;
use super::fields::StoredFields;
use super::key::CacheKey;
use super::object::{Body, Draft, Object};
use super::policy::CachePolicy;
use super::store::Cache;
use super::tape::Tape;
use crate::compression::Gain;

/// A seek waits for half of one on average, and a download pays one request for each.
const SLICE_BYTES: usize = 512 << 10;
const MIN_SLICE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slices {
    pub length: u64,
    pub(super) slice_bytes: u64,
    /// The hash of the validator and the length, which every slice must share.
    pub(super) version: u64,
    generation: u64,
}

impl Slices {
    /// `None` if nothing tells this version of the body from another. Those of `before` stay if it is the same.
    pub(super) fn of(headers: &HeaderMap, length: u64, slice_bytes: u64, before: Option<Slices>) -> Option<Self> {
        let version = version(headers, length)?;
        let same = before.filter(|before| (before.version, before.slice_bytes) == (version, slice_bytes));
        Some(same.unwrap_or(Slices { length, slice_bytes, version, generation: fastrand::u64(..) }))
    }

    pub fn index_of(&self, offset: u64) -> u64 {
        offset / self.slice_bytes
    }

    pub fn range(&self, index: u64) -> Range<u64> {
        let start = index.saturating_mul(self.slice_bytes);
        start.min(self.length)..start.saturating_add(self.slice_bytes).min(self.length)
    }

    pub(super) fn key(&self, whole: &CacheKey, index: u64) -> CacheKey {
        whole.part(&format!("{:x} {index}", self.generation))
    }
}

/// RFC 9110 §15.3.7.3: only a strong validator shows that two parts are of one body.
pub(super) fn version(headers: &HeaderMap, length: u64) -> Option<u64> {
    let tag = headers.get(ETAG).filter(|tag| !tag.is_empty() && !tag.as_bytes().starts_with(b"W/"));
    // An origin that compresses as it sends need not make the same bytes twice.
    let validator = tag.or(headers.get(LAST_MODIFIED)).filter(|_| !headers.contains_key(CONTENT_ENCODING))?;
    Some(xxh3_64_with_seed(validator.as_bytes(), length))
}

impl Cache {
    /// `None` if objects must be so small that a download would take countless requests.
    pub(super) fn slice_bytes(&self) -> Option<u64> {
        (self.max_object >= MIN_SLICE_BYTES).then(|| self.max_object.min(SLICE_BYTES) as u64)
    }

    /// A slice of `whole`, whose bytes are to come on `tape`.
    pub(super) fn slice(&self, whole: &Object, key: CacheKey, tape: Arc<Tape>) -> Arc<Object> {
        let (fields, watch, now) = (StoredFields::default(), whole.watch.sibling(), self.clock.now());
        let draft = Draft { key, status: 200, fields, policy: CachePolicy::lasting(now), gain: Gain::None, watch };
        draft.complete(Body::Whole(Content::new(tape, Default::default())), &self.memory, now)
    }
}
