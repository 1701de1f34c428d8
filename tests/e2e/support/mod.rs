//! What every end-to-end test builds on.

mod browser;
mod client;
mod dns_server;
mod geo;
pub mod http2;
mod http2_origin;
mod message;
mod network;
mod nginx;
mod node;
mod origin;
mod process;
mod reader;
mod redis_server;
pub mod tls;
mod wire;

pub use browser::Browser;
pub use client::{Connection, Request};
pub use dns_server::DnsServer;
pub use geo::geo_database;
pub use http2_origin::Http2Origin;
pub use message::{Received, Response};
pub use network::{connects, in_own_network};
pub use nginx::nginx;
pub use node::{Node, Via, tanggul};
pub use origin::{Origin, Reply};
pub use process::{Process, eventually, free_port, within};
pub use reader::{Reader, is_challenge, solution};
pub use redis_server::RedisServer;
pub use wire::Wire;
