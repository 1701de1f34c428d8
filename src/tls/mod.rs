//! The certificates that clients are shown.

mod listener;
mod obtained;

pub use listener::{Certificates, Loaded};
pub use obtained::{ACME_PROTOCOL, Obtained};
