//! Client traffic. The gate owns each connection and judges each request; Pingora forwards those
//! that are allowed.

mod answer;
mod caching;
mod exchange;
mod forward;
mod gate;
mod headers;
mod reception;
mod shielding;
mod stored;
mod upload;
mod usage;

pub use gate::{Door, Entrance, Gate};
#[cfg(feature = "fuzz")]
pub use gate::{Head, Scanner, parse_proxy_header};
