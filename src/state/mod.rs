//! What a node keeps in `state_dir`.

pub mod journal;
pub mod secrets;
