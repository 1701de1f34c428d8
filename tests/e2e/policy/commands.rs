//! `check`, `schema`, `key new`, and a `run` that cannot start.

use std::net::TcpListener;

use tempfile::TempDir;

use crate::support::{Process, eventually, tanggul};

const REST: &str = "upstreams: {site: http://127.0.0.1:1}\nroutes: [{upstream: site}]\n";

/// Runs a command on a file of `yaml`, which must end with `code` and say each of `parts`.
#[track_caller]
fn assert_ends(command: &str, yaml: &str, code: i32, parts: &[&str]) {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("site.yaml"), yaml).unwrap();
    let process = Process::start(tanggul().args([command, "-c", "site.yaml"]).current_dir(folder.path()));
    assert_eq!(process.wait().code(), Some(code), "{}", process.output());
    parts.iter().for_each(|part| eventually(part, || process.output().contains(part)));
}

#[test]
fn check_passes_a_file_that_only_has_warnings() {
    let yaml = format!("listeners: [127.0.0.1:0]\n{REST}limits: {{spare: 5/s}}");
    assert_ends("check", &yaml, 0, &["site.yaml:4:10: warning", "site.yaml is valid: 1 route, 1 limit, 1 warning"]);
}

#[test]
fn check_and_run_both_end_with_every_error_of_a_bad_file() {
    let yaml = format!("listeners: [nowhere]\n{REST}limts: {{}}");
    for command in ["check", "run"] {
        assert_ends(command, &yaml, 1, &["site.yaml:1:13: error", "did you mean `limits`?", "2 errors found"]);
    }
}

#[test]
fn a_taken_port_ends_the_process_with_the_cause() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    for (listener, admin) in [(&*taken, "127.0.0.1:0"), ("127.0.0.1:0", &taken)] {
        assert_ends("run", &format!("listeners: [{listener}]\nadmin: {admin}\n{REST}"), 1, &[&taken, "in use"]);
    }
}

#[test]
fn an_access_log_that_cannot_be_opened_ends_the_process_with_the_cause() {
    let yaml = format!("listeners: [127.0.0.1:0]\nadmin: 127.0.0.1:0\naccess_log: absent/access.log\n{REST}");
    assert_ends("run", &yaml, 1, &["cannot open the access log absent/access.log"]);
}

#[test]
fn schema_prints_json_schema() {
    let schema: serde_json::Value = serde_json::from_slice(&tanggul().arg("schema").output().unwrap().stdout).unwrap();
    assert!(schema["$schema"].is_string() && schema["properties"]["limits"].is_object());
}

#[test]
fn key_new_never_repeats_a_key_and_refuses_a_name_that_the_file_would() {
    let new = |name: &str| tanggul().args(["key", "new", name, "--tier", "partner"]).output().unwrap();
    assert_ne!(new("acme").stdout, new("acme").stdout);
    assert!(!new("Acme Ltd").status.success());
}
