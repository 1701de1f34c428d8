//! What the process needs from the operating system and tells its supervisor.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::error::ServerError;
use crate::downstream::Resources;

/// The kernel's default ceiling, for a hard limit of "unlimited".
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// The descriptor limit is first raised as far as it goes.
pub fn resources() -> Resources {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(MAX_DESCRIPTORS)), maximum });
    let system = rustix::system::sysinfo();
    Resources {
        descriptors: getrlimit(Resource::Nofile).current.unwrap_or(MAX_DESCRIPTORS) as usize,
        memory: cgroup_memory().unwrap_or(u64::MAX).min(system.totalram as u64 * u64::from(system.mem_unit)),
    }
}

/// The least limit on this process's cgroup and those above it.
fn cgroup_memory() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new("/sys/fs/cgroup").join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    own.ancestors()
        .filter_map(|group| std::fs::read_to_string(group.join("memory.max")).ok()?.trim().parse().ok())
        .min()
}

/// The host's name, and the port that tells the nodes of one host apart.
pub fn node_name(admin_port: u16) -> String {
    format!("{}:{admin_port}", rustix::system::uname().nodename().to_string_lossy())
}

/// Sets up TLS for the process. Pingora panics on a trust store that it cannot read, so that is
/// tried here first.
pub fn prepare_tls() -> Result<(), ServerError> {
    let _ = crate::tls::provider().install_default();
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
