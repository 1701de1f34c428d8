//! What the process needs from the operating system and tells its supervisor.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::error::ServerError;

/// The kernel's default ceiling, for a hard limit of "unlimited".
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// Raises the descriptor limit as far as it goes, and returns it.
pub fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(MAX_DESCRIPTORS)), maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(MAX_DESCRIPTORS) as usize
}

/// Sets up TLS for the process. Pingora panics on a trust store that it cannot read, so that is
/// tried here first.
pub fn prepare_tls() -> Result<(), ServerError> {
    pingora::tls::install_default_crypto_provider();
    pingora::tls::load_platform_certs_incl_env_into_store(&mut rustls::RootCertStore::empty())
        .map_err(ServerError::TrustStore)
}

/// Sends systemd a state, if it is listening.
pub fn notify(state: &str) {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match path.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&path),
    };
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
