//! What a client has left, without spending any of it.

use super::Engine;
use super::charging::{Ask, Mode};
use super::key::Key;
use super::meter::Reading;
use super::policy::{Identity, Policy};
use super::request::Request;
use super::time::Micros;
use super::verdict::Budget;
use crate::config::KeyPart;

pub struct Balance {
    pub budget: Budget,
    /// What this node's own budget says.
    pub reading: Reading,
    /// A charge of nothing, which makes Redis say what the fleet's does.
    pub ask: Option<Ask>,
}

impl Engine {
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
        let limits = policy.limits.iter().enumerate().filter(|(_, limit)| limit.key.iter().all(&known));
        let balance = |(index, limit): (usize, &super::policy::Limit)| {
            let budget = Budget { limit: index, size: limit.size_for(policy.tier(who)) };
            let (size, key) = (budget.size(policy), Key::of(&limit.key, policy, &request, who));
            let ask =
                limit.global.then(|| Ask { size: size.clone(), digest: key.digest(), tokens: 0, mode: Mode::DryRun });
            Balance { budget, reading: self.buckets.balance(self.slot(size, &key), &size.quota, now), ask }
        };
        limits.map(balance).collect()
    }
}
