//! Client traffic. The gate owns each connection and judges each request. Of those that are allowed,
//! the relay forwards the ordinary ones and Pingora the rest.

mod answer;
mod attempts;
mod caching;
mod exchange;
mod forward;
mod gate;
mod header_maps;
mod headers;
mod reception;
mod relay;
mod shielding;
mod stored;
mod upload;
mod usage;

pub use gate::{ConnectionLimiter, ListenerConfig, Worker};
#[cfg(feature = "fuzz")]
pub use gate::{Head, Scanner, parse_proxy_header};
#[cfg(feature = "fuzz")]
pub use relay::read_response;
