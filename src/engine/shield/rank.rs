//! The order in which an origin's budget is given out.

/// What a client is called in logs and metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Class {
    /// A listed key, an allowed network, or a client from before the pressure.
    Known,
    /// A verified crawler, or a client that has passed a challenge or waited its turn.
    Vouched,
    Stranger,
    /// A stranger that matches a signature.
    Suspect,
}

/// Every rank of one tier goes before every rank of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Ordered by standing.
    Reader,
    /// Verified crawlers, and requests that renew a stored response.
    Service,
    /// Ordered by how usual their network and their headers are.
    Newcomer,
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub tier: Tier,
    order: i16,
    pub class: Class,
    is_likely: bool,
}

impl Rank {
    pub const STRANGER: Rank = Rank { tier: Tier::Newcomer, order: 0, class: Class::Stranger, is_likely: false };
    pub const RENEWAL: Rank = Rank { tier: Tier::Service, order: i16::MAX, class: Class::Vouched, is_likely: true };

    /// `merit` is a base-2 logarithm, and higher is better.
    pub fn new(tier: Tier, class: Class, merit: f32) -> Self {
        Rank { tier, order: (merit * -256.0) as i16, class, is_likely: tier < Tier::Newcomer }
    }

    /// For a newcomer, who may be more like calm traffic than like the flood.
    pub fn likely_if(self, is_likely: bool) -> Self {
        Rank { is_likely, ..self }
    }

    /// With so much less merit.
    pub fn behind(self, merit: f32) -> Self {
        Rank { order: self.order.saturating_add((merit * 256.0) as i16), ..self }
    }

    /// Any other is turned away soon, since a challenge or another try would be quicker than a long wait.
    pub fn is_likely_a_reader(self) -> bool {
        self.is_likely
    }

    pub fn is_stranger(self) -> bool {
        self.class >= Class::Stranger
    }
}
