//! Rate limits: the node's own buckets, and what to ask of Redis.

mod buckets;
mod charging;
mod key;
mod plan;
mod refunds;
mod spec;
mod unsynced;

#[cfg(test)]
pub use charging::Pending;
pub use charging::{Balance, Limiter, Mode, Progress, RedisCharge, RedisReply, RedisState};
pub use key::Key;
pub use refunds::{Answered, Answerer};
pub use spec::{Limit, TierQuota};
#[cfg(test)]
pub use unsynced::Report;
