//! The HTTP cache: a bounded store, which answers hits itself and is pingora-cache's storage for the rest.
//!
//! A request starts with a `Lookup`, which finds a stored response in memory or on disk, joins another request's
//! fill, or takes the lock. If the origin is then asked, a `CacheTransaction` answers Pingora's cache hooks, and a
//! `Fill` writes the body to a tape, from which every client reads.

mod content;
mod disk;
mod fields;
mod fill;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod key;
mod ledger;
mod lock;
mod lookup;
mod memory;
mod object;
mod policy;
mod purge;
mod ranges;
mod slices;
mod stamps;
mod storage;
mod store;
mod tape;
#[cfg(test)]
mod tests;
mod transaction;

pub use content::Feed;
pub use disk::{Bookmark, Disk};
pub use fields::TAG_FIELDS;
pub use fill::Fill;
pub use key::{CacheKey, Site, is_dropped, is_unkeyed};
pub use lookup::{Lookup, Patience, Turn};
pub use object::{Freshness, Object, Stored};
pub use policy::Requester;
pub use purge::{Purge, PurgeOrder};
pub use ranges::Unusable;
pub use slices::Slices;
pub use store::{Cache, SetupError};
pub use tape::{Broken, Reader};
pub use transaction::{CacheOutcome, CacheTransaction};
