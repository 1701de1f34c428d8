//! Sends a large stored response slice by slice, and fetches those that the cache lacks.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::admission;
use super::cache::{Sought, seek};
use crate::cache::{CacheOutcome, Lookup, Object, Patience, Reader, Slices, Stored, Turn};
use crate::downstream::{Accounted, Downstream};
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::RequestContext;
use crate::proxy::origin::{Failure, OTHER_VERSION, Origins};
use crate::proxy::response::{ResponseWriter, stored};
use crate::telemetry::CacheResult;

/// The most slices that are fetched ahead of a client that has to wait for the origin.
const MAX_AHEAD: u64 = 4;
/// How long a response that has begun waits for a place in the origin's budget.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(30);

struct Download<'d> {
    origins: &'d Origins,
    route: usize,
    whole: &'d Arc<Object>,
    slices: Slices,
}

enum Stop {
    Answered(Answer),
    Failed(Failure),
}

/// Passes every other answer on. It goes on itself only if the origin has another body by now, and nothing is sent yet.
pub async fn send(
    ctx: &mut RequestContext<'_>,
    client: &mut Accounted<'_, impl Downstream>,
    route: usize,
    answer: Answer,
    origins: &Origins,
) -> Step {
    let Answer::Stored(stored) = &answer else { return Break(answer) };
    let Some(slices) = stored.object.slices() else { return Break(answer) };
    client.end_exchange();
    let download = Download { origins, route, whole: &stored.object, slices };
    match Box::pin(download.run(ctx, client)).await {
        Ok(()) => Break(Answer::Nothing),
        Err(Stop::Answered(answer)) => Break(answer),
        Err(Stop::Failed(failure)) => {
            if matches!(failure, Failure::Internal(OTHER_VERSION)) {
                ctx.node().cache.discard(&stored.object);
                if ctx.outcome().status.is_none() {
                    return Continue(());
                }
            }
            Break(failure.into_answer(ctx, client))
        }
    }
}

impl Download<'_> {
    async fn run(&self, ctx: &mut RequestContext<'_>, client: &mut Accounted<'_, impl Downstream>) -> Result<(), Stop> {
        // Before the head, while a changed body or a failure can still get its proper answer.
        let mut first = match stored::first_wanted(ctx, self.whole) {
            Some(offset) => Some(self.open(ctx, client, self.slices.index_of(offset)).await?),
            None => None,
        };
        let (now, mut writer) = (ctx.node().clock.now(), ResponseWriter::new(ctx, client));
        stored::write_head(&mut writer, self.whole.clone().into(), now);
        let (mut ahead, mut broken) = (0, None);
        while let Some(wanted) = writer.skip_to_wanted().filter(|wanted| wanted.start < self.slices.length) {
            let index = self.slices.index_of(wanted.start);
            let mut reader = match first.take() {
                Some(reader) => reader,
                None => self.open(writer.ctx, writer.client, index).await?,
            };
            if reader.tape().whole().is_none() && !reader.tape().is_spilled() {
                let last = self.slices.index_of(wanted.end.min(self.slices.length) - 1);
                (index + 1..=last.min(index + ahead)).for_each(|next| self.prefetch(writer.ctx, next));
                ahead = (ahead * 2).clamp(1, MAX_AHEAD);
            }
            let written = stored::write_body(&mut writer, &mut reader, self.slices.range(index).start).await;
            // A slice that breaks off gets one more try.
            if written.map_err(Failure::from)?.is_err() && broken.replace(index) == Some(index) {
                return Err(Failure::BrokenFill.into());
            }
        }
        Ok(writer.end(None).await.map_err(Failure::from)?)
    }

    async fn open(
        &self,
        ctx: &mut RequestContext<'_>,
        client: &mut Accounted<'_, impl Downstream>,
        index: u64,
    ) -> Result<Reader, Stop> {
        let mut lookup = self.lookup(ctx, index).ok_or(Failure::BrokenFill)?;
        let (clock, mut now) = (ctx.node().clock, ctx.node().clock.now());
        let found = lookup.search(&[], now);
        let sought = seek(&mut lookup, found, &[], |_| true, Patience::Full, clock, &mut now);
        let slice = match client.unless_closed(sought).await.map_err(Failure::from)? {
            Sought::Found(slice, _) => slice,
            Sought::Missing => self.fetch(ctx, client, lookup).await?,
        };
        Ok(slice.reader().ok_or(Failure::BrokenFill)?)
    }

    async fn fetch(
        &self,
        ctx: &mut RequestContext<'_>,
        client: &mut Accounted<'_, impl Downstream>,
        lookup: Lookup,
    ) -> Result<Stored, Stop> {
        let permit = if ctx.outcome().status.is_some() {
            let admitted = timeout(ADMISSION_PATIENCE, admission::admit_again(ctx, self.route));
            client.unless_closed(admitted).await.map_err(Failure::from)?.map_err(|_| Failure::Displaced)?
        } else {
            ctx.set_cache_outcome(CacheOutcome { stored: true, ..CacheOutcome::of(CacheResult::Miss) });
            match admission::admit(ctx, client, self.route, None).await {
                Continue(permit) => permit,
                Break(answer) => return Err(Stop::Answered(answer)),
            }
        };
        ctx.outcome_mut().reached_origin = true;
        let fetch = self.origins.fetch_slice(ctx, self.route, lookup, permit)?;
        Ok(client.unless_closed(fetch).await.map_err(Failure::from)??)
    }

    /// Only where the origin has a place to spare, and the cache would keep the slice.
    fn prefetch(&self, ctx: &RequestContext<'_>, index: u64) {
        let now = ctx.node().clock.now();
        if ctx.node().cache.has_memory_to_spare()
            && !ctx.node().cache.is_purged(self.whole)
            && let Some(mut lookup) = self.lookup(ctx, index)
            && lookup.search(&[], now).is_none()
            && matches!(lookup.take_turn(&[], true, now), Turn::Fetch)
            && let Continue(permit) = admission::admit_if_idle(ctx, self.route)
        {
            drop(self.origins.fetch_slice(ctx, self.route, lookup, permit));
        }
    }

    fn lookup(&self, ctx: &RequestContext<'_>, index: u64) -> Option<Lookup> {
        Lookup::for_slice(ctx.node().cache, self.whole, index, ctx.started())
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Stop::Failed(failure)
    }
}
