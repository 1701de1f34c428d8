//! Why stored state cannot be had.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("cannot use {path}: {1}", path = .0.display())]
    File(PathBuf, io::Error),
    #[error("the system gave no random bytes")]
    NoRandomness,
}
