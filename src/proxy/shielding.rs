//! A request's way past the shield and into the origin's budget.

use std::sync::Arc;
use std::time::Duration;

use super::answer::Reply;
use super::exchange::RequestContext;
use super::gate::ConnectionInfo;
use crate::cache::Object;
use crate::config::ShieldMode;
use crate::engine::shield::{Class, Kind, PUZZLES, Rank, is_page_request};
use crate::engine::{Decision, Micros, Request, SECOND};
use crate::html;
use crate::message::cookies::{PASS_COOKIE, READER_COOKIE};
use crate::node::Permit;
use crate::telemetry::{CacheResult, ShieldOutcome};

const PAGE: &str = include_str!("challenge.html");
/// Under pressure a stranger waits no longer than this, since a challenge would be quicker.
const STRANGERS_WAIT: Duration = Duration::from_millis(400);
const RETRY_AFTER: Micros = 3 * SECOND;
/// An expired copy is not given out in place of a refusal once it is older than this.
const MAX_STALENESS: Micros = 86_400 * SECOND;

/// What the shield made of a request while it was raised.
#[derive(Clone, Copy)]
pub struct Standing {
    pub rank: Rank,
    may_be_challenged: bool,
}

impl RequestContext {
    /// Lets the shield learn from an allowed request, and hands a new reader a cookie.
    pub(super) fn meet_shield(&mut self, caller: &ConnectionInfo, request: &Request<'_>) {
        let (mode, shield, policy) = (self.node.shield_controller.mode(), &self.node.shield, &self.snapshot.policy);
        if mode != ShieldMode::Disabled {
            shield.observe(policy, request, &self.who, self.ja4(caller), self.started);
        }
        if mode.acts() && self.prefers_html {
            let cookie = shield.reader_cookie(policy, request, &self.who, fastrand::u64(..), self.started);
            self.cookie = cookie.map(|value| self.set_cookie(READER_COOKIE, &value, Kind::Reader, request));
        }
    }

    /// Ranks a request that is likely to need the origin.
    pub(super) fn take_standing(&mut self, caller: &ConnectionInfo, request: &Request<'_>) {
        if self.node.shield.is_raised() {
            let (rank, has_pass) =
                self.node.shield.rank(&self.snapshot.policy, request, &self.who, self.ja4(caller), self.started);
            let is_program =
                self.who.bot.is_some() || request.header(self.snapshot.config.api_keys.header.as_str()).is_some();
            let on_route = self.route().is_some_and(|route| route.challenge);
            let may_be_challenged =
                rank.class >= Class::Stranger && !has_pass && !is_program && on_route && is_page_request(request);
            self.standing = Some(Standing { rank, may_be_challenged });
        }
    }

    /// The answer to a challenge's solution.
    pub(super) async fn redeem(&mut self, request: &Request<'_>) -> Reply {
        let (node, now) = (&self.node, self.started);
        match node.shield.redeem(&self.snapshot.policy.shield, request, self.who.client, now) {
            Some(pass) if !node.shield_controller.is_pass_spent(pass).await => {
                node.metrics.shield_solutions.with_label_values(&["accepted"]).inc();
                self.cookie = Some(self.set_cookie(
                    PASS_COOKIE,
                    &node.shield.keys.load().sign(Kind::Pass, pass),
                    Kind::Pass,
                    request,
                ));
                Reply::Status(200)
            }
            _ => {
                node.metrics.shield_solutions.with_label_values(&["rejected"]).inc();
                Reply::Status(403)
            }
        }
    }

    /// Waits for a place at the origin. `Err` means that there is none, and `Ok(None)` that none is needed.
    pub(super) async fn enter_budget(&self) -> Result<Option<Permit>, ()> {
        let mode = self.node.shield_controller.mode();
        let (Some(route), Some(pool)) = (self.who.route(), self.pool()) else { return Ok(None) };
        if mode == ShieldMode::Disabled && pool.config.max_concurrent.is_none() {
            return Ok(None);
        }
        let standing = self.standing.filter(|_| mode.acts());
        if mode == ShieldMode::Always && standing.is_some_and(|standing| standing.may_be_challenged) {
            return Err(());
        }
        // Renewing a stored response serves everyone who will ask for it.
        let renews = self
            .caching
            .as_ref()
            .is_some_and(|caching| caching.object().is_some_and(|object| object.policy.may_be_stale));
        let own = standing.map_or(Rank::STRANGER, |standing| standing.rank);
        let rank = if renews && mode.acts() && self.node.shield.is_raised() {
            own.min(Rank { class: Class::Vouched, usage: u16::MAX })
        } else {
            own
        };
        let hurried = standing.is_some() && rank.class >= Class::Stranger;
        let patience = if hurried { pool.config.max_wait.min(STRANGERS_WAIT) } else { pool.config.max_wait };
        let (budget, route) = self.snapshot.budget(route);
        let permit = budget.acquire(route, rank, standing.is_some(), patience).await.ok_or(())?;
        self.count_for_shield(ShieldOutcome::Admitted);
        Ok(Some(permit))
    }

    /// The stored response that a request which got no place may have instead.
    pub(super) fn stale_copy(&mut self) -> Option<Arc<Object>> {
        let (now, acts) = (self.node.clock.now(), self.node.shield_controller.mode().acts());
        let caching = self.caching.as_mut()?;
        let object = caching.object().filter(|object| {
            object.covers_error(now)
                || (acts && object.policy.may_be_stale && now < object.policy.fresh_until + MAX_STALENESS)
        })?;
        caching.result = CacheResult::Stale;
        self.count_for_shield(ShieldOutcome::Stale);
        Some(object)
    }

    /// The challenge or the 503 for a request that got no place.
    pub(super) fn no_place(&mut self) -> Reply {
        let (now, acts) = (self.node.clock.now(), self.node.shield_controller.mode().acts());
        let challenged = acts && self.standing.is_some_and(|standing| standing.may_be_challenged);
        let (decision, outcome, reply) = match challenged {
            true => (
                Decision::Challenged,
                ShieldOutcome::Challenged,
                Reply::Page { status: 503, html: self.challenge_page(now) },
            ),
            false => (Decision::Shed, ShieldOutcome::Shed, Reply::Refusal),
        };
        (self.verdict.decision, self.verdict.retry_at, self.cookie) = (decision, now + RETRY_AFTER, None);
        self.count_for_shield(outcome);
        reply
    }

    fn challenge_page(&self, now: Micros) -> String {
        let rules = &self.snapshot.policy.shield;
        let challenge = self.node.shield.challenge(rules, self.who.client, fastrand::u64(..), now);
        let (bits, puzzles) = (rules.challenge_bits.0.to_string(), PUZZLES.to_string());
        html::fill(
            PAGE,
            &[("challenge", &challenge), ("bits", &bits), ("puzzles", &puzzles), ("request_id", self.id.as_str())],
        )
    }

    fn count_for_shield(&self, outcome: ShieldOutcome) {
        self.standing.iter().for_each(|standing| self.node.metrics.shield(standing.rank.class, outcome).inc());
    }

    /// Behind a proxy, the handshake was the proxy's.
    fn ja4<'c>(&self, caller: &'c ConnectionInfo) -> Option<&'c str> {
        caller.ja4.as_deref().filter(|_| !self.is_from_proxy())
    }

    fn set_cookie(&self, name: &str, value: &str, kind: Kind, request: &Request<'_>) -> String {
        let secure = self.secure || (self.is_from_proxy() && request.header("x-forwarded-proto") == Some(b"https"));
        format!(
            "{name}={value}; Max-Age={}; Path=/; HttpOnly; SameSite=Lax{}",
            kind.lifetime() / SECOND,
            if secure { "; Secure" } else { "" }
        )
    }
}
