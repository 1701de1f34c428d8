//! What a node keeps in `state_dir`.

mod error;
mod file;
pub mod journal;
pub mod lists;
pub mod rules;
pub mod secrets;
pub mod shield;

pub use error::StateError;
