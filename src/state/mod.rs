//! What a node keeps in `state_dir`.

mod error;
pub mod journal;
pub mod secrets;

pub use error::StateError;
