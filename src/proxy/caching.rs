//! A request's way through the cache.
//!
//! The gate looks first, and sends a plain hit by itself. The relay takes what is unlikely to be stored.
//! Everything else goes through Pingora, whose hooks call the methods here.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use pingora::cache::{CachePhase, ForcedFreshness, NoCacheReason, RespCacheable};
use pingora::http::ResponseHeader;
use pingora::proxy::{RangeType, Session, range_header_filter};
use pingora::{Error, ErrorType};

use super::exchange::RequestContext;
use super::header_maps;
use super::headers::is_forwarding;
use crate::cache::{Cache, CacheKey, Found, Freshness, KEYED_HEADERS, Object, Requester, Visit};
use crate::config::RouteCache;
use crate::engine::{Micros, Request, SECOND};
use crate::message::path::glob;
use crate::message::{Header, reads_as};
use crate::telemetry::CacheResult;

/// Headers by which frameworks let a request name another URL or method, and two that the cache sees to.
const OVERRIDES: [&str; 10] = [
    "accept-encoding",
    "if-range",
    "x-original-url",
    "x-rewrite-url",
    "x-original-host",
    "x-host",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "forwarded",
];
const MAX_RANGES: usize = 16;
/// What an HTTP/1 socket takes without blocking, however slowly its client reads.
const UNBLOCKED_BYTES: usize = 64 << 10;
/// A response of unknown length that is still arriving after this long is a stream, and is not held back.
const HOLD_BACK_FOR: Micros = SECOND;

pub struct Caching {
    pub result: CacheResult,
    key: CacheKey,
    variant: Option<CacheKey>,
    requester: Requester,
    plan: Plan,
    /// What the gate found.
    found: Option<Arc<Object>>,
    visit: Option<Arc<Visit>>,
    not_modified: Option<HeaderMap>,
    held_back: Option<HeldBack>,
    /// The client has been told 304, whatever the origin goes on to send.
    bodiless: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Plan {
    /// Straight to the origin.
    Around,
    /// The same, and a success invalidates what is stored.
    Unsafe,
    /// Through Pingora's cache, waiting for another's fill or not.
    Through { coalesce: bool },
}

/// While a response is being stored, others wait for it, so its own client must not set the pace.
/// The part of the body that could block is sent afterwards, from the cache's copy.
struct HeldBack {
    unsent: Range<usize>,
    free_bytes: usize,
    until: Micros,
}

/// What the gate should do about a request on a caching route.
pub struct Consulted {
    /// Send this, without Pingora.
    pub hit: Option<Arc<Object>>,
    /// Fetch this anew in the background.
    pub refresh: Option<Arc<Object>>,
}

impl Caching {
    pub fn consult(exchange: &RequestContext, request: &Request<'_>, has_body: bool) -> Option<(Box<Self>, Consulted)> {
        let mut consulted = Consulted { hit: None, refresh: None };
        // A write may take a route that does not cache, and still change what another route has stored.
        if !request.is_read() && !matches!(request.method, "OPTIONS" | "TRACE") {
            caching_routes(exchange).next()?;
            return Some((
                Box::new(Caching { plan: Plan::Unsafe, ..Caching::new(exchange, request, None) }),
                consulted,
            ));
        }
        let (options, now) = (exchange.cache_options()?, exchange.started);
        let mut caching = Box::new(Caching::new(exchange, request, Some(options)));
        let has = |names: &[&str]| {
            request.headers.iter().any(|header| names.iter().any(|name| header.name.eq_ignore_ascii_case(name)))
        };
        let personal =
            |(name, _): (&[u8], _)| options.bypass_cookies.iter().any(|pattern| glob(pattern.as_bytes(), name));
        if !request.is_read()
            || has_body
            || has(&["upgrade", "if-match", "if-unmodified-since"])
            || (caching.requester.has_cookies && request.cookies().any(personal))
        {
            return Some((caching, consulted));
        }

        let plain = !has(&["range", "if-none-match", "if-modified-since"]);
        let (found, variant) = exchange.node.cache.find(&caching.key, request.headers, caching.requester, now);
        let uncacheable = matches!(found, Found::Uncacheable) || caching.requester.authorised;
        (caching.variant, caching.result) = (variant, CacheResult::Miss);
        caching.found = if let Found::Object(object) = found { Some(object) } else { None };
        let shareable = caching.found.as_ref().is_none_or(|object| object.policy.shareable);
        caching.plan = Plan::Through { coalesce: !uncacheable && shareable };
        match caching.found.as_ref().map(|object| (object, object.freshness(now))) {
            Some((object, freshness)) if freshness != Freshness::Expired => {
                consulted.refresh =
                    (freshness == Freshness::Refreshable && !caching.requester.authorised && object.claim_refresh(now))
                        .then(|| object.clone());
                consulted.hit = plain.then(|| object.clone());
                caching.result = if freshness == Freshness::Fresh { CacheResult::Hit } else { CacheResult::Stale };
            }
            // Pingora would ask for the whole body, to no purpose.
            _ if request.method == "HEAD" || (uncacheable && !plain) => caching.plan = Plan::Around,
            _ => {}
        }
        Some((caching, consulted))
    }

    /// For the background request that refreshes what this one found.
    pub fn for_refresh(&self) -> Box<Self> {
        let (key, variant, plan) = (self.key.clone(), self.variant.clone(), Plan::Through { coalesce: true });
        Box::new(Caching { key, variant, plan, found: None, visit: None, not_modified: None, held_back: None, ..*self })
    }

    fn new(exchange: &RequestContext, request: &Request<'_>, options: Option<&RouteCache>) -> Self {
        let route = exchange.who.route().map_or("", |route| exchange.snapshot.policy.routes[route].name.as_str());
        let authorised = request
            .header("authorization")
            .or(request.header(exchange.snapshot.config.api_keys.header.as_str()))
            .is_some();
        Caching {
            result: CacheResult::Bypass,
            key: CacheKey::new(request, exchange.secure, exchange.is_from_proxy(), route, options),
            variant: None,
            requester: Requester { authorised, has_cookies: request.has_cookies() },
            plan: Plan::Around,
            found: None,
            visit: None,
            not_modified: None,
            held_back: None,
            bodiless: false,
        }
    }

    /// The target for the origin, if its answer may be stored.
    pub fn target(&self) -> Option<&[u8]> {
        matches!(self.plan, Plan::Through { .. }).then(|| self.key.target())
    }

    pub fn visit(&self) -> Option<&Arc<Visit>> {
        self.visit.as_ref()
    }

    pub fn object(&self) -> Option<Arc<Object>> {
        self.visit.as_ref().map_or_else(|| self.found.clone(), |visit| visit.object())
    }

    pub fn begin(&mut self, session: &mut Session, cache: &'static Cache) {
        if let Plan::Through { coalesce } = self.plan {
            self.start_visit(&header_maps::fields(&session.req_header().headers), cache);
            cache.enable(&mut session.cache, coalesce);
        }
    }

    /// False if the request needs Pingora, to wait for another's fill or to make use of what was found.
    pub fn begin_relayed(&mut self, headers: &[Header<'_>], cache: &'static Cache) -> bool {
        match self.plan {
            _ if self.found.is_some() => return false,
            Plan::Through { coalesce: true } => return false,
            Plan::Through { coalesce: false } => self.start_visit(headers, cache),
            Plan::Around | Plan::Unsafe => {}
        }
        true
    }

    fn start_visit(&mut self, headers: &[Header<'_>], cache: &'static Cache) {
        self.found = None;
        self.visit = Some(Visit::new(cache, self.key.clone(), self.variant.take(), self.requester, headers));
    }

    /// Returns the visit that wants the body, if that is `sound` and the response is to be stored.
    pub fn on_relayed_response(
        &mut self,
        response: impl FnOnce() -> pingora::Result<ResponseHeader>,
        sound: bool,
        exchange: &RequestContext,
    ) -> Option<Arc<Visit>> {
        let response = (self.plan != Plan::Around).then(response)?.ok()?;
        self.on_origin_response(&response, exchange);
        let options = exchange.cache_options().filter(|_| sound)?;
        self.judge(&response, options).is_cacheable().then(|| self.visit.clone())?
    }

    pub fn on_found(&mut self, refreshing: bool, now: Micros) -> Option<ForcedFreshness> {
        self.result = match self.visit.as_ref()?.freshness(now)? {
            Freshness::Fresh => CacheResult::Hit,
            Freshness::Refreshable | Freshness::StandIn if !refreshing => CacheResult::Stale,
            _ => CacheResult::Expired,
        };
        (self.result != CacheResult::Expired).then_some(ForcedFreshness::ForceFresh)
    }

    pub fn on_origin_response(&mut self, response: &ResponseHeader, exchange: &RequestContext) {
        match (self.plan, response.status.as_u16()) {
            (Plan::Through { .. }, 304) => self.not_modified = Some(response.headers.clone()),
            (Plan::Unsafe, 200..400) => {
                exchange.node.cache.invalidate(self.key.host(), self.key.target(), caching_routes(exchange));
                let named = ["location", "content-location"]
                    .into_iter()
                    .filter_map(|name| response.headers.get(name)?.to_str().ok());
                for purge in named.filter_map(|reference| self.same_host(reference)) {
                    exchange.node.cache.purge(&purge, caching_routes(exchange));
                }
            }
            _ => {}
        }
    }

    pub fn judge(&mut self, response: &ResponseHeader, options: &RouteCache) -> RespCacheable {
        let Some(visit) = &self.visit else { return RespCacheable::Uncacheable(NoCacheReason::OriginNotCache) };
        let freshened = self.not_modified.as_ref().and_then(|fields| visit.freshened(fields));
        if freshened.is_some() {
            self.result = CacheResult::Revalidated;
        }
        visit.judge(freshened.as_ref().unwrap_or(response), freshened.is_some(), options)
    }

    /// Whether the stale copy is served in place of the origin's failure.
    pub fn stand_in(&mut self, session: &mut Session, error: &Error, now: Micros) -> bool {
        let Some(object) = self.object().filter(|object| object.covers_error(now)) else { return false };
        // Pingora closes the client's connection after any failure but a status, so the client is told.
        if !matches!(error.etype(), ErrorType::HTTPStatus(_)) {
            session.set_keepalive(None);
        }
        object.note_failure(now);
        self.result = CacheResult::Stale;
        true
    }

    pub fn is_filling(&self) -> bool {
        self.visit.as_ref().is_some_and(|visit| visit.is_filling())
    }

    /// Also the moment before a body from the origin starts, which is when holding back is set up.
    pub fn range(&mut self, session: &Session, response: &mut ResponseHeader, now: Micros) -> RangeType {
        // Pingora would promise `Accept-Ranges` for a URL whose ranges are the origin's business.
        if !session.cache.enabled() && !session.req_header().headers.contains_key("range") {
            return RangeType::None;
        }
        let from_origin = self.is_filling() || !session.cache.enabled();
        // Pingora counts its bound from zero. Only what is stored can be cut into several parts.
        let range =
            range_header_filter(session.req_header(), response, Some(if from_origin { 2 } else { MAX_RANGES + 1 }));
        let start = if let RangeType::Single(range) = &range { Some(range.start) } else { None };
        // A range that has been sent whole would end the request before the fill.
        let free_bytes = if session.is_http2() || start.is_some() { 0 } else { UNBLOCKED_BYTES };
        let until = if response.headers.contains_key("content-length") { Micros::MAX } else { now + HOLD_BACK_FOR };
        self.held_back =
            self.is_filling().then(|| HeldBack { unsent: start.unwrap_or(0)..start.unwrap_or(0), free_bytes, until });
        range
    }

    pub fn hold_back(&mut self, body: &mut Option<Bytes>, now: Micros) {
        if self.bodiless {
            *body = None;
        }
        let (Some(held), Some(visit)) = (&mut self.held_back, &self.visit) else { return };
        let chunk = body.take().unwrap_or_default();
        let before = held.unsent.clone();
        held.unsent.end += chunk.len();
        if visit.is_filling() && now < held.until && held.unsent.end > held.free_bytes {
            return;
        }
        let unsent = std::mem::replace(&mut held.unsent, before.end + chunk.len()..before.end + chunk.len());
        if visit.is_filling() {
            *body = Some(if before.is_empty() { chunk } else { visit.gathered(unsent) });
        } else {
            *body = Some(visit.gathered(unsent));
            self.held_back = None;
        }
    }

    /// Adds `Age` and `Cache-Status` to a response that went through Pingora.
    pub fn prepare_response(
        &mut self,
        session: &mut Session,
        response: &mut ResponseHeader,
        now: Micros,
    ) -> pingora::Result<()> {
        self.bodiless = response.status == 304;
        if self.visit.as_ref().is_some_and(|visit| visit.fills_for_nobody()) {
            session.cache.release_write_lock(NoCacheReason::OriginNotCache);
        }
        if matches!(session.cache.phase(), CachePhase::RevalidatedNoCache(_)) {
            // The 304 was for this client alone, and Pingora has dropped what made it so.
            for cookie in self.not_modified.iter().flat_map(|fields| fields.get_all("set-cookie")) {
                response.append_header("Set-Cookie", cookie)?;
            }
        } else if !session.cache.enabled() && self.result.is_from_cache() {
            self.result = CacheResult::Miss;
        }
        if let Some(object) = self.object().filter(|_| self.result.is_from_cache()) {
            response.insert_header("Age", object.age(now))?;
        }
        let stored = matches!(session.cache.phase(), CachePhase::Miss | CachePhase::Expired | CachePhase::Revalidated);
        response.append_header("Cache-Status", self.status(stored, now)).map(drop)
    }

    /// The `Cache-Status` of RFC 9211.
    pub fn status(&self, stored: bool, now: Micros) -> String {
        let forwarded = match (self.result, self.plan) {
            (CacheResult::Hit | CacheResult::Stale, _) => {
                let ttl = self.object().map_or(0, |object| object.ttl(now));
                let collapsed =
                    if self.visit.as_ref().is_some_and(|visit| visit.has_waited()) { "; detail=collapsed" } else { "" };
                return ["Tanggul; hit; ttl=", itoa::Buffer::new().format(ttl), collapsed].concat();
            }
            (CacheResult::Revalidated, _) => "stale; fwd-status=304",
            (CacheResult::Expired, _) => "stale",
            (CacheResult::Miss, _) => "miss",
            (CacheResult::Bypass, Plan::Unsafe) => "method",
            (CacheResult::Bypass, _) => "bypass",
        };
        ["Tanggul; fwd=", forwarded, if stored { "; stored" } else { "" }].concat()
    }

    /// A `Location` may invalidate only its own host's URLs.
    fn same_host(&self, reference: &str) -> Option<crate::cache::Purge> {
        let (host, target) = (str::from_utf8(self.key.host()).ok()?, str::from_utf8(self.key.target()).ok()?);
        let url = url::Url::parse(&format!("http://{host}{target}")).ok()?.join(reference).ok()?;
        crate::cache::Purge::parse(url.as_str(), false).ok().filter(|purge| purge.host.as_deref() == Some(host))
    }
}

/// Whether a field could shape a response although the key leaves it out, so that the origin must not see it.
pub fn is_unkeyed(name: &[u8]) -> bool {
    let among = |names: &[&str]| names.iter().any(|other| reads_as(name, other));
    among(&OVERRIDES) || (is_forwarding(name) && !among(&KEYED_HEADERS))
}

fn caching_routes(exchange: &RequestContext) -> impl Iterator<Item = &RouteCache> {
    exchange.snapshot.config.routes.iter().filter_map(|route| route.cache_options())
}
