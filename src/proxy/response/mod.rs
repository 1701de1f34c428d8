//! The way out. Every response, be it Tanggul's own, a stored one or an origin's, goes through
//! `ResponseWriter`, which applies the `filters` and hands it to the client's protocol.

mod compression;
mod filters;
pub mod grpc;
mod head;
mod invalidation;
mod location;
mod own;
mod rate_limit;
mod security;
mod selection;
mod send;
pub mod stored;
mod vouch;
mod writer;

pub use filters::cors_origin;
pub use grpc::trailers as grpc_trailers;
pub use head::{ResponseHead, Source};
pub use invalidation::invalidate;
#[cfg(feature = "fuzz")]
pub use selection::Selection;
pub use selection::is_selective;
pub use send::{reject, send};
pub use writer::ResponseWriter;
