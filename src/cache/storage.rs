//! The cache as pingora-cache's `Storage`.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use pingora::cache::storage::{HandleHit, HandleMiss, MissFinishType, PurgeOutcome, PurgeTarget};
use pingora::cache::trace::SpanHandle;
use pingora::cache::{CacheKey as PingoraKey, CacheMeta, HitHandler, MissHandler, PurgeType, Storage};
use pingora::{Error, ErrorType, OkOrErr, Result};

use super::Cache;
use super::visit::{Visit, meta};

/// A body is handed over in pieces, so that each has a write deadline of its own.
const PIECE: usize = 64 << 10;

struct Reader {
    whole: Bytes,
    left: Bytes,
}

struct Filler(Arc<Visit>);

fn visit(key: &PingoraKey) -> Result<&Arc<Visit>> {
    Visit::of(key).or_err(ErrorType::InternalError, "a cache key without its visit")
}

#[async_trait]
impl Storage for Cache {
    async fn lookup(&'static self, key: &PingoraKey, _: &SpanHandle) -> Result<Option<(CacheMeta, HitHandler)>> {
        let Some(object) = visit(key)?.look_up() else { return Ok(None) };
        Ok(Some((meta(object.head()?), Box::new(Reader { whole: object.body.clone(), left: object.body.clone() }))))
    }

    async fn get_miss_handler(&'static self, key: &PingoraKey, _: &CacheMeta, _: &SpanHandle) -> Result<MissHandler> {
        Ok(Box::new(Filler(visit(key)?.clone())))
    }

    /// Never called: there is no eviction manager, and no client may purge.
    async fn purge(&'static self, _: PurgeTarget<'_>, _: PurgeType, _: &SpanHandle) -> Result<PurgeOutcome> {
        Ok(PurgeOutcome::NotFound)
    }

    async fn update_meta(&'static self, key: &PingoraKey, _: &CacheMeta, _: &SpanHandle) -> Result<bool> {
        visit(key)?.store();
        Ok(true)
    }

    fn as_any(&self) -> &(dyn Any + Send + Sync) {
        self
    }
}

#[async_trait]
impl HandleHit for Reader {
    async fn read_body(&mut self) -> Result<Option<Bytes>> {
        Ok(Some(self.left.split_to(self.left.len().min(PIECE))).filter(|piece| !piece.is_empty()))
    }

    async fn finish(self: Box<Self>, _: &'static (dyn Storage + Sync), _: &PingoraKey, _: &SpanHandle) -> Result<()> {
        Ok(())
    }

    fn can_seek(&self) -> bool {
        true
    }

    fn seek(&mut self, start: usize, end: Option<usize>) -> Result<()> {
        let end = end.unwrap_or(usize::MAX).min(self.whole.len());
        self.left = self.whole.slice(start.min(end)..end);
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
impl HandleMiss for Filler {
    /// On an error Pingora stops filling and lets the response stream through.
    async fn write_body(&mut self, chunk: Bytes, _: bool) -> Result<()> {
        if self.0.append(&chunk) { Ok(()) } else { Error::e_explain(ErrorType::InternalError, "no room in the cache") }
    }

    async fn finish(self: Box<Self>) -> Result<MissFinishType> {
        self.0.store();
        Ok(MissFinishType::Created(0))
    }
}
