//! Why the process cannot serve.

use std::io;
use std::net::SocketAddr;

use crate::node::StartError;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot read the system's CA certificates; check SSL_CERT_FILE and SSL_CERT_DIR: {}", .0.root_cause())]
    TrustStore(Box<pingora::Error>),
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, io::Error),
    /// What was being done, and what the system said.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
    #[error("the process that took over has died ({0}), so this one ends too, to be restarted")]
    SuccessorDied(std::process::ExitStatus),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
    #[error(transparent)]
    Node(#[from] StartError),
}
