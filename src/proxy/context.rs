//! What the steps know of a request, and what they leave for the steps after them.

use std::sync::Arc;

use super::request_id::RequestId;
use crate::cache::CacheOutcome;
use crate::compression::Credentials;
use crate::config::Route;
use crate::downstream::{ConnectionInfo, Exchange, Holder, RequestHead};
use crate::engine::shield::{Kind, Standing, Visitor};
use crate::engine::{Decision, Identity, KeyHolder, Listed, Micros, Request, SECOND, Source, Verdict};
use crate::message::is_any_of;
use crate::node::{ConfigSnapshot, Node};
use crate::upstream::Endpoint;

pub struct RequestContext<'a> {
    facts: Facts<'a>,
    left_route: Option<usize>,
    verdict: Verdict,
    standing: Option<Standing>,
    cookies: Vec<String>,
    cache: Option<CacheState>,
    outcome: Outcome,
}

/// What `identify` finds.
pub struct Facts<'a> {
    pub node: &'a Node,
    pub snapshot: &'a Arc<ConfigSnapshot>,
    pub connection: &'a ConnectionInfo,
    pub head: &'a RequestHead<'a>,
    pub request: &'a Request<'a>,
    pub id: RequestId,
    pub who: Identity,
    pub url: PublicUrl<'a>,
    pub started: Micros,
}

/// How the client reached the site, which behind a trusted proxy is as that proxy says.
#[derive(Clone, Copy)]
pub struct PublicUrl<'a> {
    pub is_https: bool,
    /// The scheme comes from `Forwarded`, and overrules any `X-Forwarded-Proto`.
    pub scheme_is_forwarded: bool,
    /// The host in `Forwarded`, which overrules any `X-Forwarded-Host`.
    pub forwarded_host: Option<&'a [u8]>,
}

#[derive(Clone, Copy)]
pub struct CacheState {
    pub outcome: CacheOutcome,
    pub role: CacheRole,
    /// It waited for another request's fill.
    pub collapsed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CacheRole {
    /// The request goes to the origin as it is.
    Passes,
    /// The same, and its success invalidates what is stored.
    Invalidates,
    /// The cache deals in the whole response, and applies the client's validators and `Range` itself.
    Answers,
}

/// The server of the last attempt on an origin, when that began, and when it was answered or failed.
pub type OriginNote = parking_lot::Mutex<Option<(Arc<Endpoint>, Micros, Option<Micros>)>>;

/// How the request went, for the log.
#[derive(Default)]
pub struct Outcome {
    pub status: Option<u16>,
    pub bytes: usize,
    pub error: Option<&'static str>,
    pub reached_origin: bool,
    pub origin: Option<Arc<OriginNote>>,
    /// How many requests it stands for among the top clients, if it is in their sample.
    pub sampled: Option<u64>,
    pub is_counted: bool,
    /// Set where that spares a look at the clock.
    pub ended: Option<Micros>,
}

impl<'a> RequestContext<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let (standing, cookies, cache, outcome) = Default::default();
        RequestContext {
            facts,
            left_route: None,
            verdict: Verdict::new(Decision::Allowed),
            standing,
            cookies,
            cache,
            outcome,
        }
    }

    pub fn node(&self) -> &'a Node {
        self.facts.node
    }

    pub fn snapshot(&self) -> &'a Arc<ConfigSnapshot> {
        self.facts.snapshot
    }

    pub fn connection(&self) -> &'a ConnectionInfo {
        self.facts.connection
    }

    pub fn head(&self) -> &'a RequestHead<'a> {
        self.facts.head
    }

    pub fn request(&self) -> &'a Request<'a> {
        self.facts.request
    }

    pub fn id(&self) -> &RequestId {
        &self.facts.id
    }

    pub fn who(&self) -> &Identity {
        &self.facts.who
    }

    pub fn who_mut(&mut self) -> &mut Identity {
        &mut self.facts.who
    }

    /// Whether the peer is a trusted proxy.
    pub fn is_from_proxy(&self) -> bool {
        self.facts.who.source != Source::Peer
    }

    pub fn holder(&self) -> Holder {
        let who = self.who();
        Holder { client: who.client, is_exempt: who.listed == Some(Listed::Allow) || who.source == Source::SilentProxy }
    }

    pub fn url(&self) -> PublicUrl<'a> {
        self.facts.url
    }

    pub fn started(&self) -> Micros {
        self.facts.started
    }

    pub fn route(&self) -> Option<&'a Route> {
        self.facts.who.route().map(|route| self.facts.snapshot.route(route))
    }

    /// Its route, or the one that it would have had if the node did not answer it outside them all.
    pub fn route_for_headers(&self) -> Option<&'a Route> {
        self.facts.who.route().or(self.left_route).map(|route| self.facts.snapshot.route(route))
    }

    pub fn leave_routes(&mut self) {
        self.left_route = self.facts.who.route();
        self.facts.who.routes.clear();
    }

    /// The holder of its key, if it is on a route with `require_key` under any reading of its path.
    pub fn required_key(&self) -> Option<&'a KeyHolder> {
        let (policy, who) = (&self.facts.snapshot.policy, &self.facts.who);
        policy.holder(who).filter(|_| policy.requires_key(who))
    }

    pub fn credentials(&self) -> Credentials {
        let (request, key_header) = (self.request(), self.snapshot().config.api_keys.header.as_str());
        let authorised = request.headers.iter().any(|field| is_any_of(field.name, &["authorization", key_header]));
        let is_sent = || self.route().is_none_or(|route| !route.request_headers.takes("cookie"));
        Credentials { authorised, has_cookies: request.has_cookies() && is_sent() }
    }

    /// For the account, while a body passes between the client and this route's origin.
    pub fn exchange(&self, route: usize, is_stream: bool) -> Exchange {
        let options = self.snapshot().route(route);
        let origin = (!options.long_lived && !is_stream).then(|| self.snapshot().budget_id(route));
        Exchange { origin, spools: options.spool && !is_stream, is_stream }
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    pub fn verdict_mut(&mut self) -> &mut Verdict {
        &mut self.verdict
    }

    pub fn visitor(&self) -> Visitor<'_> {
        // Behind a proxy, the handshake was the proxy's.
        let ja4 = self.connection().ja4.as_deref().filter(|_| !self.is_from_proxy());
        Visitor { policy: &self.snapshot().policy, request: self.request(), who: self.who(), ja4 }
    }

    /// `None` unless the request had to compete for the origin.
    pub fn standing(&self) -> Option<Standing> {
        self.standing
    }

    pub fn set_standing(&mut self, standing: Standing) {
        self.standing = Some(standing);
    }

    /// The shield's `Set-Cookie` lines for this client.
    pub fn cookies(&self) -> &[String] {
        &self.cookies
    }

    pub fn set_cookie(&mut self, kind: Kind, value: &str) {
        let (seconds, secure) = (kind.lifetime() / SECOND, if self.url().is_https { "; Secure" } else { "" });
        let line = |name| format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{secure}");
        self.cookies.extend(kind.cookie().map(line));
    }

    pub fn clear_cookies(&mut self) {
        self.cookies.clear();
    }

    /// `None` if the cache has no part in this request.
    pub fn cache(&self) -> Option<CacheState> {
        self.cache
    }

    pub fn set_cache(&mut self, state: CacheState) {
        self.cache = Some(state);
    }

    pub fn set_cache_outcome(&mut self, outcome: CacheOutcome) {
        if let Some(state) = &mut self.cache {
            state.outcome = outcome;
        }
    }

    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    pub fn outcome_mut(&mut self) -> &mut Outcome {
        &mut self.outcome
    }

    /// What `TANGGUL_LOG=debug` prints each of the request's lines under.
    pub fn span(&self) -> tracing::Span {
        tracing::debug_span!("request", id = self.id().as_str())
    }
}
