//! TLS, HTTP/2, the PROXY protocol, connection defence, origin pools and the life of the process.

mod admission;
mod certificates;
mod clients;
mod forwarding;
mod framing;
mod greedy_clients;
mod grpc;
mod header_edits;
mod interim;
mod kernel_bans;
mod origin_kinds;
mod pools;
mod proxy_protocol;
mod reload_and_drain;
mod requests;
mod responses;
mod setup;
mod sizes;
mod slow_clients;
mod spooling;
mod streaming;
mod upgrade;
mod workers;
