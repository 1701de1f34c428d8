//! `status --fleet`, `reload --fleet`, and questions that any node can answer.

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use super::rig::{await_members, await_redis, config, fleet, name, order, run, wired};
use crate::support::{Node, Origin, RedisServer, eventually};

const QUOTA: &str = "limits: {quota: 2/h}";

fn status(node: &Node) -> Json {
    serde_json::from_str(&order(node, "status --fleet --json")).unwrap()
}

fn digests(node: &Node) -> std::collections::BTreeSet<String> {
    status(node)["nodes"].as_array().unwrap().iter().map(|node| node["config_digest"].to_string()).collect()
}

#[test]
fn each_node_is_listed_until_it_stops_and_only_a_silent_one_fails_an_order() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<4>(&origin, &redis.patient(), QUOTA);
    await_members(&nodes);
    let listed = status(&nodes[0]);
    for node in &nodes {
        let entry =
            listed["nodes"].as_array().unwrap().iter().find(|it| it["name"].as_str().unwrap().ends_with(&name(node)));
        assert_eq!([&entry.unwrap()["version"], &entry.unwrap()["state"]], [env!("CARGO_PKG_VERSION"), "ready"]);
    }

    nodes[1].process.signal(Signal::TERM);
    nodes[2].process.signal(Signal::KILL);
    assert!(nodes[1].process.wait().success() && !nodes[2].process.wait().success());
    assert_eq!(order(&nodes[0], "reload --fleet").matches("applied").count(), 2);
    nodes[3].process.signal(Signal::STOP);

    await_members(&nodes[..1]);
    let printed = order(&nodes[0], "status --fleet");
    let line = |node| printed.lines().find(|line| line.contains(&name(node))).unwrap();
    assert!(line(&nodes[2]).contains("CRASHED") && line(&nodes[3]).contains("SILENT"), "{printed}");
    assert!(run(&nodes[0], "reload --fleet").1.contains("1 of 2 nodes reloaded"));
    assert!(!printed.contains(&name(&nodes[1])), "{printed}");
}

#[test]
fn a_node_that_is_upgraded_or_restarted_after_a_crash_is_listed_once() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let fixed =
        config(&redis.patient(), &format!("{QUOTA}\nadmin: {{address: '127.0.0.1:{}'}}", crate::support::free_port()));
    let [other] = fleet(&origin, &redis.patient(), QUOTA);
    drop(Node::start(&origin, &fixed));
    let is_listed_once =
        || status(&other)["nodes"].as_array().unwrap().len() == 2 && status(&other)["silent"] == json!([]);

    let node = Node::start(&origin, &fixed);
    eventually("the dead one is forgotten", is_listed_once);
    node.upgrade();

    eventually("the old one has left", is_listed_once);
    eventually("orders reach all", || run(&other, "shield auto").0);
}

#[test]
fn a_node_without_redis_is_its_own_fleet() {
    let origin = Origin::ok();
    let node = Node::start(&origin, "routes: [{upstream: site}]");

    assert_eq!(status(&node)["nodes"].as_array().unwrap().len(), 1);
    assert!(order(&node, "reload --fleet").contains("applied"));
}

#[test]
fn the_digest_follows_the_policy_and_not_its_spelling_or_a_nodes_own_settings() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let [first] = fleet(&origin, &redis.patient(), QUOTA);
    let [second] = fleet(&origin, &redis.patient(), "state_dir: state\n# Two.\nlimits: {quota:   '${UNSET:-2/h}'}");
    eventually("both are listed", || status(&first)["nodes"][1].is_object());
    assert_eq!(digests(&first).len(), 1);

    second.reload(&config(&redis.patient(), "limits: {quota: 3/h}"));

    eventually("they differ", || digests(&first).len() == 2);
    assert!(order(&first, "status --fleet").contains("configurations differ"));
}

#[test]
fn a_reload_of_the_fleet_reports_each_nodes_result() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<3>(&origin, &redis.patient(), QUOTA);
    await_members(&nodes);
    let roomier = config(&redis.patient(), "limits: {quota: 7/h}");
    nodes.iter().for_each(|node| node.write_config(&roomier));
    nodes[2].write_config(&format!("{roomier}surprise: 1"));

    let (is_success, printed) = run(&nodes[0], "reload --fleet");

    assert!(!is_success && printed.contains("2 of 3 nodes reloaded"), "{printed}");
    assert!(printed.contains(&format!("{}: the running configuration stays", name(&nodes[2]))), "{printed}");
    assert_eq!(nodes.each_ref().map(|node| node.get("/").send().number("x-ratelimit-limit")), [7, 7, 2]);
    nodes[2].write_config(&roomier);
    assert_eq!(order(&nodes[1], "reload --fleet").matches("applied").count(), 3);
    assert_eq!(digests(&nodes[0]).len(), 1);
}

#[test]
fn why_finds_a_refusal_on_any_node_and_says_whom_it_could_not_ask() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let (nodes, wire) = wired(&origin, &redis, QUOTA);
    nodes[1].get("/").statuses(2);
    let why = format!("why {}", nodes[1].get("/story").send().header("x-request-id").unwrap());

    let printed = order(&nodes[0], &why);
    wire.set_cut(true);
    await_redis(&nodes[1..], false);
    let (is_found, complaint) = run(&nodes[0], &why);

    assert!(printed.contains("the limit `quota`") && printed.contains(&name(&nodes[1])), "{printed}");
    assert!(!is_found && complaint.contains("no word from") && complaint.contains(&name(&nodes[1])), "{complaint}");
}

#[test]
fn the_overview_and_the_history_add_up_the_nodes() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &redis.patient(), QUOTA);
    await_members(&nodes);

    nodes.iter().for_each(|node| _ = node.get("/story").from("127.0.0.9").header("User-Agent", "tool").statuses(3));

    let api = |route: &str| nodes[0].admin("GET", &format!("/api/v1/{route}")).send().json();
    let overview = api("overview");
    for (kind, name) in [("networks", "127.0.0.0/24"), ("paths", "/story"), ("user_agents", "tool")] {
        assert_eq!(overview["top"][kind], json!([{"name": name, "requests": 6, "refused": 4}]));
    }
    assert_eq!([&overview["clients"][0]["why"], &overview["top"]["reasons"][0]["name"]], ["limited: limit quota"; 2]);
    assert_eq!(api("overview?search=192.0.2")["clients"], json!([]));
    eventually("the other node's refusals are in the history", || {
        nodes[1].get("/").from("127.0.0.9").send();
        api("history")["samples"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .take(3)
            .filter(|it| it[1][1].as_f64() > Some(0.0))
            .count()
            == 3
    });
}
