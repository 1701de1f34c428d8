//! What the limits ask of Redis, and what it answers.

use std::sync::Arc;

use super::spec::TierQuota;
use super::unsynced::Report;
use crate::engine::digest::Digest;
use crate::engine::meter::Reading;
use crate::engine::time::Micros;

/// One operation on a budget in Redis.
#[derive(Clone, Debug)]
pub struct RedisCharge {
    pub size: Arc<TierQuota>,
    pub digest: Digest,
    pub tokens: u32,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Spend if it fits; if not, spend nothing for this request.
    Enforce,
    /// Spend if it fits, and never stop the others.
    DryRun,
    /// Spend even into debt.
    Force,
    /// Take back a charge made at this time.
    Refund(Micros),
}

/// Redis's answer to one `RedisCharge`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RedisReply {
    pub reading: Reading,
    /// Redis's clock.
    pub at: Micros,
}

impl Report {
    pub fn ask(&self) -> RedisCharge {
        let mode = if self.tokens < 0 { Mode::Refund(0) } else { Mode::Force };
        RedisCharge { size: self.size.clone(), digest: self.digest, tokens: self.tokens.unsigned_abs() as u32, mode }
    }
}
