//! Reads a client's budgets without spending from them.

use super::charging::Limiter;
use super::key::Key;
use super::redis::{Mode, RedisCharge};
use super::spec::Limit;
use crate::config::KeyPart;
use crate::engine::meter::Reading;
use crate::engine::policy::Policy;
use crate::engine::request::Request;
use crate::engine::time::Micros;
use crate::engine::verdict::{LimitRef, Share};
use crate::engine::who::Identity;

/// What a client has left of one limit.
pub struct Balance {
    pub budget: LimitRef,
    /// What this node's own budget says.
    pub reading: Reading,
    /// A charge of nothing, which makes Redis say what the fleet's does.
    pub ask: Option<RedisCharge>,
}

impl Limiter {
    /// One for each limit whose key is made only of parts that `known` accepts.
    pub fn balances(
        &self,
        policy: &Policy,
        who: &Identity,
        known: impl Fn(&KeyPart) -> bool,
        now: Micros,
    ) -> Vec<Balance> {
        let request = Request {
            peer: who.address,
            method: "GET",
            authority: b"",
            path: b"/".into(),
            is_folded: true,
            query: None,
            headers: &[],
        };
        let limits = policy
            .limits
            .iter()
            .enumerate()
            .filter(|(_, limit)| !limit.is_for_newcomers && limit.key.iter().all(&known));
        let balance = |(index, limit): (usize, &Limit)| {
            let budget = LimitRef { limit: index, size: limit.size_for(policy.tier(who)), share: Share::Own };
            let (size, key) = (budget.size(policy), Key::of(&limit.key, &policy.clients, &request, who));
            let ask = limit.global.then(|| RedisCharge {
                size: size.clone(),
                digest: key.digest(),
                tokens: 0,
                mode: Mode::DryRun,
            });
            Balance { budget, reading: self.buckets.balance(self.slot(size, &key), &size.quota, now), ask }
        };
        limits.map(balance).collect()
    }
}
