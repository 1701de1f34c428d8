//! Speaks ACME (RFC 8555) with a certificate authority, and knows when to.

mod authority;
mod order;
mod schedule;
mod transport;
mod trouble;

pub use authority::Authority;
pub use order::{Notes, obtain};
pub use schedule::{Task, advised, failed, issued, next_task, now, renewal_time};
pub use trouble::Trouble;
