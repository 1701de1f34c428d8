//! Pingora's proxy, which takes everything to an origin that the relay does not.
//!
//! Each request runs in a task of its own, under the `hooks`. Pingora's client is a `session` of ours, which
//! has no connection: the `bridge` feeds it the request's body, and hands the parts of its response to the
//! writer that every other response goes through. So a fill outlives its client, and a refresh needs none.

mod bridge;
mod hooks;
mod part;
mod proxy;
mod session;

pub use hooks::Call;
pub use proxy::PingoraProxy;
