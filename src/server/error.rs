//! Why the process cannot serve.

use std::io;
use std::net::SocketAddr;

use crate::node::StartError;

const LOW_PORT: &str = "; a port below 1024 takes root, or `setcap cap_net_bind_service=+ep` on the binary";

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot read the system's CA certificates; check SSL_CERT_FILE and SSL_CERT_DIR: {}", .0.root_cause())]
    TrustStore(Box<pingora::Error>),
    #[error("cannot listen on {0}: {1}{help}", help = if .1.kind() == io::ErrorKind::PermissionDenied { LOW_PORT } else { "" })]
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
