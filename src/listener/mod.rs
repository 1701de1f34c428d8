//! Client connections: accepting them, their limits, the PROXY header, TLS, and each protocol's loop,
//! which hands every request to the pipeline.

mod accept;
mod cork;
mod frames;
mod handshakes;
mod http1;
mod http2;
mod limiter;
mod proxy_protocol;
#[cfg(test)]
mod tests;
mod worker;

pub use accept::{Acceptor, bind};
pub use limiter::ConnectionLimiter;
pub use worker::{ListenerConfig, Worker};

#[cfg(feature = "fuzz")]
pub use self::{frames::Scanner, proxy_protocol::parse as parse_proxy_header};
