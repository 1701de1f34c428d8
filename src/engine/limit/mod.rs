//! Rate limits: the node's own buckets, and what to ask of Redis.

mod buckets;
mod charging;
mod key;
mod unsynced;

#[cfg(test)]
pub use charging::Pending;
pub use charging::{Answer, Ask, Balance, Limiter, Mode, Reach, Step};
pub use key::Key;
#[cfg(test)]
pub use unsynced::Report;
