//! What a node keeps in `state_dir`.

mod error;
pub mod journal;
pub mod secrets;
pub mod shield;

pub use error::StateError;
