//! Purges that Redis loses, or never gets.

use super::rig::{await_members, await_redis, config, order, run, wired};
use crate::support::{Node, Origin, RedisServer, Reply, eventually};

const CACHED: &str = "routes: [{upstream: site, cache: true}]";

fn site() -> Origin {
    Origin::new(|_| Reply::new(200, "page").header("Cache-Control", "max-age=3600"))
}

fn is_hit(node: &Node, path: &str) -> bool {
    node.get(path).send().header("cache-status").unwrap().contains("hit")
}

fn warm(node: &Node) {
    for path in ["/purged", "/kept"] {
        eventually("it is stored", || is_hit(node, path));
    }
}

#[test]
fn a_node_that_was_cut_off_gets_a_purge_that_an_emptied_redis_has_lost_and_keeps_the_rest() {
    let (origin, redis) = (site(), RedisServer::start());
    let (nodes, wire) = wired(&origin, &redis, CACHED);
    warm(&nodes[1]);
    wire.set_cut(true);
    run(&nodes[0], "purge /purged");

    let _redis = redis.restart();
    wire.set_cut(false);

    eventually("it is purged", || !is_hit(&nodes[1], "/purged"));
    assert!(is_hit(&nodes[1], "/kept"));
}

#[test]
fn it_empties_its_cache_if_the_node_that_purged_is_gone_too() {
    let (origin, redis) = (site(), RedisServer::start());
    let ([purger, node], wire) = wired(&origin, &redis, CACHED);
    warm(&node);
    wire.set_cut(true);
    run(&purger, "purge /purged");
    drop(purger);

    let _redis = redis.restart();
    wire.set_cut(false);

    eventually("it is purged", || !is_hit(&node, "/purged"));
    node.await_log("so the cache is emptied");
}

#[test]
fn a_purge_on_a_node_that_is_cut_off_follows_when_it_is_back() {
    let (origin, redis) = (site(), RedisServer::start());
    let (nodes, wire) = wired(&origin, &redis, CACHED);
    warm(&nodes[0]);
    wire.set_cut(true);
    await_redis(&nodes[1..], false);
    assert!(!run(&nodes[1], "purge /purged").0);

    wire.set_cut(false);

    eventually("it is purged", || !is_hit(&nodes[0], "/purged"));
    assert!(is_hit(&nodes[0], "/kept"));
}

#[test]
fn a_purge_that_redis_evicts_is_sent_again() {
    let (origin, redis) = (site(), RedisServer::start());
    let (nodes, wire) = wired(&origin, &redis, CACHED);
    warm(&nodes[1]);
    wire.set_cut(true);
    run(&nodes[0], "purge /purged");

    redis.run::<()>("DEL tanggul:v1:{fleet}:purges");
    wire.set_cut(false);

    eventually("it is purged", || !is_hit(&nodes[1], "/purged"));
    await_members(&nodes);
    order(&nodes[0], "purge /kept");
    assert!(!is_hit(&nodes[1], "/kept"));
}

#[test]
fn a_purge_that_waits_for_redis_outlives_its_node() {
    let (origin, redis, yaml) = (site(), RedisServer::start(), format!("state_dir: state\n{CACHED}"));
    let ([other, purger], wire) = wired(&origin, &redis, &yaml);
    warm(&other);
    wire.set_cut(true);
    assert!(!run(&purger, "purge /purged").0);
    eventually("it is written down", || purger.path("state/purges.json").exists());
    let folder = purger.folder.clone();
    drop(purger);

    let _successor = Node::start_in(folder, &origin, &config(&redis.patient(), &yaml));

    eventually("it is purged", || !is_hit(&other, "/purged"));
    assert!(is_hit(&other, "/kept"));
}
