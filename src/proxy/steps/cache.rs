//! Answers from the cache, or prepares the request to fill it.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use super::admission;
use super::destination::Destination;
use crate::cache::{CacheKey, CacheOutcome, Freshness, Lookup, Object, Requester, Site, Turn};
use crate::config::RouteCache;
use crate::downstream::Downstream;
use crate::engine::{Micros, Purpose};
use crate::message::cookies::names_cookie;
use crate::message::{field_lines, is_any_of};
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::{CacheRole, CacheState, RequestContext};
use crate::proxy::origin::Origins;
use crate::proxy::response::is_selective;
use crate::telemetry::CacheResult;

/// The first search for a request, and what it found.
pub struct Search(Lookup, Option<(Arc<Object>, Freshness)>);

/// Searches before the limits, where a hit costs less than a miss.
pub fn peek(ctx: &mut RequestContext<'_>, destination: Destination) -> Option<Search> {
    let Destination::Route(route) = destination else { return None };
    let options = ctx.snapshot().route(route).cache_options().filter(|_| ctx.snapshot().policy.asks_the_cache)?;
    let search = first_search(ctx, route, options, ctx.started())?;
    if let Some((object, _)) = &search.1 {
        let kind = field_lines(&object.fields).find(|field| field.name.eq_ignore_ascii_case("content-type"));
        ctx.who_mut().cached =
            Some(Purpose::of(ctx.request()).content_of_type(object.status, kind.map(|field| field.value)));
    }
    Some(search)
}

/// Passes on the search that found nothing to send, if the cache has a part in the request. That search
/// holds the key's lock, if others are to wait for this request's response.
pub async fn look_up(
    ctx: &mut RequestContext<'_>,
    client: &mut impl Downstream,
    route: usize,
    peeked: Option<Search>,
    origins: &Origins,
) -> Step<Option<Lookup>> {
    let (node, snapshot, request) = (ctx.node(), ctx.snapshot(), ctx.request());
    let mut state =
        CacheState { outcome: CacheOutcome::of(CacheResult::Bypass), role: CacheRole::Passes, collapsed: false };
    // RFC 9111 §4.4. A write may take a route that does not cache, and still change what another route has stored.
    if !request.is_read() && !matches!(request.method, "OPTIONS" | "TRACE") {
        if snapshot.caching_routes().next().is_some() {
            ctx.set_cache(CacheState { role: CacheRole::Invalidates, ..state });
        }
        return Continue(None);
    }
    let Some(options) = snapshot.route(route).cache_options() else { return Continue(None) };
    let mut now = ctx.started() + ctx.verdict().hold;
    // What it found before a leaky bucket held it may have been purged since.
    let peeked = peeked.filter(|_| ctx.verdict().hold == 0);
    let Some(Search(mut lookup, mut found)) = peeked.or_else(|| first_search(ctx, route, options, now)) else {
        ctx.set_cache(state);
        return Continue(None);
    };
    loop {
        if let Some((object, freshness)) = found {
            let result = if freshness == Freshness::Fresh { CacheResult::Hit } else { CacheResult::Stale };
            tracing::debug!(result = result.into_str(), "found in the cache");
            ctx.set_cache(CacheState {
                outcome: CacheOutcome::of(result),
                role: CacheRole::Answers,
                collapsed: lookup.has_waited(),
            });
            if freshness == Freshness::Refreshable && !lookup.is_authorised() && object.claim_refresh(now) {
                refresh(ctx, route, &lookup, &object, origins);
            }
            return Break(Answer::Stored(object));
        }
        // A fill would fetch the whole body, to no purpose. An expired copy is worth renewing, or may stand in.
        let passes = (request.method == "HEAD" && lookup.expired().is_none())
            || (lookup.is_unlikely_to_be_stored() && is_selective(request));
        let expired = lookup.expired().is_some() && !passes;
        state.outcome.result = if expired { CacheResult::Expired } else { CacheResult::Miss };
        state.role = if passes { CacheRole::Passes } else { CacheRole::Answers };
        ctx.set_cache(state);
        match if passes { Turn::Fetch } else { lookup.take_turn(request.headers, now) } {
            Turn::Fetch => {
                tracing::debug!(result = state.outcome.result.into_str(), "not in the cache");
                return Continue(Some(lookup));
            }
            Turn::SearchAgain => {}
            Turn::Wait(fill) => {
                tracing::debug!("waiting for another request's fill");
                if Box::pin(client.unless_closed(lookup.wait(fill))).await.is_err() {
                    return Break(Answer::Nothing);
                }
                now = node.clock.now();
            }
        }
        found = lookup.search(request.headers, now);
    }
}

/// `None` if the request skips the cache.
fn first_search(ctx: &RequestContext<'_>, route: usize, options: &RouteCache, now: Micros) -> Option<Search> {
    let requester = requester(ctx);
    if bypasses(ctx, requester, options) {
        return None;
    }
    let mut lookup = Lookup::new(ctx.node().cache, key(ctx, route, options), requester, now);
    let found = lookup.search(ctx.request().headers, now);
    Some(Search(lookup, found))
}

fn requester(ctx: &RequestContext<'_>) -> Requester {
    let (request, key_header) = (ctx.request(), ctx.snapshot().config.api_keys.header.as_str());
    let authorised = request.headers.iter().any(|field| is_any_of(field.name, &["authorization", key_header]));
    let is_sent = || ctx.route().is_none_or(|route| !route.request_headers.takes("cookie"));
    Requester { authorised, has_cookies: request.has_cookies() && is_sent() }
}

fn bypasses(ctx: &RequestContext<'_>, requester: Requester, options: &RouteCache) -> bool {
    let request = ctx.request();
    let is_personal = |(name, _)| names_cookie(&options.bypass_cookies, name);
    !request.is_read()
        || ctx.head().body_length != Some(0)
        || request.headers.iter().any(|field| is_any_of(field.name, &["upgrade", "if-match", "if-unmodified-since"]))
        || (requester.has_cookies && request.cookies().any(is_personal))
}

fn key(ctx: &RequestContext<'_>, route: usize, options: &RouteCache) -> CacheKey {
    let site = Site {
        is_https: ctx.url().is_https,
        is_proxied: ctx.is_from_proxy(),
        forwarded_host: ctx.url().forwarded_host.unwrap_or_default(),
        route: ctx.snapshot().policy.routes[route].name.as_str(),
        holder: ctx.required_key(),
    };
    CacheKey::new(ctx.request(), site, Some(options))
}

/// Fetches a stale response anew in the background (RFC 5861 §3), which spends nobody's quota.
fn refresh(ctx: &RequestContext<'_>, route: usize, lookup: &Lookup, stale: &Arc<Object>, origins: &Origins) {
    let (clock, stale) = (ctx.node().clock, stale.clone());
    let fetch = lookup
        .for_refresh(&stale)
        .and_then(|lookup| origins.refresh(ctx, route, lookup, admission::admit_refresh(ctx, route, &stale)));
    tokio::spawn(async move {
        if let Some(fetch) = fetch {
            fetch.await;
        }
        stale.end_refresh(clock.now());
    });
}
