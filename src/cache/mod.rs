//! The HTTP cache: a bounded store, which answers hits itself and is pingora-cache's storage for the rest.
//!
//! A request starts with a `Lookup`, which finds a stored response, waits for another request's fill, or
//! takes the lock. If the origin is then asked, a `CacheTransaction` answers Pingora's cache hooks, and the
//! body gathers in a `Fill`.

mod fill;
mod key;
mod lock;
mod lookup;
mod memory;
mod object;
mod policy;
mod purge;
mod storage;
mod store;
#[cfg(test)]
mod tests;
mod transaction;

pub use fill::Fill;
pub use key::{CacheKey, Site, accepted_codings, is_unkeyed};
pub use lookup::{Lookup, Turn};
pub use object::{Freshness, Object};
pub use policy::Requester;
pub use purge::Purge;
pub use store::{Cache, SetupError};
pub use transaction::{CacheOutcome, CacheTransaction};
