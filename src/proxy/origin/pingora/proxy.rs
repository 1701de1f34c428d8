//! Starts Pingora's task for a request, and ends it when nobody needs it any more.

use std::ops::ControlFlow::{self, Continue};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pingora::apps::HttpServerApp;
use pingora::protocols::http::ServerSession;
use pingora::proxy::{HttpProxy, http_proxy};
use pingora::server::ShutdownWatch;
use pingora::server::configuration::ServerConf;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tracing::Instrument;

use super::bridge::Bridge;
use super::hooks::{Call, Handover, HookContext, Hooks};
use super::part::{CacheNotes, Part, is_interim};
use super::session::BridgeSession;
use crate::cache::{Fill, Stored};
use crate::downstream::Downstream;
use crate::message::Chunk;
use crate::node::{Permit, PermitHandle};
use crate::proxy::origin::attempts::{MAX_ATTEMPTS, MAX_REPEATS};
use crate::proxy::origin::failure::Failure;
use crate::proxy::origin::request::UpstreamRequest;
use crate::proxy::origin::upload::{RequestBody, is_grpc_stream};
use crate::proxy::response::ResponseWriter;
use crate::proxy::semaphore::Semaphores;
use crate::upstream::Via;

/// Idle connections to origins that each worker's Pingora proxy keeps.
const MAX_IDLE_CONNECTIONS: usize = 256;
/// The bounds on requests to origins that have no client.
const MAX_IN_BACKGROUND: usize = 256;
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(120);
/// How often a fill beyond those bounds looks whether anyone still reads it.
const AUDIENCE_CHECK: Duration = Duration::from_secs(1);

/// A worker has its own, so no origin's answer can be seen before its request has been sent whole.
/// Pingora closes a WebSocket whose 101 arrives that early.
pub struct PingoraProxy(Arc<Shared>);

struct Shared {
    proxy: Arc<HttpProxy<Hooks>>,
    /// Pingora's shutdown signal, which is never given: the listeners do the draining.
    never: ShutdownWatch,
    semaphores: Arc<Semaphores>,
}

/// The ends of the channels that Pingora's task holds.
struct Channels {
    first: Chunk,
    body: Option<mpsc::Receiver<Chunk>>,
    response: mpsc::UnboundedSender<Part>,
}

impl PingoraProxy {
    pub fn new(semaphores: Arc<Semaphores>) -> Self {
        let settings = ServerConf {
            upstream_keepalive_pool_size: MAX_IDLE_CONNECTIONS,
            max_retries: MAX_ATTEMPTS + MAX_REPEATS,
            ..ServerConf::default()
        };
        let proxy = Arc::new(http_proxy(&Arc::new(settings), Hooks));
        PingoraProxy(Arc::new(Shared { proxy, never: watch::channel(false).1, semaphores }))
    }

    pub async fn forward(
        &self,
        call: Call,
        request: UpstreamRequest,
        body: RequestBody,
        writer: &mut ResponseWriter<'_, '_, impl Downstream>,
    ) -> Result<Option<Stored>, Failure> {
        let (first, upload) = match body {
            RequestBody::Whole(data) => (Chunk { data, is_last: true }, None),
            RequestBody::Upload(first, upload) => {
                let rest = (!first.is_last).then_some(upload);
                (first, rest)
            }
        };
        let is_grpc = is_grpc_stream(writer.ctx, call.route);
        let read_timeout = call.snapshot.pool(call.route).config.read_timeout(is_grpc);
        // Over HTTP/2, Pingora would count the time of an upload as the origin's silence.
        let bridge_keeps_time = request.asked.is_http2 && upload.is_some();
        let (to_origin, body) = (upload.is_some() || request.asked.upgrade.is_some()).then(|| mpsc::channel(1)).unzip();
        let parts = self.spawn(call, request, first, body, (!bridge_keeps_time).then_some(read_timeout))?;
        Bridge::new(parts, to_origin, upload, bridge_keeps_time.then_some(read_timeout), is_grpc).run(writer).await
    }

    /// Starts a request whose response is for the cache alone. The future gives that response once its head has come.
    pub fn fetch(
        &self,
        call: Call,
        request: UpstreamRequest,
    ) -> Result<impl Future<Output = Result<Stored, Failure>> + use<>, Failure> {
        let read_timeout = call.snapshot.pool(call.route).config.read_timeout(false);
        let no_body = Chunk { is_last: true, ..Chunk::default() };
        let mut parts = self.spawn(call, request, no_body, None, Some(read_timeout))?;
        Ok(async move {
            loop {
                match parts.recv().await {
                    Some(Part::Head(head, _)) if is_interim(&head) => {}
                    Some(Part::Head(mut head, _)) => {
                        let notes = head.extensions_mut().remove::<CacheNotes>();
                        return notes.and_then(|notes| notes.stored).ok_or(Failure::BrokenFill);
                    }
                    Some(Part::Failed(failure)) => return Err(failure),
                    _ => return Err(Failure::BrokenFill),
                }
            }
        })
    }

    fn spawn(
        &self,
        call: Call,
        request: UpstreamRequest,
        first: Chunk,
        body: Option<mpsc::Receiver<Chunk>>,
        read_timeout: Option<Duration>,
    ) -> Result<mpsc::UnboundedReceiver<Part>, Failure> {
        let (response, parts) = mpsc::unbounded_channel();
        let (shared, listener, fill) =
            (self.0.clone(), response.clone(), call.cache.as_ref().map(|cache| cache.fill().clone()));
        let permit = call.attempts.permit.as_ref().map(Permit::handle);
        let session = session(call, request, Channels { first, body, response }, read_timeout)?;
        let task = async move {
            tokio::select! {
                biased;
                _ = shared.proxy.process_new_http(session, &shared.never) => {}
                () = shared.until_needless(listener, fill, permit) => {}
            }
        };
        tokio::spawn(task.in_current_span());
        Ok(parts)
    }

    /// The work of a request that has no client. `None` if too many such are under way.
    pub fn fetch_in_background<A>(
        &self,
        mut call: Call,
        request: UpstreamRequest,
        admission: A,
    ) -> Option<impl Future<Output = ()> + use<A>>
    where
        A: Future<Output = ControlFlow<(), Option<Permit>>>,
    {
        let (shared, place) = (self.0.clone(), self.0.semaphores.background.try_acquire(MAX_IN_BACKGROUND)?);
        Some(async move {
            let (_place, Continue(permit)) = (place, admission.await) else { return };
            let handle = permit.as_ref().map(Permit::handle);
            call.attempts.permit = permit;
            call.attempts.count(Via::Pingora);
            let (read_timeout, fill) = (
                call.snapshot.pool(call.route).config.read_timeout(false),
                call.cache.as_ref().map(|cache| cache.fill().clone()),
            );
            let channels = Channels {
                first: Chunk { is_last: true, ..Chunk::default() },
                body: None,
                response: mpsc::unbounded_channel().0,
            };
            let Ok(session) = session(call, request, channels, Some(read_timeout)) else { return };
            tokio::select! {
                biased;
                _ = shared.proxy.process_new_http(session, &shared.never) => {}
                () = until_ended(fill, BACKGROUND_TIMEOUT) => {}
                () = abandon_when_overdue(handle) => {}
            }
        })
    }
}

impl Shared {
    /// Returns when the client has gone, and there is no fill to complete for others. A fill whose answer
    /// is overdue is given up too, so that those who wait for it can try another server.
    async fn until_needless(
        &self,
        listener: mpsc::UnboundedSender<Part>,
        fill: Option<Arc<Fill>>,
        permit: Option<PermitHandle>,
    ) {
        listener.closed().await;
        let place = fill.as_ref().and_then(|_| self.semaphores.background.try_acquire(MAX_IN_BACKGROUND));
        let fill = fill.filter(|fill| place.is_some() || fill.has_begun());
        if let Some(permit) = permit.filter(|permit| fill.is_some() || permit.outlasts_its_client())
            && !fill.as_ref().is_some_and(|fill| fill.has_begun())
        {
            Box::pin(permit.overdue()).await;
            if !fill.as_ref().is_some_and(|fill| fill.has_begun()) {
                return;
            }
        }
        until_ended(fill, if place.is_some() { BACKGROUND_TIMEOUT } else { Duration::ZERO }).await;
    }
}

/// Never returns. A slow refresh goes on, but not in a place that a reader needs.
async fn abandon_when_overdue(permit: Option<PermitHandle>) {
    if let Some(permit) = permit {
        permit.overdue().await;
        permit.abandon();
    }
    std::future::pending().await
}

/// Beyond `patience` it waits only while a client reads the fill.
async fn until_ended(fill: Option<Arc<Fill>>, patience: Duration) {
    let Some(fill) = fill else { return };
    let mut wait = patience.max(AUDIENCE_CHECK);
    while Box::pin(timeout(wait, fill.ended())).await.is_err() && fill.has_audience() {
        wait = AUDIENCE_CHECK;
    }
}

fn session(
    call: Call,
    mut request: UpstreamRequest,
    channels: Channels,
    read_timeout: Option<Duration>,
) -> Result<ServerSession, Failure> {
    let Channels { first, body, response } = channels;
    let mut header = request.take_header().map_err(|error| Failure::from(&*error))?;
    let is_http2 = request.asked.is_http2;
    let ctx = HookContext {
        call,
        asked: request.asked,
        is_idempotent: request.is_idempotent,
        read_timeout,
        is_uploading: !first.is_last,
        response: response.clone(),
    };
    header.extensions_mut().insert(Handover(Arc::new(Mutex::new(Some(Box::new(ctx))))));
    let session = BridgeSession::new(header, first, body, response);
    Ok(ServerSession::new_custom(Box::new(if is_http2 { session.with_body_unread() } else { session })))
}
