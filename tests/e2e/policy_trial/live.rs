//! `explain` and `replay` agree with a running node.

use super::{ACME, KEY, assert_says, decisions, printed};
use crate::support::{Node, Origin, tanggul};

fn on_its_file(node: &Node, command: &str, arguments: &[&str]) -> String {
    printed(tanggul().current_dir(node.folder.path()).args([command, "-c", "tanggul.yaml"]).args(arguments))
}

#[test]
fn replaying_a_nodes_own_log_gives_that_nodes_decisions() {
    let origin = Origin::ok();
    let yaml = format!(
        "
        client_ip: {{trusted_proxies: [127.0.0.1]}}
        access: {{deny: [192.0.2.9]}}
        api_keys: {{keys: [{ACME}], usage_path: /usage}}
        limits: {{general: {{rate: 3/d, tiers: {{partner: 5/d}}}}, search: 1/d}}
        bans: {{after: 2, sustained_for: 0s, durations: [1h], action: reject}}
        routes:
          - {{name: search, match: {{query: [s], hosts: [localhost]}}, upstream: site, limits: [general, search]}}
          - {{name: site, upstream: site, limits: [general]}}"
    );
    let node = Node::start(&origin, &yaml);
    node.get("/").for_client("192.0.2.1").statuses(8); // 3 allowed, 3 limited, 2 banned
    node.get("/?s=flood").for_client("2001:db8::2").statuses(2); // 1 allowed, 1 limited
    node.get("/").for_client("192.0.2.1").header("X-API-Key", KEY).statuses(6); // 5 allowed, 1 limited
    node.get("/usage").for_client("192.0.2.3").statuses(4); // 4 allowed
    node.get("/").for_client("192.0.2.9").status(); // denied

    let log = node.access_log(21);
    let live = ["allowed", "limited", "banned", "denied"]
        .map(|decision| log.iter().filter(|line| line["decision"] == decision).count() as u64);
    let report = serde_json::from_str(&on_its_file(&node, "replay", &["access.log", "--json"])).unwrap();
    assert_eq!((live, decisions(&report)), ([13, 5, 2, 1], [13, 5, 2, 1]));
    assert_says(
        &on_its_file(&node, "replay", &["access.log"]),
        &["key:acme 6 1 0", "2001:db8::/64 2 1 0 - search (1)"],
    );
}

#[test]
fn explain_names_the_route_and_the_limit_that_live_traffic_meets() {
    let origin = Origin::ok();
    let node = Node::start(
        &origin,
        "
        client_ip: {trusted_proxies: [127.0.0.1]}
        limits: {posts: 1/d, searches: 1/d, pages: 1/d}
        routes:
          - {name: post, match: {paths: [/a/*/comments], methods: [POST]}, upstream: site, limits: [posts]}
          - {name: search, match: {paths: [/search]}, upstream: site, limits: [searches]}
          - {name: site, upstream: site, limits: [pages]}",
    );
    let requests =
        [("POST", "/a/7/comments"), ("GET", "/a/7/comments"), ("GET", "/x/..//%53earch;v"), ("GET", "/searching")];
    for (index, (method, target)) in requests.into_iter().enumerate() {
        let client = format!("192.0.2.{index}");
        assert_eq!(node.request(method, target).for_client(&client).statuses(2), [200, 429]);
        let log = node.access_log(2 * index + 2);
        let refusal = log.iter().find(|line| line["client"] == client && line["status"] == 429).unwrap();
        let [route, limit] = ["route", "limit"].map(|field| refusal[field].as_str().unwrap());
        assert_says(
            &on_its_file(&node, "explain", &[method, target, "--ip", &client]),
            &[&format!("Route {route} ("), &format!("{limit} base 1/d")],
        );
    }
}
