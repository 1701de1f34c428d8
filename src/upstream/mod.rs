//! Pools of origin servers: their addresses, their health, the choice among them, and connections to them.

mod conduct;
mod connections;
mod endpoint;
mod failure;
mod fetch;
mod pool;
mod watch;

pub use conduct::Ending;
pub use connections::{Connection, Connections};
pub use endpoint::{Address, Endpoint};
pub use failure::describe;
pub use pool::{Pool, Via};
