//! Answers from the cache, or prepares the request to fill it.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use super::admission;
use super::destination::Destination;
use crate::cache::{CacheKey, CacheOutcome, Freshness, Lookup, Object, Patience, Requester, Site, Stored, Turn};
use crate::clock::Clock;
use crate::config::RouteCache;
use crate::downstream::Downstream;
use crate::engine::{Micros, Purpose};
use crate::message::cookies::names_cookie;
use crate::message::{Header, is_any_of};
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::{CacheRole, CacheState, RequestContext};
use crate::proxy::origin::Origins;
use crate::proxy::response::is_selective;
use crate::telemetry::CacheResult;

/// Parts of the names of cookies that stand for a session.
const SESSION_WORDS: [&[u8]; 5] = [b"sess", b"sid", b"auth", b"token", b"login"];

pub enum Sought {
    Found(Stored, Freshness),
    /// The origin is to be asked.
    Missing,
}

/// The first search for a request, and what it found.
pub struct Search(Lookup, Option<(Arc<Object>, Freshness)>);

/// Searches before the limits, where a hit costs less than a miss.
pub fn peek(ctx: &mut RequestContext<'_>, destination: Destination) -> Option<Search> {
    let Destination::Route(route) = destination else { return None };
    let options = ctx.snapshot().route(route).cache_options().filter(|_| ctx.snapshot().policy.asks_the_cache)?;
    let search = first_search(ctx, route, options, ctx.started())?;
    // The origin may have to be asked for a slice.
    if let Some((object, _)) = search.1.as_ref().filter(|(object, _)| object.slices().is_none()) {
        let kind = object.fields.all().find(|field| field.name.eq_ignore_ascii_case("content-type"));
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
    let state =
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
    let Some(Search(mut lookup, found)) = peeked.or_else(|| first_search(ctx, route, options, now)) else {
        ctx.set_cache(state);
        return Continue(None);
    };
    // A fill would fetch the whole body, to no purpose. An expired copy is worth renewing, or may stand in.
    let fills = |lookup: &Lookup| {
        (request.method != "HEAD" || lookup.expired().is_some())
            && !(lookup.is_unlikely_to_be_stored() && is_selective(request))
    };
    let missed = |lookup: &Lookup| {
        let result = if lookup.expired().is_some() && fills(lookup) { CacheResult::Expired } else { CacheResult::Miss };
        let role = if fills(lookup) { CacheRole::Answers } else { CacheRole::Passes };
        CacheState { outcome: CacheOutcome::of(result), role, collapsed: false }
    };
    let sought = match found {
        Some((object, freshness)) => Sought::Found(object.into(), freshness),
        None => {
            ctx.set_cache(missed(&lookup));
            let sought = seek(&mut lookup, None, request.headers, fills, patience(ctx, options), node.clock, &mut now);
            let Ok(sought) = Box::pin(client.unless_closed(sought)).await else { return Break(Answer::Nothing) };
            sought
        }
    };
    let Sought::Found(stored, freshness) = sought else {
        tracing::debug!(result = missed(&lookup).outcome.result.into_str(), "not in the cache");
        ctx.set_cache(missed(&lookup));
        return Continue(Some(lookup));
    };
    let result = if freshness == Freshness::Fresh { CacheResult::Hit } else { CacheResult::Stale };
    tracing::debug!(result = result.into_str(), "found in the cache");
    let (outcome, collapsed) = (CacheOutcome::of(result), lookup.has_waited());
    ctx.set_cache(CacheState { outcome, role: CacheRole::Answers, collapsed });
    if freshness == Freshness::Refreshable && !lookup.is_authorised() && stored.object.claim_refresh(now) {
        refresh(ctx, route, &lookup, &stored.object, origins);
    }
    Break(Answer::Stored(stored))
}

/// Goes on from a search that has `found` so much, by way of the disk and of other requests' fills.
pub async fn seek(
    lookup: &mut Lookup,
    mut found: Option<(Arc<Object>, Freshness)>,
    headers: &[Header<'_>],
    fills: impl Fn(&Lookup) -> bool,
    patience: Patience,
    clock: Clock,
    now: &mut Micros,
) -> Sought {
    loop {
        if let Some((object, freshness)) = found {
            return Sought::Found(object.into(), freshness);
        }
        match lookup.take_turn(headers, fills(lookup), *now) {
            Turn::Fetch => return Sought::Missing,
            Turn::Join(stored) => return Sought::Found(stored, Freshness::Fresh),
            Turn::SearchAgain => {}
            Turn::Load => lookup.load().await,
            Turn::Wait(fill) => {
                tracing::debug!("waiting for another request's fill");
                lookup.wait(fill, patience).await;
            }
        }
        *now = clock.now();
        found = lookup.search(headers, *now);
    }
}

/// Nobody can know that an answer is private before it has come, so this goes by what makes it likely.
fn patience(ctx: &RequestContext<'_>, options: &RouteCache) -> Patience {
    let (request, has_cookies) = (ctx.request(), ctx.credentials().has_cookies);
    let is_session = |name: &[u8]| {
        let name = name.to_ascii_lowercase();
        SESSION_WORDS.iter().any(|word| memchr::memmem::find(&name, word).is_some())
    };
    let is_stream = request.header("accept").is_some_and(|accept| accept.starts_with(b"text/event-stream"));
    match has_cookies {
        _ if is_stream => Patience::None,
        true if ctx.route().is_some_and(|route| route.long_lived) => Patience::None,
        true if request.cookies().any(|(name, _)| is_session(name)) => Patience::Least,
        false if ctx.route().is_some_and(|route| route.long_lived) => Patience::Least,
        true if options.bypass_cookies.is_empty() => Patience::Short,
        _ => Patience::Full,
    }
}

/// `None` if the request skips the cache.
fn first_search(ctx: &RequestContext<'_>, route: usize, options: &RouteCache, now: Micros) -> Option<Search> {
    let requester = ctx.credentials();
    if bypasses(ctx, requester, options) {
        return None;
    }
    let mut lookup = Lookup::new(ctx.node().cache, key(ctx, route, options), requester, now);
    let found = lookup.search(ctx.request().headers, now);
    Some(Search(lookup, found))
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
        compresses: ctx.snapshot().route(route).compression_options().is_some(),
    };
    CacheKey::new(ctx.request(), site, Some(options))
}

/// Fetches a stale response anew in the background (RFC 5861 §3), which spends nobody's quota.
fn refresh(ctx: &RequestContext<'_>, route: usize, lookup: &Lookup, stale: &Arc<Object>, origins: &Origins) {
    let (clock, stale) = (ctx.node().clock, stale.clone());
    let fetch = lookup
        .for_refresh(&stale, clock.now())
        .and_then(|lookup| origins.refresh(ctx, route, lookup, admission::admit_refresh(ctx, route, &stale)));
    tokio::spawn(async move {
        if let Some(fetch) = fetch {
            fetch.await;
        }
        stale.end_refresh(clock.now());
    });
}
