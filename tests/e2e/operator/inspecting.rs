//! `status`, `reload`, `quota` and `why`.

use serde_json::json;

use super::{KEY, assert_says, complaint, said, said_as_json, site, two_sites};
use crate::support::{Node, Origin, RedisServer, Reply, free_port, tanggul};

/// What `tanggul why` says of one more request from `client`.
fn why(node: &Node, client: &str) -> String {
    let refusal = node.get("/articles/7?private=1").for_client(client).send();
    said(node, &["why", refusal.header("x-request-id").unwrap()])
}

#[test]
fn status_shows_decisions_bans_and_health() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);
    node.get("/").statuses(5);
    said(&node, &["bans", "add", "192.0.2.1", "--for", "1h"]);

    let (table, status) = (said(&node, &["status"]), said_as_json(&node, &["status"]));

    assert_says(&table, &["Bans 1 in force", "Redis none", "Shield disabled, not raised", "site 3 2 0 0 0 0"]);
    assert_says(&table, &[&format!("site {} up", origin.url())]);
    let counts = [&status["decisions"]["allowed"], &status["decisions"]["limited"], &status["bans_active"]];
    assert_eq!(json!(counts), json!([3, 2, 1]));
}

#[test]
fn a_command_says_when_no_admin_listener_is_at_its_url() {
    let origin = Origin::ok();
    let status = |url: &str| complaint(tanggul().args(["status", "--admin", url]).output().unwrap());

    assert_says(&status(&format!("http://127.0.0.1:{}", free_port())), &["cannot reach", "Is Tanggul running"]);
    assert_says(&status(&origin.url()), &["not as Tanggul's admin listener does"]);
}

#[test]
fn a_server_that_answers_everything_with_json_confirms_no_order() {
    let origin = Origin::new(|_| Reply::new(200, r#"{"ok": true}"#));

    for order in [&["bans", "remove", "192.0.2.1"][..], &["rules", "remove", "a"], &["reload"], &["shield", "always"]] {
        let output = tanggul().args(order).args(["--admin", &origin.url()]).output().unwrap();
        assert_says(&complaint(output), &["not what this version expects"]);
    }
}

#[test]
fn a_command_over_plain_http_needs_no_ca_certificates() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);
    let arguments = ["status", "--admin", &format!("http://{}", node.admin)];

    let output = tanggul().args(arguments).env("SSL_CERT_FILE", node.path("missing.pem")).output().unwrap();

    assert!(output.status.success(), "{output:?}");
}

#[test]
fn reload_applies_the_file_and_names_what_needs_a_restart() {
    let origin = Origin::ok();
    let node = Node::start(&origin, "routes: [{upstream: site}]");

    node.write_config("routes: [{upstream: site}]\naccess: {deny: [127.0.0.9]}\nmax_tracked_keys: 5000");

    assert_says(&said(&node, &["reload"]), &["Reloaded.", "need a restart or an upgrade: max_tracked_keys"]);
    assert_eq!(said_as_json(&node, &["reload"])["needs_restart"], json!(["max_tracked_keys"]));
    assert!(!node.get("/").from("127.0.0.9").try_send().is_ok_and(|response| response.status == 200));
}

#[test]
fn a_failed_reload_shows_every_error_with_its_place_and_changes_nothing() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);

    node.write_config("routes: [{upstream: site}]\nlimits: {a: {rate: fast}, b: {rate: 1/s, brust: 2}}");

    let errors = complaint(node.command(&["reload"]));
    assert_says(&errors, &["the running configuration stays", "tanggul.yaml:2:20", "fast", "brust"]);
    let output = node.command(&["reload", "--json"]);
    let answer: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(!output.status.success() && answer["error"].as_str().unwrap().contains("brust"), "{output:?}");
    assert_eq!(node.get("/").statuses(4), [200, 200, 200, 429]);
}

#[test]
fn quota_shows_what_an_address_or_a_key_has_left_and_spends_none_of_it() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);
    let reader = node.get("/").for_client("2001:db8::1");
    reader.statuses(2);
    node.get("/").header("X-Api-Key", KEY).statuses(4);

    assert_says(&said(&node, &["quota", "2001:db8::2"]), &["Client 2001:db8::/64", "hourly 1/h 1 of 3"]);
    assert_says(&said(&node, &["quota", "acme"]), &["Tier partner", "hourly 2/h 6 of 10"]);
    assert_says(&said(&node, &["quota", "192.0.2.1"]), &["hourly 1/h 3 of 3 - node"]);
    assert_says(&complaint(node.command(&["quota", "nobody"])), &["neither an address nor the name"]);
    assert_eq!(reader.statuses(2), [200, 429]);
}

#[test]
fn quota_names_the_bans_and_lists_that_cover_an_address() {
    let origin = Origin::ok();
    let node = site(&origin, &["access: {deny: [192.0.2.7]}"]);
    said(&node, &["bans", "add", "192.0.2.0/24", "--for", "1h", "--reason", "scraping"]);

    let answer = said(&node, &["quota", "192.0.2.7"]);

    assert_says(&answer, &["Listed on access.deny", "Banned as 192.0.2.0/24 until", "scraping"]);
}

#[test]
fn quota_asks_redis_for_what_other_nodes_have_spent_and_falls_back_without_it() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let [one, other] = two_sites(&origin, &redis);
    let left = |client: &str| {
        let quota = &said_as_json(&other, &["quota", client])["quotas"][0];
        json!([quota["remaining"], quota["source"]])
    };

    one.get("/").for_client("192.0.2.1").statuses(2);
    one.get("/").for_client("192.0.2.2").statuses(3);
    one.get("/").header("X-Api-Key", KEY).statuses(4);

    let all = ["192.0.2.1", "192.0.2.2", "192.0.2.3", "acme"].map(left);
    assert_eq!(json!(all), json!([[1, "fleet"], [0, "fleet"], [3, "fleet"], [6, "fleet"]]));
    assert_eq!(other.get("/").for_client("192.0.2.1").statuses(2), [200, 429]);
    assert_says(&why(&other, "192.0.2.2"), &["the limit `hourly`, by the fleet's count in Redis"]);
    drop(redis);
    assert_eq!(left("192.0.2.3"), json!([3, "node"]));
}

#[test]
fn why_names_the_limit_that_refused_and_then_the_ban_that_it_earned() {
    let origin = Origin::ok();
    let node = site(&origin, &["bans: {after: 1, sustained_for: 0s, action: reject, durations: [1h]}"]);
    node.get("/").for_client("192.0.2.1").statuses(3);

    let limited = why(&node, "192.0.2.1");
    node.get("/").for_client("192.0.2.1").statuses(8);
    let banned = why(&node, "192.0.2.1");

    assert_says(&limited, &["Request GET /articles/7\n", "Client 192.0.2.1", "Route site", "Decision limited"]);
    assert_says(&limited, &["the limit `hourly`, by this node's own count"]);
    assert_says(&banned, &["Decision banned", "at step 1, for ignoring the limit `hourly`"]);
}

#[test]
fn why_names_an_operators_ban_and_the_deny_list_and_knows_no_allowed_request() {
    let origin = Origin::ok();
    let node = site(&origin, &["access: {deny: [203.0.113.1]}", "bans: {action: reject}"]);
    said(&node, &["bans", "add", "192.0.2.0/24", "--for", "1h", "--reason", "scraping"]);
    let allowed = node.get("/").send();

    assert_says(&why(&node, "192.0.2.1"), &["an operator's ban on 192.0.2.0/24: scraping"]);
    assert_says(&why(&node, "203.0.113.1"), &["Decision denied", "access.deny"]);
    let unknown = complaint(node.command(&["why", allowed.header("x-request-id").unwrap()]));
    assert_says(&unknown, &["remembers no refusal with that id"]);
}
