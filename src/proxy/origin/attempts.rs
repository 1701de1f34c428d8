//! A request's attempts on its origin's servers: which is next, and whether a failure earns another.

use std::sync::Arc;

use pingora::{Error, ErrorSource, ErrorType, Result, RetryType};
use smallvec::SmallVec;

use crate::clock::Clock;
use crate::config::Balance;
use crate::engine::{Key, Micros};
use crate::node::Permit;
use crate::proxy::context::{OriginNote, RequestContext};
use crate::upstream::{Address, Ending, Endpoint, Pool, Via, describe};

pub const MAX_ATTEMPTS: usize = 3;
/// Further ones, where an answer was sound but not the one that the cache needs.
pub const MAX_REPEATS: usize = 8;

pub struct Attempts {
    pool: Arc<Pool>,
    pub clock: Clock,
    /// The hash that picks the server, for `consistent_hash`.
    affinity: Option<u64>,
    /// The place in the origin's budget, until the origin's response has been read.
    pub permit: Option<Permit>,
    endpoint: Option<Arc<Endpoint>>,
    /// The addresses that have failed this request.
    failed: SmallVec<[Address; 1]>,
    made: usize,
    repeats: usize,
    /// False if the client has a hand in how long the origin takes.
    pub is_timed: bool,
    /// When the present attempt began, until it is answered or has failed.
    began: Option<Micros>,
    pub note: Option<Arc<OriginNote>>,
}

impl Attempts {
    pub fn new(ctx: &RequestContext<'_>, route: usize, permit: Option<Permit>) -> Self {
        let (snapshot, request) = (ctx.snapshot(), ctx.request());
        let pool = snapshot.pool(route).clone();
        let affinity = (pool.config.balance == Balance::ConsistentHash).then(|| match &pool.config.hash_key {
            Some(parts) => Pool::hash(Key::of(parts, &snapshot.policy.clients, request, ctx.who()).bytes()),
            None => Pool::hash(&request.path),
        });
        let (clock, is_timed) = (ctx.node().clock, !snapshot.route(route).long_lived);
        let (endpoint, failed, made, repeats, began, note) = Default::default();
        Attempts { pool, clock, affinity, permit, endpoint, failed, made, repeats, is_timed, began, note }
    }

    pub fn count(&self, via: Via) {
        tracing::debug!(upstream = self.pool.name.as_str(), via = via.into_str(), "asking the origin");
        self.pool.requests(via).inc();
    }

    pub fn next(&mut self, now: Micros) -> Result<&Arc<Endpoint>> {
        if self.made > 0 {
            self.pool.retries.inc();
        }
        self.end(Ending::Unknown);
        self.made += 1;
        let endpoint = self
            .pool
            .choose(self.affinity, &self.failed, now)
            .ok_or_else(|| Error::new_up(ErrorType::ConnectNoRoute))?;
        tracing::debug!(server = %endpoint.address, attempt = self.made, "chose a server");
        endpoint.conduct(|conduct| conduct.begin(self.is_timed, now));
        self.began = Some(now);
        if let Some(note) = &self.note {
            *note.lock() = Some((endpoint.clone(), now, None));
        }
        Ok(self.endpoint.insert(endpoint))
    }

    /// True to try again. Nothing has been sent, so any request may go to another server.
    pub fn could_not_connect(&mut self) -> bool {
        if let Some(endpoint) = &self.endpoint {
            endpoint.shun(self.clock.now());
        }
        self.give_up_on_endpoint()
    }

    /// True to try again, which `retry` limits. An origin that is slow gets no more work.
    pub fn went_wrong(&mut self, error: &Error, retry: Retry, was_reused: bool) -> bool {
        if *error.esource() != ErrorSource::Upstream {
            return false;
        }
        // RFC 9113 §8.7: an HTTP/2 server can say that it has not acted on a request.
        let is_after_goaway =
            |cause: &h2::Error| cause.is_go_away() && cause.is_remote() && cause.reason() == Some(h2::Reason::NO_ERROR);
        let was_declined = (*error.etype() == ErrorType::H2Error && error.retry == RetryType::Decided(true))
            || error.root_cause().downcast_ref().is_some_and(is_after_goaway);
        let broke = matches!(
            error.etype(),
            ErrorType::ConnectionClosed | ErrorType::ReadError | ErrorType::WriteError | ErrorType::H2Error
        );
        let may_retry = if was_declined { retry != Retry::Impossible } else { broke && retry == Retry::Harmless };
        // The origin closed an idle connection just as it was reused, which is no fault of its own.
        if may_retry && (was_reused || was_declined) && self.made < MAX_ATTEMPTS + self.repeats {
            return true;
        }
        self.give_up_on_endpoint() && may_retry
    }

    /// True to ask again, if need be `elsewhere` than the servers that have answered.
    pub fn repeat(&mut self, elsewhere: bool) -> bool {
        self.failed.extend(self.endpoint.iter().filter(|_| elsewhere).map(|endpoint| endpoint.address.clone()));
        self.repeats += 1;
        self.repeats <= MAX_REPEATS && self.pool.has_other_than(&self.failed)
    }

    /// Notes the origin's final head.
    pub fn answered(&mut self, status: u16, keep_alive: Option<u64>) {
        self.pool.responses.count(status);
        // Any client can earn the other two, with a method or a version that the origin lacks.
        self.end(if status >= 500 && !matches!(status, 501 | 505) { Ending::Error } else { Ending::Success });
        tracing::debug!(status, "the origin answered");
        if let Some(permit) = &self.permit {
            permit.answered(matches!(status, 502..=504));
        }
        if let (Some(endpoint), Some(seconds)) = (&self.endpoint, keep_alive) {
            endpoint.note_keep_alive(seconds);
        }
    }

    /// Notes the error that ends the request.
    pub fn failed(&mut self, error: &Error) {
        if *error.esource() != ErrorSource::Upstream {
            return;
        }
        if let Some(permit) = self.permit.take() {
            permit.answered(true);
        }
        let server = self.endpoint.as_ref().map(|endpoint| tracing::field::display(&endpoint.address));
        tracing::warn!(upstream = self.pool.name.as_str(), server, "the origin failed: {}", describe(error));
    }

    /// Notes that the present address failed. True if another may be tried.
    fn give_up_on_endpoint(&mut self) -> bool {
        self.end(Ending::Broken);
        let Some(endpoint) = &self.endpoint else { return false };
        self.pool.errors.inc();
        self.failed.push(endpoint.address.clone());
        self.made < MAX_ATTEMPTS + self.repeats && self.pool.has_other_than(&self.failed)
    }

    /// Ends the wait for the present attempt's answer.
    fn end(&mut self, ending: Ending) {
        let (Some(began), Some(endpoint)) = (self.began.take(), &self.endpoint) else { return };
        let now = self.clock.now();
        let took = self.is_timed.then(|| now.saturating_sub(began));
        endpoint.conduct(|conduct| conduct.end(ending, took, now));
        if let Some(took) = took.filter(|_| matches!(ending, Ending::Success | Ending::Error)) {
            self.pool.duration.observe(took as f64 / 1e6);
        }
        if let Some(note) = &self.note {
            *note.lock() = Some((endpoint.clone(), began, Some(now)));
        }
    }
}

impl Drop for Attempts {
    fn drop(&mut self) {
        self.end(Ending::Unknown);
        if let Some(permit) = self.permit.take().filter(|_| self.made == 0) {
            permit.release_unused();
        }
    }
}

/// What sending a request again would mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Retry {
    /// Part of its body is gone, or its response has begun.
    Impossible,
    /// The origin might act on it twice.
    Risky,
    Harmless,
}

impl Retry {
    pub fn of(is_possible: bool, is_idempotent: bool) -> Self {
        match (is_possible, is_idempotent) {
            (false, _) => Retry::Impossible,
            (true, false) => Retry::Risky,
            (true, true) => Retry::Harmless,
        }
    }
}
