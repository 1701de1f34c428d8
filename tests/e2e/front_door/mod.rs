//! TLS, HTTP/2, the PROXY protocol, connection defence, origin pools and the life of the process.

mod admission;
mod agreement;
mod certificates;
mod clients;
mod framing;
mod header_edits;
mod pools;
mod proxy_protocol;
mod reload_and_drain;
mod setup;
mod sizes;
mod slow_clients;
mod streaming;
mod upgrade;
