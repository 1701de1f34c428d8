//! Rules, lists, geo databases, newcomers and required keys.

mod answers;
mod challenges;
mod geo;
mod keys;
mod lists;
mod nginx;

use std::sync::Arc;

use tempfile::TempDir;

use crate::support::{Node, Origin, Request, Response, tanggul};

const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1)";

/// A node behind a trusted proxy, with these files beside its configuration. It has one plain route unless `lines`
/// has others.
fn node_with(origin: &Origin, files: &[(&str, &[u8])], lines: &[&str]) -> Node {
    let folder = Arc::new(TempDir::new().unwrap());
    for (name, content) in files {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    Node::start_in(folder, origin, &config(lines))
}

fn config(lines: &[&str]) -> String {
    let mut yaml = lines.join("\n");
    for (key, value) in
        [("client_ip:", "{trusted_proxies: [127.0.0.1]}"), ("routes:", "[{name: site, upstream: site}]")]
    {
        if !yaml.contains(key) {
            yaml += &format!("\n{key} {value}");
        }
    }
    yaml
}

fn as_browser(request: Request) -> Request {
    request.header("User-Agent", "Mozilla/5.0").header("Accept", "text/html")
}

/// What `tanggul why` says of a response, with its padding as one space.
fn why(node: &Node, response: &Response) -> String {
    squeezed(&node.command(&["why", response.header("x-request-id").unwrap()]).stdout)
}

/// What a command prints that reads the node's configuration.
fn try_offline(node: &Node, command: &str, arguments: &[&str]) -> String {
    let output = tanggul()
        .current_dir(node.folder.path())
        .args([command, "-c", "tanggul.yaml"])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    squeezed(&[output.stdout, output.stderr].concat())
}

fn squeezed(text: &[u8]) -> String {
    String::from_utf8_lossy(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
