//! The store as pingora-cache's `Storage`.
//!
//! A `CacheMeta` that comes from a look-up carries its `Object` as an extension, and one that is to be
//! stored carries its `Fill`.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use pingora::cache::storage::{HandleHit, HandleMiss, MissFinishType, PurgeOutcome, PurgeTarget};
use pingora::cache::trace::SpanHandle;
use pingora::cache::{CacheKey, CacheMeta, HitHandler, MissHandler, PurgeType, Storage};
use pingora::http::ResponseHeader;
use pingora::{ErrorType, OkOrErr, Result};

use super::fill::Fill;
use super::policy::CachePolicy;
use super::store::Cache;
use crate::engine::{Micros, SECOND, seconds_up};

/// It gives no body, since each client reads that from the tape.
struct Reader;

struct Writer(Arc<Fill>);

/// A response's lifetimes in Pingora's terms. Pingora reads the system's clock, which may have been set
/// since the node's began, so each instant is given by its distance from `now`.
pub(super) fn meta(head: ResponseHeader, policy: &CachePolicy, now: Micros) -> CacheMeta {
    let system_now = SystemTime::now();
    let instant = |at: Micros| {
        let distance = Duration::from_micros(at.abs_diff(now));
        if at > now { system_now + distance } else { system_now - distance }
    };
    let seconds = |window| u32::try_from(seconds_up(window)).unwrap_or(u32::MAX);
    CacheMeta::new(
        instant(policy.fresh_until),
        instant(policy.born),
        seconds(policy.while_revalidating),
        seconds(policy.if_error),
        head,
    )
}

fn fill_of(meta: &CacheMeta) -> Result<&Arc<Fill>> {
    meta.extensions().get().or_err(ErrorType::InternalError, "a response to store has no fill")
}

#[async_trait]
impl Storage for Cache {
    async fn lookup(&'static self, key: &CacheKey, _: &SpanHandle) -> Result<Option<(CacheMeta, HitHandler)>> {
        let Some(object) = self.get(key.primary_key()) else { return Ok(None) };
        let (now, mut policy) = (self.clock.now(), object.policy.clone());
        if object.watch.is_softened() {
            let early = policy.fresh_until.saturating_sub(now - SECOND);
            (policy.fresh_until, policy.if_error) = (policy.fresh_until - early, policy.if_error + early);
        }
        let mut meta = meta(object.head()?, &policy, now);
        meta.extensions_mut().insert(object);
        Ok(Some((meta, Box::new(Reader))))
    }

    async fn get_miss_handler(&'static self, _: &CacheKey, meta: &CacheMeta, _: &SpanHandle) -> Result<MissHandler> {
        Ok(Box::new(Writer(fill_of(meta)?.clone())))
    }

    /// Pingora calls this for its eviction manager and for a client's PURGE, and neither is turned on.
    async fn purge(&'static self, _: PurgeTarget<'_>, _: PurgeType, _: &SpanHandle) -> Result<PurgeOutcome> {
        Ok(PurgeOutcome::NotFound)
    }

    /// After a 304, whose object the transaction has stored already.
    async fn update_meta(&'static self, _: &CacheKey, _: &CacheMeta, _: &SpanHandle) -> Result<bool> {
        Ok(true)
    }

    fn as_any(&self) -> &(dyn Any + Send + Sync) {
        self
    }
}

#[async_trait]
impl HandleHit for Reader {
    async fn read_body(&mut self) -> Result<Option<Bytes>> {
        Ok(None)
    }

    async fn finish(self: Box<Self>, _: &'static (dyn Storage + Sync), _: &CacheKey, _: &SpanHandle) -> Result<()> {
        Ok(())
    }

    fn as_any(&self) -> &(dyn Any + Send + Sync) {
        self
    }

    fn as_any_mut(&mut self) -> &mut (dyn Any + Send + Sync) {
        self
    }
}

#[async_trait]
impl HandleMiss for Writer {
    /// Pingora's task is ended once the fill needs no more.
    async fn write_body(&mut self, chunk: Bytes, _: bool) -> Result<()> {
        self.0.append(&chunk).await;
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<MissFinishType> {
        self.0.store();
        Ok(MissFinishType::Created(0))
    }
}
