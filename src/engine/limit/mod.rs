//! Rate limits: the node's own buckets, and what to ask of Redis.

mod buckets;
mod charging;
mod key;
mod unsynced;

#[cfg(test)]
pub use charging::Pending;
pub use charging::{Balance, Limiter, Mode, Progress, RedisCharge, RedisReply, RedisState};
pub use key::Key;
#[cfg(test)]
pub use unsynced::Report;
