//! Tanggul, an edge proxy that keeps a site up under abuse.
//!
//! This library exists for the `tanggul` binary and its benchmarks, and is no API.

mod acme;
mod admin;
mod alarm;
#[doc(hidden)]
pub mod bench;
mod cache;
mod cli;
mod clock;
mod compression;
mod config;
mod demo;
mod dns;
mod download;
mod downstream;
mod engine;
mod fleet;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod html;
#[cfg(test)]
mod layering;
mod listener;
mod message;
mod networks;
mod nftables;
mod node;
mod plain_http;
mod proxy;
mod replay;
mod server;
mod state;
mod telemetry;
mod tls;
mod upstream;

#[doc(hidden)]
pub use cli::main;
