//! Settles a request's reservations once its answer is known.

use super::charging::Limiter;
use super::redis::{Mode, RedisCharge};
use super::spec::Limit;
use crate::config::Free;
use crate::engine::policy::Policy;
use crate::engine::purpose::Content;
use crate::engine::time::Micros;
use crate::engine::verdict::{Reservation, Verdict};
use crate::message::Header;
use crate::message::cookies::sets_cookie;

/// What the limits need to know of an answer.
#[derive(Clone, Copy)]
pub struct Answered<'a> {
    pub status: u16,
    pub fields: &'a [Header<'a>],
    pub by: Answerer,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Answerer {
    /// Also when the origin had the request, and failed.
    Origin,
    Cache,
    Node,
}

impl Answered<'_> {
    /// An origin's answer of which no more is known.
    pub fn with_status(status: u16) -> Self {
        Answered { status, fields: &[], by: Answerer::Origin }
    }

    /// Whether it gives back the tokens that its request took from `limit`.
    pub fn is_free(&self, limit: &Limit) -> bool {
        let is_success = limit.success.as_ref().is_some_and(|success| {
            self.by == Answerer::Node
                || success.status.iter().any(|listed| listed.0 == u32::from(self.status))
                || sets_cookie(self.fields, &success.cookies)
        });
        is_success
            || (self.by == Answerer::Cache && limit.is_free(Free::Hits))
            || !(limit.count_status.is_empty() || limit.count_status.contains(&self.status))
    }
}

impl Verdict {
    /// Whether an answer sets a cookie that one of its limits takes for a login.
    pub fn is_login(&self, policy: &Policy, fields: &[Header<'_>]) -> bool {
        let mut signs = self.reservations.iter().filter_map(|it| it.budget.limit(policy).success.as_ref());
        signs.any(|success| sets_cookie(fields, &success.cookies))
    }
}

impl Limiter {
    /// Gives back what the answer has made free, and returns what Redis must be told.
    pub fn release(
        &self,
        policy: &Policy,
        verdict: &mut Verdict,
        answer: Answered<'_>,
        now: Micros,
    ) -> Vec<RedisCharge> {
        let mut told = Vec::new();
        for reservation in std::mem::take(&mut verdict.reservations) {
            let Reservation { budget, cost, slot, at, purpose, owner, global } = reservation;
            let (limit, size) = (budget.limit(policy), budget.size(policy));
            let content = (limit.is_free(Free::Assets) && answer.by != Answerer::Node)
                .then(|| purpose.content(answer.status, answer.fields));
            let charge = |digest, mode| RedisCharge { size: size.clone(), digest, tokens: cost, mode };
            if content == Some(Content::Asset) || answer.is_free(limit) {
                if let Some((_, reading)) = verdict.tightest.as_mut().filter(|(tightest, _)| *tightest == budget) {
                    reading.remaining += cost;
                }
                self.buckets.refund(slot, &size.quota, cost, at, now, true);
                told.extend(global.map(|(digest, at)| charge(digest, Mode::Refund(at))));
            } else if let Some(owner) = owner.filter(|_| content == Some(Content::Page)) {
                self.buckets.charge(self.slot(size, &owner), size, cost, now, false);
                told.extend(global.map(|_| charge(owner.digest(), Mode::Force)));
            }
        }
        told
    }
}
