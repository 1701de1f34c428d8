//! What becomes of a request: the one decision that HTTP/1 and HTTP/2 share.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use tokio::time::sleep;

use super::answer::Reply;
use super::caching::{Caching, Consulted};
use super::exchange::{RequestContext, RequestId};
use super::gate::{ConnectionInfo, Place, Worker};
use super::relay::Order;
use crate::cache::Object;
use crate::config::{Balance, BanAction, ShieldMode};
use crate::engine::shield::SOLUTION_PATH;
use crate::engine::{Decision, Identity, Key, Matched, Micros, Request, SECOND, Verdict};
use crate::node::ConfigSnapshot;
use crate::telemetry::{Asked, CloseReason, gist};
use crate::upstream::Pool;

/// Requests that leaky buckets may hold at once. Further ones are shed.
const MAX_PACED: usize = 16_384;
/// Certificate authorities ask for this over plain HTTP, so it is never redirected.
const ACME_PATH: &[u8] = b"/.well-known/acme-challenge/";

pub enum Reception {
    Relay(Box<RequestContext>, Order),
    /// Through Pingora.
    Forward(Box<RequestContext>),
    /// Tanggul answers by itself, and then keeps the connection or not.
    Answer(Box<RequestContext>, Reply, bool),
    Stored(Box<RequestContext>, Arc<Object>),
    Tarpit(Box<RequestContext>, Place),
    Drop,
}

/// A request that is for the node, and for no origin.
enum Own {
    Redirect(Reply),
    Usage,
    Solution,
}

/// A request whose head has been read.
pub struct Arrival<'a> {
    pub caller: &'a ConnectionInfo,
    pub request: Request<'a>,
    /// As it was sent.
    pub target: &'a [u8],
    /// Of the body.
    pub length: Option<u64>,
    /// The bytes that came behind the head.
    pub arrived: &'a [u8],
}

/// What is known of a request before its verdict.
struct Case {
    snapshot: Arc<ConfigSnapshot>,
    started: Micros,
    trusted: bool,
    who: Identity,
    /// The routes that it is logged under, but whose limits it does not meet.
    spared: Option<Matched>,
}

/// A request whose reception must wait for Redis or DNS.
pub struct Adjourned {
    case: Case,
    own: Option<Own>,
}

impl Worker {
    /// It is no future, so that the usual request is judged on the stack, which is in the processor's cache.
    pub fn receive(self: &Arc<Self>, arrival: &Arrival<'_>) -> Result<Reception, Box<Adjourned>> {
        let (snapshot, started, request) = (self.node.snapshot(), self.node.clock.now(), &arrival.request);
        let trusted = snapshot.policy.clients.is_trusted(request.peer);
        let mut who = snapshot.policy.identify(request);
        let own = self.own_business(&snapshot, arrival.caller, request, trusted);
        // It spends nothing. After a redirect or a solution, the request that follows will.
        let routes = own.is_some().then(|| std::mem::take(&mut who.routes));
        let spared = routes.filter(|_| !matches!(own, Some(Own::Usage)));
        Err(Box::new(Adjourned { case: Case { snapshot, started, trusted, who, spared }, own }))
    }

    pub async fn resume(self: &Arc<Self>, adjourned: Box<Adjourned>, arrival: &Arrival<'_>) -> Reception {
        let (Adjourned { mut case, own }, request) = (*adjourned, &arrival.request);
        let verdict = self.node.enforcer.decide(&case.snapshot, request, &mut case.who, case.started).await;
        let trusted = case.trusted;
        let mut exchange = self.open(case, verdict, arrival);
        let reply = match own.filter(|_| exchange.verdict.decision == Decision::Allowed) {
            Some(Own::Redirect(reply)) => reply,
            Some(Own::Usage) => Box::pin(super::usage::answer(&exchange, request)).await,
            Some(Own::Solution) => Box::pin(exchange.redeem(request)).await,
            None => return self.dispose(exchange, arrival, trusted),
        };
        Reception::Answer(exchange, reply, true)
    }

    fn open(
        &self,
        case: Case,
        mut verdict: Verdict,
        Arrival { caller, request, .. }: &Arrival<'_>,
    ) -> Box<RequestContext> {
        let Case { snapshot, started, trusted, mut who, spared } = case;
        if let Some(routes) = spared {
            who.routes = routes;
        }
        let paced = (verdict.hold > 0).then(|| self.limiter.paced.take(MAX_PACED));
        if matches!(paced, Some(None)) {
            verdict = Verdict { decision: Decision::Shed, retry_at: started + SECOND, ..verdict };
        }

        self.node.top_clients.note(who.client, request, verdict.decision != Decision::Allowed, started);
        let id = RequestId::of(request, trusted);
        let mut exchange =
            RequestContext::new(self.node.clone(), snapshot, id, (request.peer, caller.secure), who, verdict, started);
        exchange.head_only = request.method == "HEAD";
        exchange.prefers_html = request.prefers_html();
        exchange.paced = paced.flatten();
        exchange.gist = gist(request);
        exchange.asked = exchange.snapshot.access_log.is_some().then(|| Box::new(Asked::new(request)));
        exchange.cors_origin = cors_origin(&exchange, request);
        exchange
    }

    fn dispose(self: &Arc<Self>, exchange: Box<RequestContext>, arrival: &Arrival<'_>, trusted: bool) -> Reception {
        match exchange.verdict.decision {
            Decision::Allowed => self.allow(exchange, arrival),
            Decision::Denied => Reception::Answer(exchange, Reply::Status(403), trusted),
            _ => self.refuse(exchange, &arrival.request, trusted),
        }
    }

    fn own_business(
        &self,
        snapshot: &ConfigSnapshot,
        caller: &ConnectionInfo,
        request: &Request<'_>,
        trusted: bool,
    ) -> Option<Own> {
        if let Some(reply) = caller.redirect_to.and_then(|port| https_location(request, port, trusted)) {
            return Some(Own::Redirect(reply));
        }
        if snapshot.policy.asks_for_usage(request) {
            return Some(Own::Usage);
        }
        let is_solution = *request.path == *SOLUTION_PATH && request.method == "POST";
        (is_solution && self.node.shield_controller.mode() != ShieldMode::Disabled).then_some(Own::Solution)
    }

    fn allow(self: &Arc<Self>, mut exchange: Box<RequestContext>, arrival: &Arrival<'_>) -> Reception {
        let Arrival { caller, ref request, target, length, arrived } = *arrival;
        let Some(pool) = exchange.pool() else { return Reception::Answer(exchange, Reply::Status(404), true) };
        if request.method == "CONNECT" {
            return Reception::Answer(exchange, Reply::Status(405), false);
        }
        if length.is_some_and(|length| length > exchange.max_body_size()) {
            self.node.metrics.closed(CloseReason::BodySize).inc();
            return Reception::Answer(exchange, Reply::Status(413), false);
        }
        exchange.affinity = (pool.config.balance == Balance::ConsistentHash).then(|| match &pool.config.hash_key {
            Some(parts) => Pool::hash(Key::of(parts, &exchange.snapshot.policy, request, &exchange.who).bytes()),
            None => Pool::hash(&request.path),
        });
        exchange.meet_shield(caller, request);
        if let Some((caching, Consulted { hit, refresh })) = Caching::consult(&exchange, request, length != Some(0)) {
            exchange.caching = Some(caching);
            refresh.into_iter().for_each(|stale| self.refresh(&exchange, request, stale));
            if let Some(object) = hit.filter(|_| exchange.verdict.hold == 0) {
                return Reception::Stored(exchange, object);
            }
        }
        exchange.take_standing(caller, request);
        let unchanged = target == b"*"
            || (target.starts_with(&request.path)
                && target.len() == request.path.len() + request.query.map_or(0, |query| query.len() + 1));
        exchange.target = (!unchanged).then(|| request.target());
        let body = length.and_then(|length| arrived.get(..usize::try_from(length).ok()?));
        match body.and_then(|body| Order::of(&mut exchange, request, target, body)) {
            Some(order) => Reception::Relay(exchange, order),
            None => Reception::Forward(exchange),
        }
    }

    fn refuse(&self, mut exchange: Box<RequestContext>, request: &Request<'_>, trusted: bool) -> Reception {
        exchange.count();
        // A refused preflight would hide the refusal itself from the script.
        let preflight = request
            .header("access-control-request-method")
            .filter(|_| request.method == "OPTIONS" && exchange.cors_origin.is_some());
        let rules = &exchange.snapshot.policy.bans;
        let action = if exchange.verdict.decision == Decision::Banned { rules.action } else { BanAction::Reject };
        match (action, preflight) {
            (BanAction::Drop, _) if !trusted => {
                self.node.metrics.closed(CloseReason::Banned).inc();
                Reception::Drop
            }
            (_, Some(method)) => {
                let headers = request.header("access-control-request-headers").unwrap_or_default();
                Reception::Answer(
                    exchange,
                    Reply::Preflight { method: method.to_vec(), headers: headers.to_vec() },
                    true,
                )
            }
            (BanAction::Tarpit, _) => match self.limiter.tarpitted.take(rules.tarpit.max_held.get()) {
                Some(place) => Reception::Tarpit(exchange, place),
                None => Reception::Answer(exchange, Reply::Refusal, false),
            },
            _ => Reception::Answer(exchange, Reply::Refusal, true),
        }
    }

    /// False if the client hung up first. A draining node answers at once.
    pub async fn hold_in_tarpit(&self, exchange: &mut RequestContext, hang_up: impl Future<Output = ()>) -> bool {
        tokio::select! {
            () = sleep(exchange.snapshot.policy.bans.tarpit.delay) => true,
            () = self.draining.cancelled() => true,
            () = hang_up => false,
        }
    }

    /// Waits for a leaky bucket to release the request. False if the client hung up first.
    pub async fn pace(&self, exchange: &mut RequestContext, hang_up: impl Future<Output = ()>) -> bool {
        let _place = exchange.paced.take();
        tokio::time::timeout(Duration::from_micros(exchange.verdict.hold), hang_up).await.is_err()
    }
}

fn https_location(request: &Request<'_>, port: u16, trusted: bool) -> Option<Reply> {
    let already =
        trusted && request.header("x-forwarded-proto").is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"https"));
    if already || request.path.starts_with(ACME_PATH) {
        return None;
    }
    let host = request.host();
    if host.is_empty() || !host.iter().all(|b| b.is_ascii_alphanumeric() || b"-._:[]".contains(b)) {
        return Some(Reply::Status(400));
    }
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let location = [b"https://", host, port.as_bytes(), &request.target()].concat();
    Some(Reply::Redirect { status: if request.is_read() { 301 } else { 308 }, location })
}

fn cors_origin(exchange: &RequestContext, request: &Request<'_>) -> Option<HeaderValue> {
    let allowed = exchange.route().map(|route| &route.cors_origins).filter(|allowed| !allowed.is_empty())?;
    let origin = request.header("origin")?;
    let named = allowed.iter().find(|own| own.0.as_bytes().eq_ignore_ascii_case(origin));
    named.or(allowed.iter().find(|own| own.0 == "*")).and_then(|own| own.0.parse().ok())
}
