//! Which budgets a request draws on.

use smallvec::SmallVec;

use super::key::Key;
use super::spec::Limit;
use crate::config::Free;
use crate::engine::digest::Digest;
use crate::engine::meter::Reading;
use crate::engine::policy::Policy;
use crate::engine::purpose::{Content, Purpose};
use crate::engine::request::Request;
use crate::engine::time::Micros;
use crate::engine::verdict::{LimitRef, Share};
use crate::engine::who::{Identity, Proof};

/// One budget's part in a request.
pub struct Charge {
    pub budget: LimitRef,
    pub cost: u32,
    pub key: Key,
    pub slot: u64,
    /// `Page`, unless the limit tells purposes apart.
    pub(super) purpose: Purpose,
    /// The answer may give it back.
    pub(super) is_reserved: bool,
    /// For what claims to be an asset: the key of the budget that pays if it is none.
    pub(super) owner: Option<Key>,
    pub(super) reading: Reading,
    pub(super) global: Option<(Digest, Micros)>,
}

pub type Charges = SmallVec<[Charge; 6]>;

impl Charge {
    /// What its budget must have left. A prefetch can wait for the click, so it leaves half to assets.
    pub(super) fn needs(&self, policy: &Policy) -> u32 {
        match (self.purpose, self.budget.share) {
            (Purpose::Prefetch, Share::Side) => self.cost.max(self.budget.size(policy).quota.capacity / 2),
            _ => self.cost,
        }
    }

    pub(super) fn is_likely_returned(&self, policy: &Policy) -> bool {
        self.owner.is_some() || self.budget.limit(policy).counts_failures()
    }
}

/// Each limit once and at its highest cost. In place, since moving what has just been written takes a fifth of a
/// decision's time.
pub(super) fn add_charges(charges: &mut Charges, policy: &Policy, request: &Request<'_>, who: &Identity) {
    let (tier, crawling) = (policy.tier(who), who.is_verified_bot() && request.is_read());
    // A request that will get a 401 must not drain a budget that the holders of keys share.
    let (lacks_key, mut known_purpose) = (policy.lacks_key(who), None);
    let mut add = |index: usize, cost: u32, spares_crawlers: bool| {
        let limit = &policy.limits[index];
        if charges.iter().any(|charge| charge.budget.limit == index) {
            for charge in charges.iter_mut().filter(|charge| charge.budget.limit == index) {
                charge.cost = charge.cost.max(cost);
            }
            return;
        }
        if (crawling && spares_crawlers && limit.exempts_bots) || (lacks_key && !limit.is_per_client) {
            return;
        }
        if who.cached.is_some_and(|content| is_free_from_cache(limit, content)) {
            return;
        }
        let purpose = if limit.free.is_empty() {
            Purpose::Page
        } else {
            *known_purpose.get_or_insert_with(|| Purpose::of(request))
        };
        let share = share_for(limit, purpose, who);
        let has_ceiling = share == Share::Own
            && limit.is_by_reader()
            && who.key.is_none()
            && who.browser.is_some_and(|browser| browser.proof == Proof::FreeCookie);
        for share in [share].into_iter().chain(has_ceiling.then_some(Share::Ceiling)) {
            let budget = LimitRef { limit: index, size: limit.size_for(tier), share };
            let may_prove_free =
                who.cached.is_none() && request.is_read() && policy.asks_the_cache && !limit.free.is_empty();
            let (is_reserved, (key, reading)) = (limit.counts_failures() || may_prove_free, Default::default());
            charges.push(Charge {
                budget,
                cost,
                key,
                slot: 0,
                purpose,
                is_reserved,
                owner: None,
                reading,
                global: None,
            });
            if let Some(charge) = charges.last_mut() {
                add_keys(charge, limit, policy, request, who);
            }
        }
    };
    for route in who.routes.iter().map(|route| &policy.routes[*route]) {
        for limit in &route.limits {
            add(*limit, route.cost, true);
        }
        if let Some(limit) = route.newcomers.filter(|_| who.is_newcomer && who.is_anonymous()) {
            add(limit, 1, true);
        }
    }
    if let Some(ruling) = &who.ruling {
        for (limit, rule) in ruling.limits() {
            add(limit, 1, !rule.names_crawlers);
        }
    }
}

fn is_free_from_cache(limit: &Limit, content: Content) -> bool {
    limit.is_free(Free::Hits) || (content == Content::Asset && limit.is_free(Free::Assets))
}

fn share_for(limit: &Limit, purpose: Purpose, who: &Identity) -> Share {
    let is_aside = match purpose {
        Purpose::Asset { .. } => who.cached.is_none() && limit.is_free(Free::Assets),
        Purpose::Prefetch => limit.is_free(Free::Prefetches),
        Purpose::Preflight => limit.is_free(Free::Preflights),
        Purpose::Page | Purpose::Write => false,
    };
    if is_aside { Share::Side } else { Share::Own }
}

/// Browsers with free cookies have their address's side budget, or each cookie would buy a second quota.
fn add_keys(charge: &mut Charge, limit: &Limit, policy: &Policy, request: &Request<'_>, who: &Identity) {
    let browser = match charge.budget.share {
        Share::Own => who.browser.map(|browser| browser.id),
        Share::Side => who.proved_browser(),
        Share::Ceiling => None,
    };
    charge.key.add(&limit.key, &policy.clients, request, who, browser);
    if charge.budget.share == Share::Side {
        charge.key.set_aside();
        let is_claim = matches!(charge.purpose, Purpose::Asset { .. });
        charge.owner = is_claim.then(|| Key::of(&limit.key, &policy.clients, request, who));
    }
}
