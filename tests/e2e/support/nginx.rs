//! A real nginx.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use super::process::{Process, eventually};

/// `http` is its `http` block, which listens on `address`. It keeps its files in `folder`.
pub fn nginx(folder: &Path, http: &str, address: SocketAddr) -> Process {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
    let start = "user root; daemon off; master_process off; pid nginx.pid; events {}";
    let conf = format!("{start} http {{ access_log off; {}\n{http} }}", temporary.concat());
    std::fs::write(folder.join("nginx.conf"), conf).unwrap();
    let process = Process::start(Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder));
    eventually("nginx listens", || {
        assert!(process.exit_status().is_none(), "{}", process.output());
        TcpStream::connect(address).is_ok()
    });
    process
}
