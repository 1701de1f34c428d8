//! Pingora's hooks, in the order in which it calls them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, DATE};
use http::{HeaderName, Version};
use parking_lot::Mutex;
use pingora::cache::{CacheKey, CacheMeta, CachePhase, ForcedFreshness, HitHandler, RespCacheable};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::prelude::HttpPeer;
use pingora::proxy::{FailToProxy, ProxyHttp, Session};
use pingora::{Error, ErrorSource, ErrorType, Result};
use tokio::sync::mpsc;

use super::part::{CacheNotes, Part, is_interim};
use crate::cache::{CacheTransaction, Unusable};
use crate::message::{fields_of, with_http_date};
use crate::node::ConfigSnapshot;
use crate::proxy::origin::attempts::{Attempts, Retry};
use crate::proxy::origin::failure::{OTHER_VERSION, WRONG_RANGE};
use crate::proxy::origin::response::{Asked, OriginHead};

pub struct Hooks;

/// One request to an origin, as the hooks need it.
pub struct Call {
    pub snapshot: Arc<ConfigSnapshot>,
    pub route: usize,
    pub attempts: Attempts,
    pub cache: Option<CacheTransaction>,
}

pub struct HookContext {
    pub call: Call,
    pub asked: Asked,
    pub is_idempotent: bool,
    /// `None` where the bridge keeps this time instead.
    pub read_timeout: Option<Duration>,
    /// The client is still sending the body, and so has a hand in how long the origin takes.
    pub is_uploading: bool,
    pub response: mpsc::UnboundedSender<Part>,
}

/// The extension by which a request's head carries its context into Pingora, which makes its own without arguments.
#[derive(Clone)]
pub struct Handover(pub Arc<Mutex<Option<Box<HookContext>>>>);

type Ctx = Option<Box<HookContext>>;

fn context(ctx: &mut Ctx) -> Result<&mut HookContext> {
    ctx.as_deref_mut().ok_or_else(|| Error::new_in(ErrorType::InternalError))
}

fn transaction(ctx: &mut Ctx) -> Result<&mut CacheTransaction> {
    context(ctx)?.call.cache.as_mut().ok_or_else(|| Error::new_in(ErrorType::InternalError))
}

#[async_trait]
impl ProxyHttp for Hooks {
    type CTX = Ctx;

    fn new_ctx(&self) -> Ctx {
        None
    }

    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn early_request_filter(&self, session: &mut Session, ctx: &mut Ctx) -> Result<()> {
        let extensions = std::mem::take(session.req_header_mut().extensions_mut());
        *ctx = extensions.get::<Handover>().and_then(|handover| handover.0.lock().take());
        // The response's writer applies the client's `Range` and validators, which Pingora is not shown.
        session.ignore_downstream_range = true;
        Ok(())
    }

    fn request_cache_filter(&self, session: &mut Session, ctx: &mut Ctx) -> Result<()> {
        if let Some(cache) = &context(ctx)?.call.cache {
            cache.enable(&mut session.cache);
        }
        Ok(())
    }

    fn cache_key_callback(&self, _: &Session, ctx: &mut Ctx) -> Result<CacheKey> {
        Ok(transaction(ctx)?.key())
    }

    async fn cache_hit_filter(
        &self,
        _: &mut Session,
        meta: &CacheMeta,
        _: &mut HitHandler,
        _: bool,
        ctx: &mut Ctx,
    ) -> Result<Option<ForcedFreshness>> {
        Ok(transaction(ctx)?.on_found(meta))
    }

    async fn upstream_peer(&self, _: &mut Session, ctx: &mut Ctx) -> Result<Box<HttpPeer>> {
        let ctx = context(ctx)?;
        let now = ctx.call.attempts.clock.now();
        let mut peer = ctx.call.attempts.next(now)?.peer();
        peer.options.read_timeout = ctx.read_timeout;
        Ok(Box::new(peer))
    }

    fn fail_to_connect(&self, _: &mut Session, _: &HttpPeer, ctx: &mut Ctx, mut error: Box<Error>) -> Box<Error> {
        error.set_retry(ctx.as_mut().is_some_and(|ctx| ctx.call.attempts.could_not_connect()));
        error
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        ctx: &mut Ctx,
    ) -> Result<()> {
        let HookContext { call, is_uploading, .. } = context(ctx)?;
        if let Some(cache) = &mut call.cache {
            cache.on_request(request)?;
        }
        if let Some(permit) = call.attempts.permit.as_ref().filter(|_| *is_uploading && !session.is_body_done()) {
            permit.uploading(true);
        }
        Ok(())
    }

    async fn request_body_filter(
        &self,
        _: &mut Session,
        _: &mut Option<Bytes>,
        is_last: bool,
        ctx: &mut Ctx,
    ) -> Result<()> {
        let ctx = context(ctx)?;
        if let Some(permit) = ctx.call.attempts.permit.as_ref().filter(|_| is_last && ctx.is_uploading) {
            permit.uploading(false);
        }
        Ok(())
    }

    async fn upstream_response_filter(
        &self,
        _: &mut Session,
        response: &mut ResponseHeader,
        ctx: &mut Ctx,
    ) -> Result<()> {
        let HookContext { call, asked, .. } = context(ctx)?;
        let (status, mut fields) = (response.status.as_u16(), fields_of(response));
        let origin = OriginHead::new(status, "", response.version == Version::HTTP_10, &mut fields, asked)?;
        let (length, is_final) = (origin.head.length, status >= 200 || status == 101);
        if is_final {
            call.attempts.answered(status, origin.keep_alive);
        }
        // A tunnel is no work of the kind that the budget counts.
        let is_over = is_final && (!origin.head.has_body || status == 101);

        let is_plain_length = length.is_some() && origin.lengths_given == 1;
        let removed = origin.removed.iter().filter_map(|field| HeaderName::try_from(field.name).ok());
        let removed: Vec<_> = removed.filter(|name| !(is_plain_length && name == CONTENT_LENGTH)).collect();
        for name in removed {
            response.remove_header(&name);
        }
        if let Some(length) = length.filter(|_| !is_plain_length) {
            response.insert_header(CONTENT_LENGTH, length)?;
        }
        if let Some((cache, options)) = call.cache.as_mut().zip(call.snapshot.route(call.route).cache_options())
            && is_final
        {
            // Here and not only in the filters, so that the stored response has the same date as the first.
            if !response.headers.contains_key(DATE) {
                with_http_date(call.attempts.clock.wall(call.attempts.clock.now()), |date| {
                    response.insert_header(DATE, date)
                })?;
            }
            cache.on_response(response, options).map_err(|unusable| match unusable {
                Unusable::WrongRange => Error::new_in(WRONG_RANGE),
                Unusable::OtherVersion => Error::new_in(OTHER_VERSION),
                Unusable::Status(status) => Error::new_up(ErrorType::HTTPStatus(status)),
            })?;
        }
        if is_over {
            call.attempts.permit = None;
        }
        Ok(())
    }

    fn response_cache_filter(&self, _: &Session, response: &ResponseHeader, ctx: &mut Ctx) -> Result<RespCacheable> {
        let Call { snapshot, route, cache, .. } = &mut context(ctx)?.call;
        match (cache, snapshot.route(*route).cache_options()) {
            (Some(cache), Some(options)) => Ok(cache.admit(response, options)),
            _ => Err(Error::new_in(ErrorType::InternalError)),
        }
    }

    /// Without an error, Pingora asks about stale-while-revalidate, which the cache's step has seen to.
    fn should_serve_stale(&self, _: &mut Session, ctx: &mut Ctx, error: Option<&Error>) -> bool {
        let (Some(ctx), Some(error)) = (ctx, error.filter(|error| *error.esource() == ErrorSource::Upstream)) else {
            return false;
        };
        let stands_in = ctx.call.cache.as_ref().is_some_and(CacheTransaction::may_stand_in);
        if stands_in {
            ctx.call.attempts.failed(error);
        }
        stands_in
    }

    fn upstream_response_body_filter(
        &self,
        _: &mut Session,
        _: &mut Option<Bytes>,
        is_last: bool,
        ctx: &mut Ctx,
    ) -> Result<Option<Duration>> {
        if is_last {
            context(ctx)?.call.attempts.permit = None;
        }
        Ok(None)
    }

    async fn response_filter(&self, session: &mut Session, response: &mut ResponseHeader, ctx: &mut Ctx) -> Result<()> {
        let ctx = context(ctx)?;
        if is_interim(response) {
            // From here, since Pingora drops it if the final head is at fault and has come already.
            let _ = ctx.response.send(Part::Head(Box::new(response.clone()), false));
        } else if let Some(cache) = &mut ctx.call.cache {
            let (outcome, stored) = cache.outcome(session.cache.phase(), response);
            response.extensions_mut().insert(CacheNotes { outcome, stored });
        }
        Ok(())
    }

    /// The client reads from the fill what has gone into it, so that it never sets the fill's pace.
    fn response_body_filter(
        &self,
        session: &mut Session,
        body: &mut Option<Bytes>,
        _: bool,
        _: &mut Ctx,
    ) -> Result<Option<Duration>> {
        if matches!(session.cache.phase(), CachePhase::Miss | CachePhase::Expired) {
            *body = None;
        }
        Ok(None)
    }

    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        session: &mut Session,
        mut error: Box<Error>,
        ctx: &mut Ctx,
        was_reused: bool,
    ) -> Box<Error> {
        let is_possible = !session.retry_buffer_truncated() && session.response_written().is_none();
        let retry = ctx.as_mut().is_some_and(|ctx| match *error.etype() {
            WRONG_RANGE => ctx.call.attempts.repeat(false),
            OTHER_VERSION => ctx.call.attempts.repeat(true),
            ErrorType::HTTPStatus(_) => false,
            _ => ctx.call.attempts.went_wrong(&error, Retry::of(is_possible, ctx.is_idempotent), was_reused),
        });
        error.set_retry(retry);
        error
    }

    async fn fail_to_proxy(&self, _: &mut Session, error: &Error, ctx: &mut Ctx) -> FailToProxy {
        if let Some(ctx) = ctx {
            ctx.call.attempts.failed(error);
            let _ = ctx.response.send(Part::Failed(error.into()));
        }
        FailToProxy { error_code: 0, can_reuse_downstream: false }
    }

    fn suppress_error_log(&self, _: &Session, _: &Ctx, _: &Error) -> bool {
        true
    }
}

impl Call {
    pub fn new(
        snapshot: &Arc<ConfigSnapshot>,
        route: usize,
        attempts: Attempts,
        cache: Option<CacheTransaction>,
    ) -> Self {
        Call { snapshot: snapshot.clone(), route, attempts, cache }
    }
}
