//! What the engine answers. The same values feed responses, metrics, logs and replay.

use smallvec::SmallVec;

use super::digest::Digest;
use super::limit::{Key, Limit, TierQuota};
use super::meter::Reading;
use super::policy::Policy;
use super::purpose::Purpose;
use super::time::Micros;
use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Decision {
    Allowed,
    Limited,
    Banned,
    Denied,
    Challenged,
    Shed,
}

/// Who refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Layer {
    Local,
    Global,
}

/// Why a request was turned away, where its decision and its limit do not say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Rule,
    /// A rule would turn it away unless it is the crawler that it claims to be, which cannot be checked now.
    OpenClaim,
    NoKey,
    Newcomers,
    /// It has no quota of its own, and its address has run short or is banned.
    SharedAddress,
    /// Its budget is held by assets that the origin has yet to answer, and that will give it back.
    AssetsInFlight,
    /// A ban by hand.
    Operator,
    /// A ban from some routes only.
    RouteBan,
}

/// Which of a limit's budgets a request draws on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    Own,
    /// A second one of the same size, for what only claims to be an asset, a prefetch or a preflight.
    Side,
    /// The one that all browsers with free cookies at an address spend beside their own.
    Ceiling,
}

/// One limit at one of its sizes, by their indexes in the policy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LimitRef {
    pub limit: usize,
    pub size: usize,
    pub share: Share,
}

impl LimitRef {
    pub fn limit(self, policy: &Policy) -> &Limit {
        &policy.limits[self.limit]
    }

    pub fn size(self, policy: &Policy) -> &std::sync::Arc<TierQuota> {
        let limit = self.limit(policy);
        &(if self.share == Share::Ceiling { &limit.ceilings } else { &limit.sizes })[self.size]
    }
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub decision: Decision,
    pub cause: Option<Cause>,
    /// The limit for the headers: the one nearest to refusing, or the refusal with the longest wait.
    pub tightest: Option<(LimitRef, Reading)>,
    /// On a refusal, when the client may come back.
    pub retry_at: Micros,
    /// How long a leaky bucket holds an allowed request.
    pub hold: Micros,
    /// Every limit that refused, dry runs included.
    pub refusals: SmallVec<[(usize, Layer, Share); 2]>,
    /// Refusals like this one lead to a ban.
    pub is_violation: bool,
    /// Charges to take back unless the answer counts.
    pub reservations: Vec<Reservation>,
}

impl Verdict {
    pub fn new(decision: Decision) -> Self {
        let (cause, tightest, refusals, reservations) = Default::default();
        Verdict { decision, cause, tightest, retry_at: 0, hold: 0, refusals, is_violation: false, reservations }
    }

    pub fn caused(decision: Decision, cause: Cause, retry_at: Micros) -> Self {
        Verdict { cause: Some(cause), retry_at, ..Verdict::new(decision) }
    }

    /// The limits that refused and are no dry runs, each with the budget that did.
    pub fn enforced<'p>(&self, policy: &'p Policy) -> impl Iterator<Item = (&'p Limit, Share)> {
        self.refusals
            .iter()
            .map(|(limit, _, share)| (&policy.limits[*limit], *share))
            .filter(|(limit, _)| !limit.dry_run)
    }

    /// The limit that refused the request.
    pub fn refused_by<'p>(&self, policy: &'p Policy) -> Option<&'p Limit> {
        self.tightest.filter(|(_, reading)| !reading.allowed).map(|(budget, _)| budget.limit(policy))
    }
}

/// A charge that the answer may give back. It is made before the origin is asked, so that a
/// parallel burst cannot slip past the limit.
#[derive(Clone, Debug)]
pub struct Reservation {
    pub budget: LimitRef,
    pub cost: u32,
    pub slot: u64,
    pub at: Micros,
    pub purpose: Purpose,
    /// For a side budget: the key of the client's own.
    pub owner: Option<Key>,
    /// The key in Redis, and when Redis's clock says it was charged.
    pub global: Option<(Digest, Micros)>,
}
