//! Pingora's hooks, for an allowed request that the relay does not take.

use std::cell::Cell;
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

use super::answer::{self, Reply};
use super::attempts::Attempts;
use super::caching::Caching;
use super::exchange::RequestContext;
use super::gate::Worker;
use super::headers::check_codings;
use super::upload::Upload;
use super::{header_maps, stored};
use crate::engine::Micros;
use crate::message::header_items;
use crate::telemetry::CloseReason;

tokio::task_local! {
    /// Carries the exchange from the gate to `new_ctx`, which Pingora calls with no arguments.
    static HANDED_OVER: Cell<Option<Box<RequestContext>>>;
    /// Tells the gate that the answer broke off.
    static CUT: Cell<bool>;
}

#[derive(Default)]
pub struct Forwarded {
    /// The connection can take another request.
    pub reusable: bool,
    pub cut: bool,
}

pub struct Forwarder;

#[derive(Default)]
pub struct Context {
    exchange: Option<Box<RequestContext>>,
    attempts: Attempts,
}

impl Worker {
    pub(super) async fn forward(
        &self,
        session: ServerSession,
        mut exchange: Box<RequestContext>,
        upload: Option<&Arc<Upload>>,
    ) -> Forwarded {
        exchange.upload = upload.cloned();
        let work = async {
            let reusable = self.proxy.process_new_http(session, &self.never).await.is_some();
            // Still here if Pingora found fault with the request before any hook saw it.
            if let Some(mut exchange) = HANDED_OVER.with(Cell::take) {
                self.node.metrics.closed(CloseReason::Malformed).inc();
                exchange.answered(400);
            }
            Forwarded { reusable, cut: CUT.with(Cell::get) }
        };
        let work = HANDED_OVER.scope(Cell::new(Some(exchange)), CUT.scope(Cell::new(false), work));
        match upload {
            Some(upload) => upload.watch(work).await.unwrap_or_default(),
            None => work.await,
        }
    }
}

impl Context {
    fn exchange(&mut self) -> Result<&mut RequestContext> {
        self.exchange.as_deref_mut().ok_or_else(|| Error::new_in(ErrorType::InternalError))
    }

    /// The request's dealings with the cache, and the time.
    fn caching(&mut self) -> Option<(&mut Caching, Micros)> {
        let exchange = self.exchange.as_deref_mut()?;
        Some((exchange.caching.as_deref_mut()?, exchange.node.clock.now()))
    }

    fn attempts(&mut self) -> Option<(&mut Attempts, &mut RequestContext)> {
        Some((&mut self.attempts, self.exchange.as_deref_mut()?))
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
            let sent = match exchange.stale_copy() {
                Some(object) => stored::send(session, exchange, &object).await,
                None => {
                    let reply = exchange.no_place();
                    answer::send(session, exchange, &reply).await
                }
            };
            return sent.map(|()| false).map_err(|error| error.into_down());
        };
        exchange.count();
        permit.iter().filter(|_| !session.is_body_empty()).for_each(|permit| permit.uploading(true));
        ctx.attempts.permit = permit;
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
        let RequestContext { snapshot, who, caching, .. } = ctx.exchange()?;
        let judged = who
            .route()
            .and_then(|route| Some(caching.as_mut()?.judge(response, snapshot.config.routes[route].cache_options()?)));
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
        ctx.attempts().into_iter().for_each(|(attempts, exchange)| attempts.answered(exchange, None));
        ctx.caching().is_some_and(|(caching, now)| caching.stand_in(session, error, now))
    }

    async fn upstream_peer(&self, _: &mut Session, ctx: &mut Context) -> Result<Box<HttpPeer>> {
        let (attempts, exchange) = ctx.attempts().ok_or_else(|| Error::new_in(ErrorType::InternalError))?;
        Ok(Box::new(attempts.next(exchange, exchange.node.clock.now())?.peer.clone()))
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        ctx: &mut Context,
    ) -> Result<()> {
        let exchange = ctx.exchange()?;
        exchange.ask_origin();
        header_maps::prepare_request(exchange, request, session.is_http2()).map_err(|error| error.into_down())
    }

    async fn request_body_filter(
        &self,
        session: &mut Session,
        body: &mut Option<Bytes>,
        ended: bool,
        ctx: &mut Context,
    ) -> Result<()> {
        ctx.attempts.permit.iter().filter(|_| ended).for_each(|permit| permit.uploading(false));
        let exchange = ctx.exchange()?;
        if let Some(upload) = exchange.upload.as_ref().filter(|_| !session.was_upgraded()) {
            upload.forwarded(body.as_ref().map_or(0, Bytes::len), ended);
            if session.body_bytes_read() as u64 > exchange.max_body_size() {
                exchange.node.metrics.closed(CloseReason::BodySize).inc();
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
        header_maps::remove_hop_by_hop(response);
        let exchange = ctx.exchange()?;
        if let Some(mut caching) = exchange.caching.take() {
            caching.on_origin_response(response, exchange);
            exchange.caching = Some(caching);
        }
        if !exchange.head_only && !matches!(response.status.as_u16(), ..200 | 204 | 304) {
            check_codings(header_items(&header_maps::fields(&response.headers), "transfer-encoding"))?;
        }
        match response.status.as_u16() {
            101 => ctx.attempts.permit.take().into_iter().for_each(|permit| permit.answered(false, false)),
            ..200 => {}
            status => {
                ctx.attempts().into_iter().for_each(|(attempts, exchange)| attempts.answered(exchange, Some(status)))
            }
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
        ctx.attempts.permit.take_if(|_| ended);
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
        header_maps::prepare_response(exchange, response, version)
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

    fn fail_to_connect(&self, _: &mut Session, _: &HttpPeer, ctx: &mut Context, mut error: Box<Error>) -> Box<Error> {
        error.set_retry(ctx.attempts().is_some_and(|(attempts, exchange)| attempts.could_not_connect(exchange)));
        error
    }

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
        let retry = ctx
            .attempts()
            .is_some_and(|(attempts, exchange)| attempts.went_wrong(exchange, &error, repeatable, reused));
        error.set_retry(retry);
        error
    }

    async fn fail_to_proxy(&self, session: &mut Session, error: &Error, ctx: &mut Context) -> FailToProxy {
        let status = ctx.attempts().and_then(|(attempts, exchange)| attempts.fail(exchange, error));
        if let (Some(status), Some(exchange)) = (status, &mut ctx.exchange)
            && session.response_written().is_none_or(|sent| sent.status.is_informational() && sent.status != 101)
        {
            session.set_keepalive(None);
            let _ = answer::send(session, exchange, &Reply::Status(status)).await;
        } else {
            let _ = CUT.try_with(|cut| cut.set(true));
        }
        FailToProxy { error_code: status.unwrap_or(0), can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _: Option<&Error>, ctx: &mut Context) {
        // A response that ended before its fill did leaves the lock taken.
        session.cache.release_write_lock(NoCacheReason::InternalError);
        if let Some(exchange) = &mut ctx.exchange {
            exchange.bytes = session.body_bytes_sent();
        }
    }
}
