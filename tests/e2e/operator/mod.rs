//! The admin API, its commands, the dashboard and the shipped monitoring.

mod access;
mod access_log;
mod alerts;
mod bans;
mod dashboard;
mod inspecting;
mod monitoring;
mod origins;
mod usage;

use std::process::Output;

use serde_json::Value as Json;

use crate::support::{Node, Origin, RedisServer};

const TOKEN: &str = "a-long-secret";
const WITH_TOKEN: &str = "admin: {address: 127.0.0.1:0, token: a-long-secret}";
const KEY: &str = "the-key-of-acme";

/// A node behind a trusted proxy. Its route `site` has the limit `hourly`: 3 for anyone, and 10 for
/// the holder of `KEY`, who is `acme`. `more` holds other sections.
fn site(origin: &Origin, more: &[&str]) -> Node {
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, KEY.as_bytes()));
    let sections = [
        "client_ip: {trusted_proxies: [127.0.0.1]}",
        &format!("api_keys: {{usage_path: /usage, keys: [{{name: acme, tier: partner, sha256: '{hash}'}}]}}"),
        "limits: {hourly: {rate: 1/h, burst: 3, tiers: {partner: {rate: 2/h, burst: 10}}}}",
        "routes: [{name: site, upstream: site, limits: [hourly]}]",
    ];
    Node::start(origin, &[&sections, more].concat().join("\n"))
}

/// Two such nodes that have reached one Redis.
fn two_sites(origin: &Origin, redis: &RedisServer) -> [Node; 2] {
    let nodes = [(); 2].map(|()| site(origin, &[&format!("redis: {{url: '{}', timeout: 5s}}", redis.url())]));
    nodes.iter().for_each(|node| node.await_metric("tanggul_redis_up", 1.0));
    nodes
}

/// What a command that must succeed prints, with each run of spaces as one.
#[track_caller]
fn said(node: &Node, arguments: &[&str]) -> String {
    let output = node.command(arguments);
    assert!(output.status.success(), "{arguments:?}: {output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn said_as_json(node: &Node, arguments: &[&str]) -> Json {
    serde_json::from_str(&said(node, &[arguments, &["--json"]].concat())).unwrap()
}

/// What a command that must fail prints to standard error.
#[track_caller]
fn complaint(output: Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
