//! Emergency rules.

use std::sync::Arc;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::rig::{await_redis, fleet};
use crate::support::{Node, Origin, RedisServer, eventually};

const PLAIN: &str = "routes: [{upstream: site}]";
/// The format as it must stay readable. The rule ends in 2100.
const VERSION_1: &str = r#"{"name":"old","rule":{"match":{"paths":["/old"]},"action":"deny"},"signature":null,"until":4102444800000000,"forget_at":4102444800000000,"stamp":1700000000000000}"#;

/// Runs `tanggul rules`, and returns what it printed and whether it succeeded.
fn rules(node: &Node, arguments: &[&str]) -> (String, bool) {
    let output = node.command(&[&["rules"], arguments].concat());
    (String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), output.status.success())
}

fn deny(node: &Node, name: &str, length: &str) -> (String, bool) {
    rules(node, &["add", name, "--for", length, "--match", &format!("paths: [/{name}]"), "--action", "deny"])
}

#[track_caller]
fn await_status(nodes: &[Node], target: &str, status: u16) {
    for node in nodes {
        eventually(&format!("{target} gets {status}"), || node.get(target).status() == status);
    }
}

#[test]
fn a_rule_reaches_every_node_and_one_that_starts_later_and_so_does_its_removal() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &redis.patient(), PLAIN);

    assert!(deny(&nodes[0], "a", "1h").0.contains("across the fleet"));

    assert_eq!(nodes[0].get("/a").status(), 403);
    await_status(&nodes, "/a", 403);
    let late = fleet::<1>(&origin, &redis.patient(), PLAIN);
    await_status(&late, "/a", 403);
    assert!(rules(&late[0], &["list"]).0.contains(r#""paths":["/a"]"#));
    assert!((3_500_000..=3_601_000).contains(&redis.run::<i64>("PTTL tanggul:v1:{fleet}:rules")));

    assert!(rules(&late[0], &["remove", "a"]).1);
    await_status(&nodes, "/a", 200);
    assert!(!rules(&nodes[0], &["remove", "a"]).1);
}

#[test]
fn rules_and_removals_outlast_an_outage_and_an_emptied_redis() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let (nodes, url) = (fleet::<2>(&origin, &redis.patient(), PLAIN), redis.url());
    deny(&nodes[0], "kept", "1h");
    deny(&nodes[0], "removed", "1h");
    await_status(&nodes, "/removed", 403);
    drop(redis);
    await_redis(&nodes, false);

    let (said, succeeded) = deny(&nodes[0], "new", "1h");
    assert!(said.contains("this node only") && !succeeded, "{said}");
    rules(&nodes[1], &["remove", "removed"]);
    let redis = RedisServer::start_on(url.rsplit(':').next().unwrap().parse().unwrap(), "");

    await_status(&nodes, "/new", 403);
    await_status(&nodes, "/removed", 200);
    redis.run::<()>("FLUSHALL");
    await_status(&fleet::<1>(&origin, &redis.patient(), PLAIN), "/kept", 403);
}

#[test]
fn a_rule_outlives_a_reload_and_a_kill_and_the_newest_comes_first() {
    let (origin, yaml) = (Origin::ok(), format!("state_dir: state\n{PLAIN}"));
    let node = Node::start(&origin, &yaml);
    deny(&node, "a", "1h");
    let order = json!({"name": "except", "for": "1h", "match": {"paths": ["/a/open"]}, "action": "allow"});
    assert_eq!(node.admin("POST", "/api/v1/rules").body(order.to_string()).status(), 201);

    node.reload(&yaml);
    assert_eq!([node.get("/a").status(), node.get("/a/open").status()], [403, 200]);
    node.process.signal(Signal::KILL);
    node.process.wait();

    let node = Node::start_in(node.folder.clone(), &origin, &yaml);
    assert_eq!([node.get("/a").status(), node.get("/a/open").status()], [403, 200]);
}

#[test]
fn a_rule_outlives_an_upgrade_with_nowhere_to_be_stored() {
    let origin = Origin::ok();
    let node = Node::start(&origin, PLAIN);
    assert!(deny(&node, "a", "1h").0.contains("a restart ends it"));

    node.upgrade();
    node.process.wait();

    assert_eq!(node.get("/a").status(), 403);
}

#[test]
fn a_rule_expires_and_leaves_no_series() {
    let origin = Origin::ok();
    let node = Node::start(&origin, PLAIN);
    assert!(deny(&node, "brief", "2s").1);

    node.await_log("the emergency rule brief has ended");

    assert_eq!(node.get("/brief").status(), 200);
    node.await_metric("tanggul_emergency_rules", 0.0);
    assert!(!node.metrics().contains("brief") && rules(&node, &["list"]).0.contains("No emergency rules"));
}

#[test]
fn a_faulty_rule_is_refused_with_its_cause_and_one_that_a_reload_breaks_says_so() {
    let (origin, with_list) = (
        Origin::ok(),
        format!("lists: {{bad: [127.0.0.2]}}\nrules: [{{name: own, match: {{paths: /x}}, action: deny}}]\n{PLAIN}"),
    );
    let node = Node::start(&origin, &with_list);
    for (name, length, condition, cause) in [
        ("a", "1h", "lists: [bda]", "unknown list"),
        ("a", "1h", "{}", "give the rule a `match`"),
        ("a", "31d", "lists: [bad]", "at most 30 days"),
        ("own", "1h", "lists: [bad]", "has this name"),
        ("a b", "1h", "lists: [bad]", "not a valid name"),
    ] {
        let (said, succeeded) = rules(&node, &["add", name, "--for", length, "--match", condition]);
        assert!(said.contains(cause) && !succeeded, "{said}");
    }
    assert!(rules(&node, &["add", "a", "--for", "1h", "--match", "lists: [bad]", "--action", "respond: 451"]).1);

    node.reload(PLAIN);
    assert!(rules(&node, &["list"]).0.contains("This node cannot use a"));
    node.reload(&with_list);
    assert_eq!(node.get("/").from("127.0.0.2").status(), 451);
}

#[test]
fn version_1_is_read_from_the_file_and_from_redis_and_what_is_unreadable_is_skipped() {
    let (origin, redis, folder) = (Origin::ok(), RedisServer::start(), Arc::new(TempDir::new().unwrap()));
    std::fs::write(folder.path().join("rules.json"), format!(r#"{{"version":1,"rules":[{VERSION_1}]}}"#)).unwrap();
    redis.run::<()>(&format!("HSET tanggul:v1:{{fleet}}:rules old {VERSION_1} other rubbish"));

    await_status(&[Node::start_in(folder, &origin, &format!("state_dir: .\n{PLAIN}"))], "/old", 403);
    await_status(&fleet::<1>(&origin, &redis.patient(), PLAIN), "/old", 403);
}
