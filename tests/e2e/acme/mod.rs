//! Automatic HTTPS, against Pebble on loopback.

mod failures;
mod fleet;
mod issuing;
mod pebble;
mod validation;

use std::sync::Arc;

use rustix::process::Signal;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use self::pebble::Pebble;
use crate::support::tls::{Der, TlsClient};
use crate::support::{Connection, Node, Origin, eventually};

const NAME: &str = "news.test";
const HERE: &str = "127.0.0.1";

/// What a client that asks for `name` is shown, if the handshake succeeds.
fn shown(node: &Node, name: &str) -> Option<Der> {
    let connection = Connection::open(node.listeners[1], Some([127, 0, 9, 9].into())).unwrap();
    TlsClient::offering(&["http/1.1"]).over(connection, name).ok().map(|tls| tls.certificate())
}

fn is_for(certificate: &Der, name: &str) -> bool {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).unwrap();
    let names = &certificate.subject_alternative_name().unwrap().unwrap().value.general_names;
    *names == [x509_parser::extensions::GeneralName::DNSName(name)]
}

#[track_caller]
fn await_certificate(node: &Node, name: &str) -> Der {
    eventually(&format!("{name} has a certificate"), || shown(node, name).is_some_and(|it| is_for(&it, name)));
    shown(node, name).unwrap()
}

fn status(node: &Node, name: &str) -> Json {
    let all = node.admin("GET", "/api/v1/status").send().json()["certificates"].take();
    all.as_array().unwrap().iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

#[track_caller]
fn await_failure(node: &Node, name: &str) -> Json {
    eventually(&format!("the order for {name} fails"), || status(node, name)["error"].is_string());
    status(node, name)
}

fn kill(node: Node) -> Arc<TempDir> {
    node.process.signal(Signal::KILL);
    node.process.wait();
    node.folder.clone()
}

/// The folder of a node's records.
fn records(node: &Node) -> std::path::PathBuf {
    std::fs::read_dir(node.path("state/acme")).unwrap().next().unwrap().unwrap().path()
}
