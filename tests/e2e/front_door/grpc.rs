//! gRPC, with grpcio as the client and as the origin.

use std::process::Command;

use serde_json::{Value, json};
use test_case::test_matrix;

use super::setup::*;
use crate::support::tls::Authority;
use crate::support::{Node, Origin, Process, eventually, free_port};

struct Rig {
    node: Node,
    listener: usize,
    origin: Process,
}

fn peer() -> Command {
    let mut command = Command::new(std::env::var("GRPC_PYTHON").unwrap_or("/usr/bin/python3".to_owned()));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/front_door/grpc_peer.py"));
    command
}

impl Rig {
    /// With `TLS`, both the client and the origin use it.
    fn start(listener: usize, yaml: &str) -> Self {
        let (authority, address) = (Authority::create(), format!("127.0.0.1:{}", free_port()));
        authority.issue("origin", "localhost");
        let (folder, is_tls) = (authority.folder.path(), listener == TLS);
        let files = if is_tls { &["origin.crt", "origin.key"][..] } else { &[] };
        let origin = Process::start(peer().current_dir(folder).args(["serve", &address]).args(files));
        eventually("grpcio starts", || origin.output().contains("serving") || origin.exit_status().is_some());
        assert!(origin.exit_status().is_none(), "scripts/test installs grpcio: {}", origin.output());
        let servers = if is_tls {
            format!("['https://{address}'], tls: {{ca: {}, server_name: localhost}}", folder.join("ca.crt").display())
        } else {
            format!("['http://{address}']")
        };
        let node =
            start(&Origin::ok(), &format!("upstreams: {{site: {{servers: {servers}, protocol: http2}}}}\n{yaml}"));
        Rig { node, listener, origin }
    }

    fn call(&self, method: &str) -> Value {
        let address = self.node.listeners[self.listener].to_string();
        let ca = (self.listener == TLS).then(|| self.node.path("ca.crt"));
        let output = peer().args(["call", &address, method]).args(ca).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    fn outcome(&self, method: &str) -> Value {
        let got = self.call(method);
        json!([got["code"], got["messages"]])
    }
}

#[test_matrix([PLAIN, TLS], ["false", "true"])]
fn every_kind_of_call_passes_with_its_status_and_trailers(listener: usize, cache: &str) {
    let rig = Rig::start(listener, &format!("routes: [{{upstream: site, cache: {cache}}}]"));

    assert_eq!(rig.outcome("Unary"), json!(["OK", ["HI"]]));
    assert_eq!(rig.call("Unary")["trailers"]["x-client"], "127.0.0.1");
    assert_eq!(rig.outcome("Download"), json!(["OUT_OF_RANGE", ["0", "1", "2"]]));
    assert_eq!(rig.outcome("Upload"), json!(["OK", ["2000000"]]));
    assert_eq!(rig.outcome("Chat"), json!(["OK", ["A", "B"]]));
    let failed = rig.call("Fail");
    assert_eq!([&failed["code"], &failed["details"]], ["NOT_FOUND", "no such article"]);

    assert_eq!(rig.node.ways(), (0, 6));
    assert!(rig.node.access_log(6).iter().all(|line| line["status"] == 200 && line["error"].is_null()));
}

#[test]
fn a_quiet_stream_outlasts_the_deadlines_of_slow_clients() {
    let rig = Rig::start(TLS, "connections: {rate_window: 300ms, idle_timeout: 1s, streamed_uploads: 0}");

    assert_eq!(rig.outcome("Quiet"), json!(["OK", ["A", "B"]]));
}

#[test_matrix([PLAIN, TLS])]
fn a_refusal_is_resource_exhausted_for_every_kind_of_call(listener: usize) {
    let yaml = "limits: {once: 1/h}\nbans: {action: reject}\nroutes: [{upstream: site, limits: once}]";
    let rig = Rig::start(listener, yaml);
    assert_eq!(rig.call("Unary")["code"], "OK");

    for method in ["Unary", "Upload", "Chat"] {
        let refused = rig.call(method);

        assert_eq!(refused["code"], "RESOURCE_EXHAUSTED", "{method}");
        assert!(refused["details"].as_str().unwrap().starts_with("429 Too Many Requests (request "), "{refused}");
    }
    assert_eq!(rig.node.access_log(2)[1]["status"], 429);
    ban(&rig.node, "127.0.0.1");
    assert_eq!(rig.call("Unary")["code"], "RESOURCE_EXHAUSTED");
}

#[test]
fn tangguls_other_answers_have_their_own_codes() {
    let rig = Rig::start(
        PLAIN,
        "routes: [{match: {paths: [/test.Echo/Unary, /test.Echo/Upload]}, upstream: site, max_body_size: 1MB}]",
    );

    assert_eq!(
        ["Chat", "Upload"].map(|method| rig.call(method)["code"].clone()),
        ["UNIMPLEMENTED", "RESOURCE_EXHAUSTED"]
    );
    rig.origin.signal(rustix::process::Signal::KILL);
    rig.origin.wait();
    assert_eq!(rig.call("Unary")["code"], "UNAVAILABLE");
}

#[test]
fn a_stream_that_sends_too_much_after_its_first_answer_is_resource_exhausted() {
    let rig = Rig::start(PLAIN, "routes: [{upstream: site, max_body_size: 8B}]");

    assert_eq!(rig.outcome("Chat"), json!(["RESOURCE_EXHAUSTED", ["A"]]));
}
