//! The certificates that clients are shown, and the settings of their handshakes.

mod acceptors;
mod listener;
mod obtained;

pub use acceptors::{Acceptors, provider};
pub use listener::{Certificates, Loaded};
pub use obtained::{ACME_PROTOCOL, Obtained};
