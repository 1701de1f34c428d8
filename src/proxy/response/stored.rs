//! Sends a stored response, whose body may still be on its way.

use std::future::poll_fn;

use smallvec::SmallVec;

use super::filters;
use super::head::{ResponseHead, Source};
use super::selection::{Selection, is_selective};
use super::writer::ResponseWriter;
use crate::cache::{Broken, CacheOutcome, Feed, Object, Reader, Stored};
use crate::downstream::{Accounted, ClientError, Downstream};
use crate::engine::Micros;
use crate::proxy::context::RequestContext;

/// The access log's `error` for a body that another request was fetching, and that stopped short.
pub const BROKEN_FILL: &str = "BrokenFill";
/// A worker turns to its other clients after it has compressed this much.
const TURN_BYTES: usize = 32 << 10;

/// Writes the head, and returns the body unless that is in slices.
pub fn write_head(writer: &mut ResponseWriter<'_, '_, impl Downstream>, stored: Stored, now: Micros) -> Option<Feed> {
    let (ctx, object) = (&mut *writer.ctx, &stored.object);
    if let Some(cache) = ctx.cache() {
        ctx.set_cache_outcome(CacheOutcome { age: Some(object.policy.age(now)), ..cache.outcome });
    }
    // The usual hit has most of its fields copied as one, which takes a fraction of the time.
    let is_plain = !is_selective(ctx.request()) && !filters::reads_stored_fields(ctx) && object.slices().is_none();
    with_head(object, is_plain, |head| writer.stored_head(head, &stored, now))
}

/// The first byte of `object` that the client is to get. `None` if it gets no body.
pub fn first_wanted(ctx: &RequestContext<'_>, object: &Object) -> Option<u64> {
    let first = match with_head(object, false, |head| Selection::of(ctx.request(), head)) {
        Some(selection) => selection.into_cutter()?.wanted()?.start,
        None => 0,
    };
    (ctx.request().method != "HEAD").then_some(first)
}

/// Sends what the client wants of `reader`'s body, which begins at `start` of the whole one.
pub async fn write_body(
    writer: &mut ResponseWriter<'_, '_, Accounted<'_, impl Downstream>>,
    reader: &mut Reader,
    start: u64,
) -> Result<Result<(), Broken>, ClientError> {
    while let Some(wanted) = writer.skip_to_wanted() {
        // What is not kept must be taken as it comes, or this client would set the pace of others.
        if let Some(route) = writer.ctx.who().route().filter(|_| reader.tape().is_spilled()) {
            writer.client.begin_exchange(writer.ctx.exchange(route, false));
        }
        poll_fn(|cx| writer.client.poll_ready(cx)).await?;
        if reader.tape().length().is_some_and(|length| wanted.start >= start + length) {
            break;
        }
        reader.skip_to(wanted.start.saturating_sub(start));
        let next = match reader.try_next() {
            Some(next) => next,
            None => {
                writer.flush_encoder();
                writer.client.unless_closed(reader.next()).await?
            }
        };
        let Ok(Some(mut piece)) = next else { return Ok(next.map(drop)) };
        while writer.is_encoding() && piece.len() > TURN_BYTES {
            writer.body(piece.split_to(TURN_BYTES));
            tokio::task::yield_now().await;
        }
        writer.body(piece);
    }
    Ok(Ok(()))
}

#[inline]
fn with_head<R>(object: &Object, is_plain: bool, then: impl FnOnce(&ResponseHead<'_>) -> R) -> R {
    let (fields, unfiltered): (SmallVec<[_; 6]>, _) = match is_plain {
        true => (object.fields.filtered().collect(), object.fields.fixed_lines()),
        false => (object.fields.all().collect(), &[][..]),
    };
    let (status, length) = (object.status, object.length().filter(|_| object.status != 204));
    let has_body = status != 204 && length != Some(0);
    then(&ResponseHead { source: Source::Origin, status, reason: "", fields: &fields, unfiltered, length, has_body })
}
