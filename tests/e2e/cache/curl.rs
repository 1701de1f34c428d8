//! curl as a client, over TLS.

use std::process::Command;

use crate::support::tls::Authority;
use crate::support::{Node, Origin, Process, Response, eventually};

pub const PROTOCOLS: [&str; 2] = ["--http1.1", "--http2"];

/// A node with a plain listener, and then one with TLS.
pub fn secure_node(origin: &Origin, yaml: &str) -> Node {
    let authority = Authority::create();
    authority.issue("site", "localhost");
    let tls = "{address: 127.0.0.1:0, tls: {certificates: [{cert: site.crt, key: site.key}]}}";
    Node::start_in(authority.folder, origin, &format!("listeners: [{{address: 127.0.0.1:0}}, {tls}]\n{yaml}"))
}

pub fn curl(node: &Node, target: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new("curl");
    command.args([
        "-q",
        "-sSi",
        "--http2",
        "--noproxy",
        "*",
        "--max-time",
        "30",
        "-H",
        "Host: localhost",
        "--insecure",
    ]);
    command.args(arguments).arg(format!("https://{}{target}", node.listeners[1]));
    command
}

#[track_caller]
pub fn fetch(node: &Node, target: &str, arguments: &[&str]) -> Response {
    let output = curl(node, target, arguments).output().unwrap();
    assert!(output.status.success(), "{target}: {}", String::from_utf8_lossy(&output.stderr));
    assert!(output.stdout.starts_with(b"HTTP/2 "));
    let mut rest = &output.stdout[..];
    let head = Response::read_head(&mut rest).unwrap();
    Response { body: rest.to_vec(), ..head }
}

/// A client that has read `text`, and reads on.
#[track_caller]
pub fn reading(node: &Node, target: &str, arguments: &[&str], text: &str) -> Process {
    let client = Process::start(curl(node, target, arguments).arg("--no-buffer"));
    await_text(&client, text);
    client
}

#[track_caller]
pub fn await_text(client: &Process, text: &str) {
    eventually(&format!("the client has read {text:?}"), || client.output().contains(text));
}
