//! Why a command fails.

use std::io;
use std::path::PathBuf;

use crate::config::{Origin, Report, VERIFIED_BOT};
use crate::server::ServerError;
use crate::state::StateError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Config(Report),
    /// An argument is wrong, and this says how to write it.
    #[error("{0}")]
    Usage(&'static str),
    #[error("`{VERIFIED_BOT}` is the tier of crawlers; give the key a tier of its own")]
    ReservedTier,
    #[error("cannot read {path}: {1}", path = .0.display())]
    Log(PathBuf, io::Error),
    #[error("cannot reach {0}: {1}\nIs Tanggul running there? --admin names its admin listener.")]
    Unreachable(Origin, ureq::Error),
    #[error("{0} answered {1}, but not as Tanggul's admin listener does; check --admin")]
    NotAdmin(Origin, u16),
    /// The node's own words.
    #[error("{0}")]
    Refused(String),
    #[error("the node's answer is not what this version expects: {0}")]
    UnknownAnswer(serde_json::Error),
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Report> for Failure {
    fn from(report: Report) -> Self {
        Failure::Config(report)
    }
}
