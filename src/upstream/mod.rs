//! Pools of origin servers: their addresses, their health, and the choice among them.

mod fetch;
mod pool;
mod watch;

pub use fetch::fetch;
pub use pool::{Endpoint, Pool};
