//! What the engine answers. The same values feed responses, metrics, logs and replay.

use smallvec::SmallVec;

use super::digest::Digest;
use super::meter::Reading;
use super::policy::{Limit, Policy, TierQuota};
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
}

/// One limit at one of its sizes, by their indexes in the policy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LimitRef {
    pub limit: usize,
    pub size: usize,
}

impl LimitRef {
    pub fn limit(self, policy: &Policy) -> &Limit {
        &policy.limits[self.limit]
    }

    pub fn size(self, policy: &Policy) -> &std::sync::Arc<TierQuota> {
        &self.limit(policy).sizes[self.size]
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
    pub refusals: SmallVec<[(usize, Layer); 2]>,
    /// Charges to take back unless the answer's status counts.
    pub reservations: Vec<Reservation>,
}

impl Verdict {
    pub fn new(decision: Decision) -> Self {
        let (cause, tightest, refusals, reservations) = Default::default();
        Verdict { decision, cause, tightest, retry_at: 0, hold: 0, refusals, reservations }
    }

    pub fn caused(decision: Decision, cause: Cause, retry_at: Micros) -> Self {
        Verdict { cause: Some(cause), retry_at, ..Verdict::new(decision) }
    }

    /// The limit that refused the request.
    pub fn refused_by<'p>(&self, policy: &'p Policy) -> Option<&'p Limit> {
        self.tightest.filter(|(_, reading)| !reading.allowed).map(|(budget, _)| budget.limit(policy))
    }
}

/// A charge to a limit with `count_status`. It is made before the origin is asked, so that a
/// parallel burst cannot slip past the limit.
#[derive(Clone, Debug)]
pub struct Reservation {
    pub budget: LimitRef,
    pub cost: u32,
    pub slot: u64,
    pub at: Micros,
    /// The key in Redis, and when Redis's clock says it was charged.
    pub global: Option<(Digest, Micros)>,
}
