//! What a node keeps in `state_dir`.

pub mod acme;
pub mod book;
mod error;
pub mod file;
pub mod journal;
pub mod lists;
pub mod purges;
pub mod secrets;
pub mod shield;

pub use error::StateError;
