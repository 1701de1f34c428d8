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
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::prelude::HttpPeer;
use pingora::protocols::http::ServerSession;
use pingora::proxy::{FailToProxy, ProxyHttp, Session};
use pingora::{Error, ErrorSource, ErrorType, Result};
use smallvec::SmallVec;

use super::answer::{self, Reply};
use super::exchange::Exchange;
use super::gate::Gate;
use super::headers;
use super::upload::Upload;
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
        _: &mut Context,
    ) -> Result<()> {
        headers::remove_hop_by_hop(response);
        Ok(())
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
        headers::prepare_response(exchange, response, version)
    }

    fn response_body_filter(
        &self,
        session: &mut Session,
        body: &mut Option<Bytes>,
        _: bool,
        ctx: &mut Context,
    ) -> Result<Option<Duration>> {
        // An HTTP/2 client can stall a stream by its window alone, which the socket never sees.
        if let Some(body) = body.as_ref().filter(|_| session.is_http2()) {
            let limits = &ctx.exchange()?.live.config.connections;
            let due = Duration::from_secs(body.len() as u64 / limits.min_read_rate.0.max(1));
            session.set_write_timeout(Some(*limits.rate_window + due));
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
