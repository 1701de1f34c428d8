//! Orders: how far they have reached, and those that stand.

use rustix::process::Signal;
use serde_json::json;

use super::rig::{await_banned, await_members, await_redis, config, fleet, is_banned, name, order, run, wired};
use crate::support::{Node, Origin, RedisServer, eventually};

const OPEN: &str = "limits: {quota: 1000/s}\nbans: {action: reject}";
const ALWAYS: &str = r#"tanggul_shield_mode{mode="always"}"#;

fn keyed(key: &str) -> String {
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, key.as_bytes()));
    let routes = "[{upstream: site, require_key: true, limits: [quota]}]";
    format!("limits: {{quota: 1000/h}}\napi_keys: {{keys: [{{name: acme, sha256: '{hash}'}}]}}\nroutes: {routes}")
}

fn with_key(node: &Node, key: &str) -> u16 {
    node.get("/").header("X-Api-Key", key).status()
}

#[test]
fn an_order_that_succeeds_already_holds_on_every_node() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<3>(&origin, &redis.patient(), OPEN);
    await_members(&nodes);

    for client in (2..8).map(|number| format!("127.0.0.{number}")) {
        order(&nodes[0], &format!("bans add {client} --for 1h"));
        assert!(nodes.iter().all(|node| is_banned(node, &client)));
        order(&nodes[1], &format!("bans remove {client}"));
        assert!(nodes.iter().all(|node| !is_banned(node, &client)));
    }
    order(&nodes[2], r#"rules add closed --for 1h --match {"paths":["/a"]} --action deny"#);
    assert_eq!(nodes.each_ref().map(|node| node.get("/a").status()), [403; 3]);
}

#[test]
fn an_order_that_misses_a_node_says_so_on_either_side_and_arrives_later() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let (nodes, wire) = wired(&origin, &redis, OPEN);
    order(&nodes[0], "bans add 127.0.0.4 --for 1h");
    wire.set_cut(true);
    await_redis(&nodes[1..], false);

    for words in ["bans add 127.0.0.2 --for 1h", "shield always", "shield rotate", "purge /"] {
        let (is_success, printed) = run(&nodes[0], words);
        assert!(!is_success && printed.contains("1 of 2 nodes") && printed.contains(&name(&nodes[1])), "{printed}");
    }
    for words in ["bans add 127.0.0.3 --for 1h", "bans remove 127.0.0.4"] {
        let (is_success, printed) = run(&nodes[1], words);
        assert!(!is_success && printed.contains("this node only"), "{printed}");
    }
    wire.set_cut(false);

    for (client, banned) in [("127.0.0.2", true), ("127.0.0.3", true), ("127.0.0.4", false)] {
        await_banned(&nodes, client, banned);
    }
    nodes[1].await_metric(ALWAYS, 1.0);
}

#[test]
fn the_shields_mode_holds_for_nodes_that_start_later_until_the_files_mode_changes() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let start = |mode: &str| fleet::<1>(&origin, &redis.patient(), &format!("{OPEN}\nshield: {{mode: {mode}}}"));
    let [first] = start("auto");
    order(&first, "shield always");

    let ([later], [changed]) = (start("auto"), start("observe"));
    later.await_metric(ALWAYS, 1.0);
    order(&first, "purge /");
    assert_eq!(changed.metric(ALWAYS), 0.0);

    first.reload(&config(&redis.patient(), &format!("{OPEN}\nshield: {{mode: observe}}")));
    let [last] = start("auto");
    order(&first, "purge /");
    assert_eq!([&first, &last].map(|node| node.metric(ALWAYS)), [0.0; 2]);
}

#[test]
fn an_upgrade_keeps_the_shields_mode_and_revoked_keys_with_no_redis_and_no_disk() {
    let origin = Origin::ok();
    let node = Node::start(&origin, &keyed("old"));
    order(&node, "shield always");
    assert!(order(&node, "key revoke acme").contains("a restart ends that"));

    node.upgrade();
    node.process.wait();

    assert_eq!((node.metric(ALWAYS), with_key(&node, "old")), (1.0, 401));
}

#[test]
fn a_revoked_key_fails_everywhere_and_later_until_it_is_restored_or_replaced() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &redis.patient(), &keyed("old"));
    await_members(&nodes);
    assert!(run(&nodes[0], "key revoke acne").1.contains("no listed key"));

    order(&nodes[0], "key revoke acme");

    assert_eq!(nodes.each_ref().map(|node| with_key(node, "old")), [401; 2]);
    nodes[1].reload(&config(&redis.patient(), &keyed("old")));
    assert_eq!(with_key(&nodes[1], "old"), 401);
    redis.run::<()>("FLUSHALL");
    let [later] = fleet(&origin, &redis.patient(), &keyed("old"));
    eventually("the new node knows", || with_key(&later, "old") == 401);
    later.reload(&config(&redis.patient(), &keyed("new")));
    assert_eq!(with_key(&later, "new"), 200);
    order(&nodes[1], "key restore acme");
    assert_eq!(with_key(&nodes[0], "old"), 200);
}

#[test]
fn a_revocation_outlives_a_kill_on_a_lone_node() {
    let (origin, yaml) = (Origin::ok(), format!("state_dir: state\n{}", keyed("old")));
    let node = Node::start(&origin, &yaml);
    order(&node, "key revoke acme");
    node.process.signal(Signal::KILL);

    let node = Node::start_in(node.folder.clone(), &origin, &yaml);

    assert_eq!(with_key(&node, "old"), 401);
    assert!(order(&node, "quota acme").contains("Revoked"));
}

#[test]
fn a_keys_use_is_the_fleets_and_outlives_its_nodes() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let (nodes, wire) = wired(&origin, &redis, &keyed("old"));
    let allowed = |node: &Node| node.admin("GET", "/api/v1/keys").send().json()[0]["allowed"].clone();
    wire.set_cut(true);
    await_redis(&nodes[1..], false);

    [0, 1, 1, 0, 1].into_iter().for_each(|at| assert_eq!(with_key(&nodes[at], "old"), 200));
    assert_eq!(allowed(&nodes[1]), json!(3));
    wire.set_cut(false);

    nodes.iter().for_each(|node| eventually("all are counted", || allowed(node) == json!(5)));
    drop(nodes);
    assert_eq!(allowed(&fleet::<1>(&origin, &redis.patient(), &keyed("old"))[0]), json!(5));
}
