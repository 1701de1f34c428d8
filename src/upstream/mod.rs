//! Pools of origin servers: their addresses, their health, the choice among them, and connections to them.

mod connections;
mod fetch;
mod pool;
mod watch;

pub use connections::{Connection, Connections};
pub use fetch::fetch;
pub use pool::{Endpoint, Pool};
