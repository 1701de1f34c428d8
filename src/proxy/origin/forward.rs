//! Chooses the way to the origin.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use futures_util::future::{Either, select};
use tokio::runtime::Handle;

use super::attempts::Attempts;
use super::failure::Failure;
use super::pingora::{Call, PingoraProxy};
use super::relay::relay;
use super::request::UpstreamRequest;
use super::response::BAD_TRANSFER_CODING;
use super::upload::{RequestBody, is_grpc_stream};
use crate::cache::{CacheTransaction, Lookup, Stored};
use crate::clock::Clock;
use crate::config::Protocol;
use crate::downstream::{Accounted, Downstream};
use crate::node::Permit;
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::{CacheRole, RequestContext};
use crate::proxy::response::{ResponseWriter, invalidate};
use crate::proxy::semaphore::Semaphores;
use crate::upstream::{Connections, Via};

/// One worker's two ways to its origins. Each has its own connections, which spares a shared lock.
pub struct Origins {
    pingora: PingoraProxy,
    relay_connections: Arc<Connections>,
}

impl Origins {
    pub fn new(clock: Clock, semaphores: Arc<Semaphores>, runtime: &Handle) -> Self {
        Origins { pingora: PingoraProxy::new(semaphores), relay_connections: Connections::start(clock, runtime) }
    }

    /// Sends the request, and writes the response as it comes. It breaks off if that fails, or is stored in slices.
    pub async fn forward(
        &self,
        ctx: &mut RequestContext<'_>,
        client: &mut Accounted<'_, impl Downstream>,
        route: usize,
        body: RequestBody,
        miss: Option<Lookup>,
        permit: Option<Permit>,
    ) -> Step {
        let is_capped = ctx.snapshot().pool(route).config.max_concurrent.is_some();
        let displaced = permit.as_ref().filter(|_| is_capped).map(|permit| Box::pin(permit.handle().displaced()));
        let mut attempts = Attempts::new(ctx, route, permit);
        let fill = miss.filter(|_| ctx.cache().is_some_and(|cache| cache.role == CacheRole::Answers));
        let Some(request) = UpstreamRequest::new(ctx, route, fill.as_ref().map(Lookup::key)) else {
            return Break(Answer::Status(414));
        };
        let (snapshot, upstream) = (ctx.snapshot(), &ctx.snapshot().pool(route).config);
        let is_plain = snapshot.route(route).cache_options().is_none()
            && snapshot.route(route).compression_options().is_none()
            && upstream.protocol == Protocol::Http1
            && request.asked.upgrade.is_none();
        ctx.outcome_mut().reached_origin = true;
        let is_stream = is_grpc_stream(ctx, route);
        attempts.is_timed &= !is_stream && !matches!(&body, RequestBody::Upload(first, _) if !first.is_last);
        attempts.note = snapshot.access_log.is_some().then(Arc::default);
        ctx.outcome_mut().origin = attempts.note.clone();
        client.begin_exchange(ctx.exchange(route, is_stream));

        let mut writer = ResponseWriter::new(ctx, client);
        // Both are boxed, so that a request which is answered earlier carries no room for them. The relay's box
        // is made first, which spares a copy of its future.
        let forwarded = match body {
            RequestBody::Whole(body) if is_plain && upstream.relay => {
                attempts.count(Via::Relay);
                let work = Box::write(
                    Box::new_uninit(),
                    relay(&self.relay_connections, request, &body, &mut attempts, &mut writer),
                );
                unless(displaced, Box::into_pin(work)).await.map(|()| None)
            }
            body => {
                attempts.count(Via::Pingora);
                let cache = fill.map(|lookup| CacheTransaction::new(lookup, writer.ctx.request().headers));
                let call = Call::new(snapshot, route, attempts, cache);
                unless(displaced, Box::pin(self.pingora.forward(call, request, body, &mut writer))).await
            }
        };
        let failure = match forwarded {
            Ok(None) => return Continue(()),
            Ok(Some(sliced)) => return Break(Answer::Stored(sliced)),
            Err(failure) => failure,
        };
        if matches!(failure, Failure::Client(_)) {
            let bytes = &mut ctx.outcome_mut().bytes;
            *bytes = bytes.saturating_sub(client.discard_spool() as usize);
        }
        // The origin may well have carried out a write whose response cannot be passed on.
        if matches!(failure, Failure::Origin(BAD_TRANSFER_CODING))
            && ctx.cache().is_some_and(|cache| cache.role == CacheRole::Invalidates)
        {
            invalidate(ctx, &[]);
        }
        Break(failure.into_answer(ctx, client))
    }

    /// Asks for the slice that `lookup` has not found. The fetch goes on whether its head is waited for or not.
    pub fn fetch_slice(
        &self,
        ctx: &RequestContext<'_>,
        route: usize,
        lookup: Lookup,
        permit: Option<Permit>,
    ) -> Result<impl Future<Output = Result<Stored, Failure>> + use<>, Failure> {
        let attempts = Attempts::new(ctx, route, permit);
        let request = UpstreamRequest::new(ctx, route, Some(lookup.key())).ok_or(Failure::BrokenFill)?;
        attempts.count(Via::Pingora);
        self.pingora
            .fetch(Call::new(ctx.snapshot(), route, attempts, Some(CacheTransaction::new(lookup, &[]))), request)
    }

    /// The work of fetching anew, with no client, what `lookup` found stale. `None` if too much of
    /// such work is under way.
    pub fn refresh<A>(
        &self,
        ctx: &RequestContext<'_>,
        route: usize,
        lookup: Lookup,
        admission: A,
    ) -> Option<impl Future<Output = ()> + use<A>>
    where
        A: Future<Output = ControlFlow<(), Option<Permit>>>,
    {
        let request = UpstreamRequest::new(ctx, route, Some(lookup.key()))?;
        let cache = CacheTransaction::new(lookup, ctx.request().headers);
        self.pingora.fetch_in_background(
            Call::new(ctx.snapshot(), route, Attempts::new(ctx, route, None), Some(cache)),
            request,
            admission,
        )
    }
}

async fn unless<T>(
    displaced: Option<impl Future<Output = ()> + Unpin>,
    work: impl Future<Output = Result<T, Failure>> + Unpin,
) -> Result<T, Failure> {
    let Some(displaced) = displaced else { return work.await };
    match select(work, displaced).await {
        Either::Left((done, _)) => done,
        Either::Right(_) => Err(Failure::Displaced),
    }
}
