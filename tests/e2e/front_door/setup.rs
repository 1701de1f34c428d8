//! What these tests share.

use std::io::{ErrorKind, Read};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::tls::Authority;
use crate::support::{Connection, Node, Origin, Reply, Via, eventually, tanggul};

/// Indexes into `node.listeners`.
pub const PLAIN: usize = 0;
pub const TLS: usize = 1;

/// Unless `yaml` has its own, the node has a plain and a TLS listener, and one route to `origin`.
/// Its folder holds `ca.crt`, and `site.crt` and `site.key` for localhost.
pub fn start(origin: &Origin, yaml: &str) -> Node {
    start_with(tanggul(), origin, yaml)
}

pub fn start_with(command: Command, origin: &Origin, yaml: &str) -> Node {
    Node::start_with(command, certified_folder(), origin, &config(yaml))
}

pub fn start_via(via: Via, origin: &Origin, yaml: &str) -> Node {
    Node::start_via(via, certified_folder(), origin, &config(yaml))
}

/// A node that starts under `ulimit` with these arguments.
pub fn start_under(ulimit: &str, origin: &Origin, yaml: &str) -> Node {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"ulimit {ulimit} && exec "$0" "$@""#), env!("CARGO_BIN_EXE_tanggul")]);
    shell.env_clear();
    start_with(shell, origin, yaml)
}

fn certified_folder() -> Arc<TempDir> {
    let authority = Authority::create();
    authority.issue("site", "localhost");
    authority.folder
}

/// `yaml` with the sections that `start` adds.
pub fn config(yaml: &str) -> String {
    let first = yaml.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let indent = &first[..first.len() - first.trim_start().len()];
    let sections = [
        ("listeners:", "[127.0.0.1:0, {address: 127.0.0.1:0, tls: {certificates: [{cert: site.crt, key: site.key}]}}]"),
        ("routes:", "[{upstream: site}]"),
        ("threads:", "2"),
    ];
    let missing = sections.iter().filter(|(key, _)| !yaml.contains(key));
    missing.fold(yaml.to_owned(), |text, (key, value)| format!("{text}\n{indent}{key} {value}"))
}

pub fn connect(node: &Node, listener: usize, from: &str) -> Connection {
    Connection::open(node.listeners[listener], Some(from.parse().unwrap())).unwrap()
}

/// A plain connection on which `bytes` have been sent.
pub fn send_raw(node: &Node, bytes: impl AsRef<[u8]>) -> Connection {
    let mut connection = connect(node, PLAIN, "127.0.0.1");
    connection.write(bytes).unwrap();
    connection
}

/// A connection that has had one answer and waits for its next request.
#[track_caller]
pub fn idle(node: &Node, from: &str) -> Connection {
    let mut connection = connect(node, PLAIN, from);
    assert_eq!(connection.ask(&node.get("/")).unwrap().status, 200);
    connection
}

/// What comes before the node closes the connection, which it must.
#[track_caller]
pub fn until_closed(stream: &mut impl Read) -> String {
    let mut rest = Vec::new();
    let end = stream.read_to_end(&mut rest).map_err(|error| error.kind());
    assert!(!matches!(end, Err(ErrorKind::WouldBlock | ErrorKind::TimedOut)), "the connection stays open");
    String::from_utf8_lossy(&rest).into_owned()
}

pub fn defence(reason: &str) -> String {
    format!(r#"tanggul_defence_total{{reason="{reason}"}}"#)
}

/// Calls `send` ten times a second, until the node has counted `reason` once.
#[track_caller]
pub fn trickle_until(node: &Node, reason: &str, mut send: impl FnMut()) {
    let started = Instant::now();
    while node.metric(&defence(reason)) == 0.0 {
        assert!(started.elapsed() < Duration::from_secs(15), "{reason} is never counted");
        send();
        pause(100);
    }
    assert_eq!(node.metric(&defence(reason)), 1.0);
}

pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

#[track_caller]
pub fn ban(node: &Node, client: &str) {
    assert!(node.command(&["bans", "add", client, "--for", "1h"]).status.success());
}

pub fn echo() -> Origin {
    Origin::new(|request| Reply::new(200, request.body.clone()))
}

/// Bytes in which a lost or repeated stretch shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let cycle: Vec<u8> = (0..251).collect();
    let mut bytes = cycle.repeat(len / cycle.len() + 1);
    bytes.truncate(len);
    bytes
}

/// An origin that answers `ok`, but to `/held` only once it is released.
pub struct Holding {
    pub origin: Origin,
    released: Arc<AtomicBool>,
}

impl Holding {
    pub fn start() -> Self {
        let released = Arc::new(AtomicBool::new(false));
        let seen = released.clone();
        let origin = Origin::new(move |request| {
            while request.target == "/held" && !seen.load(SeqCst) {
                pause(10);
            }
            Reply::new(200, "ok")
        });
        Holding { origin, released }
    }

    /// A connection whose request is at the origin.
    pub fn hold(&self, node: &Node) -> Connection {
        self.once_asked(|| send_raw(node, node.get("/held").bytes()))
    }

    /// Calls `ask`, and waits for its request to arrive.
    pub fn once_asked<T>(&self, ask: impl FnOnce() -> T) -> T {
        let (before, asked) = (self.origin.count(), ask());
        eventually("the origin has the request", || self.origin.count() > before);
        asked
    }

    pub fn release(&self) {
        self.released.store(true, SeqCst);
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.release();
    }
}
