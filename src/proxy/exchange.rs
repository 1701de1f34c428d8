//! One request from its verdict to its end. Dropping it writes its one record, however it ended.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use smallvec::SmallVec;

use super::caching::Caching;
use super::gate::Place;
use super::shielding::Standing;
use super::upload::Upload;
use crate::config::{HeaderEdits, Route, RouteCache};
use crate::engine::{Decision, Identity, Micros, Request, Source, Verdict, timestamp};
use crate::node::{ConfigSnapshot, Node};
use crate::telemetry::{Asked, Gist, Record, Refusal};
use crate::upstream::Pool;

/// Logged when the connection ended before an answer began, as nginx does.
const NO_ANSWER: u16 = 499;
const MAX_ID_BYTES: usize = 128;

pub struct RequestContext {
    pub node: Arc<Node>,
    pub snapshot: Arc<ConfigSnapshot>,
    pub id: RequestId,
    pub peer: IpAddr,
    pub secure: bool,
    pub who: Identity,
    pub verdict: Verdict,
    pub started: Micros,
    /// Set where the clock has just been read.
    pub ended: Option<Micros>,
    pub head_only: bool,
    pub prefers_html: bool,
    /// The `Origin` of a script that may read this route's refusals.
    pub cors_origin: Option<HeaderValue>,
    /// The target in normal form, where the client sent another.
    pub target: Option<Vec<u8>>,
    /// The hash that picks the origin server, for `consistent_hash`.
    pub affinity: Option<u64>,
    pub upload: Option<Arc<Upload>>,
    pub caching: Option<Box<Caching>>,
    pub standing: Option<Standing>,
    /// The shield's `Set-Cookie` for this client.
    pub cookie: Option<String>,
    counted: bool,
    pub gist: Gist,
    /// The node's own request to refresh the cache, which is nobody's and leaves no record.
    pub refreshing: bool,
    /// Its place among the requests that leaky buckets hold.
    pub paced: Option<Place>,
    pub asked: Option<Box<Asked>>,
    /// Whether an origin has been sent the request.
    reached_origin: bool,
    pub status: Option<u16>,
    pub bytes: usize,
    pub error: Option<&'static str>,
}

/// Letters, digits and a few marks only, so it needs no escaping anywhere.
pub struct RequestId(SmallVec<[u8; 32]>);

impl RequestId {
    /// A trusted proxy's id is kept, so that one id follows the request through every log.
    pub fn of(request: &Request<'_>, trusted: bool) -> Self {
        let plain = |id: &&[u8]| {
            (1..=MAX_ID_BYTES).contains(&id.len())
                && id.iter().all(|b| b.is_ascii_alphanumeric() || b"-_.:=".contains(b))
        };
        if let Some(id) = trusted.then(|| request.header("x-request-id")).flatten().filter(plain) {
            return RequestId(SmallVec::from_slice(id));
        }
        let random = fastrand::u128(..).to_be_bytes();
        let digit = |at: usize| (random[at % 16] >> (at / 16 * 4)) & 15;
        let id = std::array::from_fn(digit).map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 });
        RequestId(SmallVec::from_buf(id))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl RequestContext {
    pub fn new(
        node: Arc<Node>,
        snapshot: Arc<ConfigSnapshot>,
        id: RequestId,
        caller: (IpAddr, bool),
        who: Identity,
        verdict: Verdict,
        started: Micros,
    ) -> Box<Self> {
        Box::new(RequestContext {
            peer: caller.0,
            secure: caller.1,
            ended: None,
            head_only: false,
            prefers_html: false,
            cors_origin: None,
            target: None,
            affinity: None,
            upload: None,
            caching: None,
            standing: None,
            cookie: None,
            counted: false,
            gist: Gist::new(),
            refreshing: false,
            paced: None,
            asked: None,
            reached_origin: false,
            status: None,
            bytes: 0,
            error: None,
            node,
            snapshot,
            id,
            who,
            verdict,
            started,
        })
    }

    pub fn for_refresh(&self) -> Box<Self> {
        let (node, snapshot, verdict) = (self.node.clone(), self.snapshot.clone(), Verdict::new(Decision::Allowed));
        let mut refresh = RequestContext::new(
            node,
            snapshot,
            RequestId(self.id.0.clone()),
            (self.peer, self.secure),
            self.who.clone(),
            verdict,
            self.started,
        );
        (refresh.refreshing, refresh.affinity) = (true, self.affinity);
        refresh.caching = self.caching.as_ref().map(|caching| caching.for_refresh());
        refresh
    }

    pub fn is_from_proxy(&self) -> bool {
        self.who.source != Source::Peer
    }

    pub fn cache_options(&self) -> Option<&RouteCache> {
        self.route()?.cache_options()
    }

    /// How long a client may take over this much of a response.
    pub fn time_to_read(&self, bytes: usize) -> Duration {
        let limits = &self.snapshot.config.connections;
        *limits.rate_window + Duration::from_secs(bytes as u64 / limits.min_read_rate.0.max(1))
    }

    pub fn response_edits(&self) -> Option<&HeaderEdits> {
        self.route().map(|route| &route.response_headers).filter(|edits| !edits.is_empty())
    }

    /// The target for the origin, where it may not be the one that the client sent.
    pub fn origin_target(&self) -> Option<&[u8]> {
        self.caching.as_ref().and_then(|caching| caching.target()).or(self.target.as_deref())
    }

    /// Notes that the request is about to be sent.
    pub fn ask_origin(&mut self) {
        self.reached_origin = true;
        self.caching.iter().filter_map(|caching| caching.visit()).for_each(|visit| visit.ask_origin());
    }

    pub fn route(&self) -> Option<&Route> {
        self.who.route().map(|route| &self.snapshot.config.routes[route].value)
    }

    pub fn pool(&self) -> Option<&Arc<Pool>> {
        self.who.route().map(|route| self.snapshot.pool(route))
    }

    pub fn max_body_size(&self) -> u64 {
        self.route().and_then(|route| route.max_body_size).unwrap_or(self.snapshot.config.connections.max_body_size).0
    }

    /// Counts the decision, once nothing can change it.
    pub fn count(&mut self) {
        if std::mem::replace(&mut self.counted, true) || self.refreshing {
            return;
        }
        let (policy, verdict) = (&self.snapshot.policy, &self.verdict);
        self.snapshot.route_metrics(self.who.route()).count(verdict.decision).inc();
        if let Some(key) = self.who.key.filter(|_| self.who.route().is_some()) {
            self.snapshot.key_use[key].count(verdict.decision == Decision::Allowed);
        }
        if verdict.decision != Decision::Allowed {
            let refused = verdict
                .tightest
                .and_then(|(budget, _)| verdict.refusals.iter().find(|(limit, _)| *limit == budget.limit));
            self.node.recent.note(Refusal {
                id: SmallVec::from_slice(self.id.as_bytes()),
                at: self.started,
                address: self.who.address,
                gist: std::mem::take(&mut self.gist),
                decision: verdict.decision,
                route: self.who.route().map(|route| policy.routes[route].name.clone()),
                limit: refused.map(|(limit, layer)| (policy.limits[*limit].name.clone(), *layer)),
                api_key: policy.holder(&self.who).map(|holder| holder.name.clone()),
                class: self.standing.map(|standing| standing.rank.class.into_str()),
                retry_at: verdict.retry_at,
            });
        }
    }

    /// Notes the status that the client is about to get.
    pub fn answered(&mut self, status: u16) {
        self.count();
        self.status = Some(status);
        self.node.enforcer.release_reservations(&self.snapshot, &mut self.verdict, status);
    }

    fn log(&self, duration: Micros) {
        let (Some(log), Some(asked), policy) = (&self.snapshot.access_log, &self.asked, &self.snapshot.policy) else {
            return;
        };
        let refusals = self.verdict.refusals.iter().map(|(limit, _)| &policy.limits[*limit]);
        let too_slow = self.upload.as_ref().is_some_and(|upload| upload.was_too_slow());
        log.write(&Record {
            time: timestamp(self.started - self.started % 1000),
            request_id: self.id.as_str(),
            client: self.who.address,
            asked,
            route: self.who.route().map(|route| policy.routes[route].name.as_str()),
            decision: self.verdict.decision.into_str(),
            limit: self.verdict.refused_by(policy).map(|limit| limit.name.as_str()),
            dry_run: refusals.filter(|limit| limit.dry_run).map(|limit| limit.name.as_str()).collect(),
            api_key: policy.holder(&self.who).map(|holder| holder.name.as_str()),
            bot: self
                .who
                .bot
                .filter(|_| self.who.is_verified_bot())
                .map(|(crawler, _)| policy.crawlers.all[crawler].name.as_str()),
            shield: self.standing.map(|standing| standing.rank.class.into_str()),
            cache: self.caching.as_ref().map(|caching| caching.result.into_str()),
            status: self.status.unwrap_or(if too_slow { 408 } else { NO_ANSWER }),
            bytes: self.bytes,
            duration_ms: duration as f64 / 1000.0,
            error: if too_slow { Some("slow_body") } else { self.error },
        });
    }
}

impl Drop for RequestContext {
    fn drop(&mut self) {
        if self.refreshing {
            return;
        }
        self.count();
        self.caching.iter().for_each(|caching| self.node.metrics.cache(caching.result).inc());
        // Once the origin has the request, leaving early must not be a way to try a password for free.
        if !self.reached_origin {
            self.node.enforcer.release_reservations(&self.snapshot, &mut self.verdict, NO_ANSWER);
        }
        let duration = self.ended.unwrap_or_else(|| self.node.clock.now()).saturating_sub(self.started);
        self.snapshot.route_metrics(self.who.route()).observe(duration as f64 / 1e6);
        self.log(duration);
    }
}
