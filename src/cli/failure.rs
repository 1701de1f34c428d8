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
    #[error("cannot reach {0}: {why}", why = unreached(.1))]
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

fn unreached(error: &ureq::Error) -> String {
    let cause = match error {
        ureq::Error::Io(error)
            if let Some(rustls::Error::InvalidCertificate(_)) = error.get_ref().and_then(|it| it.downcast_ref()) =>
        {
            return "its certificate is not trusted for that name\nSSL_CERT_FILE can name the authority's certificate."
                .to_owned();
        }
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::Timeout(_) => "no answer in time".to_owned(),
        other => other.to_string(),
    };
    cause + "\nIs Tanggul running there? --admin names its admin listener."
}

impl From<Report> for Failure {
    fn from(report: Report) -> Self {
        Failure::Config(report)
    }
}
