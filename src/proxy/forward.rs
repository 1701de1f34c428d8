//! Pingora's hooks for a request that the gate has allowed.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::Version;
use http::header::CONTENT_LENGTH;
use pingora::apps::HttpServerApp;
use pingora::cache::{CacheKey, CacheMeta, ForcedFreshness, HitHandler, NoCacheReason, RespCacheable};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::prelude::HttpPeer;
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::conditional_filter::not_modified_filter;
use pingora::proxy::{FailToProxy, ProxyHttp, RangeType, Session};
use pingora::{Error, ErrorSource, ErrorType, Result};
use smallvec::SmallVec;

use super::answer::{self, Reply};
use super::caching::Caching;
use super::exchange::Exchange;
use super::gate::Gate;
use super::headers;
use super::upload::Upload;
use crate::engine::Micros;
use crate::node::Permit;
use crate::observe::Closed;
use crate::upstream::Endpoint;

pub const MAX_ATTEMPTS: usize = 3;

tokio::task_local! {
    /// Carries the exchange from the gate to `new_ctx`, which Pingora calls with no arguments.
    static HANDED_OVER: Cell<Option<Box<Exchange>>>;
}

pub struct Forwarder;

#[derive(Default)]
pub struct Context {
    exchange: Option<Box<Exchange>>,
    endpoint: Option<Arc<Endpoint>>,
    /// The addresses that have failed this request.
    failed: SmallVec<[SocketAddr; 1]>,
    attempts: usize,
    /// Its place in the origin's budget, until the origin's answer has been read.
    permit: Option<Permit>,
}

impl Gate {
    /// Proxies one request. True if its connection can take another.
    pub(super) async fn forward(
        &self,
        session: ServerSession,
        mut exchange: Box<Exchange>,
        upload: Option<&Arc<Upload>>,
    ) -> bool {
        exchange.upload = upload.cloned();
        let work = HANDED_OVER.scope(Cell::new(Some(exchange)), async {
            let reusable = self.proxy.process_new_http(session, &self.never).await.is_some();
            // Still here if Pingora found fault with the request before any hook saw it.
            if let Some(mut exchange) = HANDED_OVER.with(Cell::take) {
                self.node.metrics.closed(Closed::Malformed).inc();
                exchange.answered(400);
            }
            reusable
        });
        match upload {
            Some(upload) => upload.watch(work).await == Some(true),
            None => work.await,
        }
    }
}

impl Context {
    fn exchange(&mut self) -> Result<&mut Exchange> {
        self.exchange.as_deref_mut().ok_or_else(|| Error::new_in(ErrorType::InternalError))
    }

    /// The request's dealings with the cache, and the time.
    fn caching(&mut self) -> Option<(&mut Caching, Micros)> {
        let exchange = self.exchange.as_deref_mut()?;
        Some((exchange.caching.as_deref_mut()?, exchange.node.clock.now()))
    }

    fn origin_answered(&self, failed: bool) {
        let timed = self
            .exchange
            .as_ref()
            .is_some_and(|exchange| exchange.upload.as_ref().is_none_or(|upload| upload.came_at_once()));
        self.permit.iter().for_each(|permit| permit.answered(failed, timed));
    }

    /// Notes that the present address failed. True if another is left to try.
    fn give_up_on_endpoint(&mut self, shun: bool) -> bool {
        let (Some(exchange), Some(endpoint)) = (&self.exchange, &self.endpoint) else { return false };
        let (Some(pool), now) = (exchange.pool(), exchange.node.clock.now()) else { return false };
        pool.errors.inc();
        if shun {
            endpoint.shun(now);
        }
        self.failed.push(endpoint.address);
        pool.has_other_than(&self.failed)
    }
}

#[async_trait]
impl ProxyHttp for Forwarder {
    type CTX = Context;

    fn new_ctx(&self) -> Context {
        Context { exchange: HANDED_OVER.try_with(Cell::take).ok().flatten(), ..Context::default() }
    }

    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    fn request_cache_filter(&self, session: &mut Session, ctx: &mut Context) -> Result<()> {
        let cache = ctx.exchange()?.node.cache;
        ctx.caching().into_iter().for_each(|(caching, _)| caching.begin(session, cache));
        Ok(())
    }

    fn cache_key_callback(&self, _: &Session, ctx: &mut Context) -> Result<CacheKey> {
        ctx.caching()
            .and_then(|(caching, _)| Some(caching.visit()?.key()))
            .ok_or_else(|| Error::new_in(ErrorType::InternalError))
    }

    async fn cache_hit_filter(
        &self,
        _: &mut Session,
        _: &CacheMeta,
        _: &mut HitHandler,
        _: bool,
        ctx: &mut Context,
    ) -> Result<Option<ForcedFreshness>> {
        let refreshing = ctx.exchange()?.refreshing;
        Ok(ctx.caching().and_then(|(caching, now)| caching.on_found(refreshing, now)))
    }

    async fn proxy_upstream_filter(&self, session: &mut Session, ctx: &mut Context) -> Result<bool> {
        let exchange = ctx.exchange()?;
        let Ok(permit) = exchange.enter_budget().await else {
            // Before anything is written, so that those who wait for this fill need not wait for this client.
            session.cache.release_write_lock(NoCacheReason::DeclinedToUpstream);
            if exchange.node.is_draining() {
                session.set_keepalive(None);
            }
            return exchange.turn_away(session).await.map(|()| false).map_err(|error| error.into_down());
        };
        exchange.count();
        ctx.permit = permit;
        ctx.permit.iter().filter(|_| !session.is_body_empty()).for_each(|permit| permit.uploading(true));
        // Others may be waiting for this fill, so it goes on when its own client hangs up.
        if session.cache.enabled() && session.cache.is_cache_lock_writer() {
            session.set_abort_on_close(false);
        }
        Ok(true)
    }

    fn response_cache_filter(
        &self,
        _: &Session,
        response: &ResponseHeader,
        ctx: &mut Context,
    ) -> Result<RespCacheable> {
        let Exchange { live, who, caching, .. } = ctx.exchange()?;
        let judged = who
            .route()
            .and_then(|route| Some(caching.as_mut()?.judge(response, live.config.routes[route].cache_options()?)));
        Ok(judged.unwrap_or(RespCacheable::Uncacheable(NoCacheReason::OriginNotCache)))
    }

    /// A 304 would end the request, and the fill with it.
    fn cache_not_modified_filter(
        &self,
        session: &Session,
        response: &ResponseHeader,
        ctx: &mut Context,
    ) -> Result<bool> {
        Ok(!ctx.caching().is_some_and(|(caching, _)| caching.is_filling())
            && not_modified_filter(session.req_header(), response))
    }

    fn range_header_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        ctx: &mut Context,
    ) -> RangeType {
        ctx.caching().map_or(RangeType::None, |(caching, now)| caching.range(session, response, now))
    }

    fn should_serve_stale(&self, session: &mut Session, ctx: &mut Context, error: Option<&Error>) -> bool {
        let Some(error) = error.filter(|error| *error.esource() == ErrorSource::Upstream) else { return false };
        ctx.origin_answered(true);
        ctx.caching().is_some_and(|(caching, now)| caching.stand_in(session, error, now))
    }

    async fn upstream_peer(&self, _: &mut Session, ctx: &mut Context) -> Result<Box<HttpPeer>> {
        let no_server = || Error::new_up(ErrorType::ConnectNoRoute);
        let exchange = ctx.exchange.as_ref().ok_or_else(no_server)?;
        let pool = exchange.pool().ok_or_else(no_server)?;
        if ctx.attempts > 0 {
            pool.retries.inc();
        }
        ctx.attempts += 1;
        let endpoint = pool.choose(exchange.affinity, &ctx.failed, exchange.node.clock.now()).ok_or_else(no_server)?;
        Ok(Box::new(ctx.endpoint.insert(endpoint).peer.clone()))
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        ctx: &mut Context,
    ) -> Result<()> {
        let exchange = ctx.exchange()?;
        exchange.reached_origin = true;
        headers::prepare_request(exchange, request, session.is_http2()).map_err(|error| error.into_down())
    }

    async fn request_body_filter(
        &self,
        session: &mut Session,
        body: &mut Option<Bytes>,
        ended: bool,
        ctx: &mut Context,
    ) -> Result<()> {
        ctx.permit.iter().filter(|_| ended).for_each(|permit| permit.uploading(false));
        let exchange = ctx.exchange()?;
        if let Some(upload) = exchange.upload.as_ref().filter(|_| !session.was_upgraded()) {
            upload.forwarded(body.as_ref().map_or(0, Bytes::len), ended);
            if session.body_bytes_read() as u64 > exchange.max_body_size() {
                exchange.node.metrics.closed(Closed::BodySize).inc();
                return Err(Error::new_down(ErrorType::HTTPStatus(413)));
            }
        }
        Ok(())
    }

    async fn upstream_response_filter(
        &self,
        _: &mut Session,
        response: &mut ResponseHeader,
        ctx: &mut Context,
    ) -> Result<()> {
        headers::remove_hop_by_hop(response);
        match response.status.as_u16() {
            101 => ctx.permit.take().into_iter().for_each(|permit| permit.answered(false, false)),
            ..200 => {}
            status => ctx.origin_answered(matches!(status, 502..=504)),
        }
        let exchange = ctx.exchange()?;
        if let Some(mut caching) = exchange.caching.take() {
            caching.on_origin_response(response, exchange);
            exchange.caching = Some(caching);
        }
        Ok(())
    }

    fn upstream_response_body_filter(
        &self,
        _: &mut Session,
        _: &mut Option<Bytes>,
        ended: bool,
        ctx: &mut Context,
    ) -> Result<Option<Duration>> {
        ctx.permit.take_if(|_| ended);
        Ok(None)
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        ctx: &mut Context,
    ) -> Result<()> {
        let exchange = ctx.exchange()?;
        if response.status.is_informational() && response.status != 101 {
            return Ok(());
        }
        exchange.answered(response.status.as_u16());
        let version = session.req_header().version;
        let ends_by_closing = version == Version::HTTP_10 && !response.headers.contains_key(CONTENT_LENGTH);
        if ends_by_closing || exchange.node.is_draining() {
            session.set_keepalive(None);
        }
        if let Some(caching) = &mut exchange.caching {
            caching.prepare_response(session, response, exchange.node.clock.now())?;
        }
        headers::prepare_response(exchange, response, session)
    }

    fn response_body_filter(
        &self,
        session: &mut Session,
        body: &mut Option<Bytes>,
        _: bool,
        ctx: &mut Context,
    ) -> Result<Option<Duration>> {
        ctx.caching().into_iter().for_each(|(caching, now)| caching.hold_back(body, now));
        // An HTTP/2 client can stall a stream by its window alone, which the socket never sees.
        if let Some(body) = body.as_ref().filter(|_| session.is_http2()) {
            session.set_write_timeout(Some(ctx.exchange()?.time_to_read(body.len())));
        }
        Ok(None)
    }

    /// Nothing has been sent, so any request may go to another server.
    fn fail_to_connect(&self, _: &mut Session, _: &HttpPeer, ctx: &mut Context, mut error: Box<Error>) -> Box<Error> {
        error.set_retry(ctx.give_up_on_endpoint(true));
        error
    }

    /// The origin may have acted on the request, so it is sent again only if that is harmless, all of
    /// it is still here, and the client has been told nothing. An origin that is slow gets no more work.
    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        session: &mut Session,
        mut error: Box<Error>,
        ctx: &mut Context,
        reused: bool,
    ) -> Box<Error> {
        let repeatable = session.req_header().method.is_idempotent()
            && !session.retry_buffer_truncated()
            && session.response_written().is_none();
        let broke = matches!(error.etype(), ErrorType::ConnectionClosed | ErrorType::ReadError | ErrorType::WriteError);
        let retry = match error.esource() {
            // The origin closed an idle connection just as it was reused, which is no fault of its own.
            ErrorSource::Upstream if repeatable && broke && reused && ctx.attempts < MAX_ATTEMPTS => true,
            ErrorSource::Upstream => ctx.give_up_on_endpoint(false) && repeatable && broke,
            _ => false,
        };
        error.set_retry(retry);
        error
    }

    async fn fail_to_proxy(&self, session: &mut Session, error: &Error, ctx: &mut Context) -> FailToProxy {
        use ErrorType::*;
        if *error.esource() == ErrorSource::Upstream {
            ctx.origin_answered(true);
        }
        ctx.permit = None;
        let status = match (error.esource(), error.etype()) {
            (_, HTTPStatus(status)) => *status,
            (ErrorSource::Upstream, ConnectTimedout | TLSHandshakeTimedout | ReadTimedout | WriteTimedout) => 504,
            (ErrorSource::Upstream, _) => 502,
            (ErrorSource::Downstream, ReadError | WriteError | WriteTimedout | ConnectionClosed | H2Error) => 0,
            (ErrorSource::Downstream, _) => 400,
            _ => 500,
        };
        if let Some(exchange) = &mut ctx.exchange {
            exchange.error = Some(error.etype().as_str());
            if *error.esource() == ErrorSource::Upstream {
                let (upstream, server) = (
                    exchange.pool().map(|pool| pool.name.as_str()),
                    ctx.endpoint.as_ref().map(|endpoint| endpoint.address),
                );
                tracing::warn!(
                    upstream,
                    server = server.map(tracing::field::display),
                    "the origin failed: {}",
                    cause(error)
                );
            } else if *error.etype() == WriteTimedout {
                exchange.node.metrics.closed(Closed::SlowRead).inc();
            }
            if status != 0
                && session.response_written().is_none_or(|sent| sent.status.is_informational() && sent.status != 101)
            {
                session.set_keepalive(None);
                let _ = answer::send(session, exchange, &Reply::Status(status)).await;
            }
        }
        FailToProxy { error_code: status, can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _: Option<&Error>, ctx: &mut Context) {
        // A response that ended before its fill did leaves the lock taken.
        session.cache.release_write_lock(NoCacheReason::InternalError);
        if let Some(exchange) = &mut ctx.exchange {
            exchange.bytes = session.body_bytes_sent();
        }
    }
}

/// The kind of error and the system's word for it. Pingora's own text can quote a message's bytes.
fn cause(error: &Error) -> String {
    match error.root_cause().downcast_ref::<std::io::Error>() {
        Some(root) => format!("{} ({root})", error.etype().as_str()),
        None => error.etype().as_str().to_owned(),
    }
}
