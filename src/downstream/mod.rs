//! The client's side of a request, for each protocol: reading its body and writing its answer, spooling
//! both, and the account of what it holds.

mod account;
mod accounted;
mod client;
mod connection;
mod http1;
pub mod http1_head;
mod http2;
mod request;
mod shortage;
mod socket;
mod spare;
mod spool;
mod stream;
#[cfg(test)]
mod tests;
mod tolerance;
mod turnstile;

pub use account::{Account, Holder, Resources};
pub use accounted::{Accounted, Exchange};
pub use client::{ClientError, Downstream, ResponseStart};
pub use connection::{ConnectionHandle, ConnectionInfo, ConnectionState};
pub use http1::Http1;
pub use http2::{Http2, Http2Connection};
pub use request::{BadRequest, RequestHead};
pub use socket::Socket;
pub use spool::Spool;
pub use stream::{BufferedStream, Closing, Transport};
pub use tolerance::OriginState;
pub use turnstile::Turnstile;
