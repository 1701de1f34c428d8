//! Rate limits: the node's own buckets, and what to ask of Redis.

mod balances;
mod buckets;
mod charging;
mod key;
mod plan;
mod redis;
mod refunds;
mod spec;
mod unsynced;

pub use self::redis::{Mode, RedisCharge, RedisReply};
pub use balances::Balance;
#[cfg(test)]
pub use charging::Pending;
pub use charging::{Limiter, Progress, RedisState};
pub use key::Key;
pub use refunds::{Answered, Answerer};
pub use spec::{Limit, TierQuota};
#[cfg(test)]
pub use unsynced::Report;
