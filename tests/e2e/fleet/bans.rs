//! Bans that travel through Redis.

use std::time::Duration;

use rustix::process::Signal;

use super::rig::{await_banned, bans, earn_ban, fleet, in_turn, is_banned, run};
use crate::support::{Origin, RedisServer, eventually, within};

const MANUAL: &str = "limits: {quota: 1000/s}\nbans: {action: reject}";

#[test]
fn a_ban_and_its_lift_reach_every_node_within_a_second() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<3>(&origin, &redis.patient(), MANUAL);
    redis.await_followers(3);
    let second = Duration::from_secs(1);

    bans(&nodes[0], "add 127.0.1.0/24 --for 1h");
    within(second, "all ban", || nodes.iter().all(|node| is_banned(node, "127.0.1.9")));
    assert_eq!(bans(&nodes[2], "list"), bans(&nodes[0], "list"));

    bans(&nodes[1], "remove 127.0.1.0/24");
    within(second, "none bans", || nodes.iter().all(|node| !is_banned(node, "127.0.1.9")));
}

#[test]
fn checking_a_ban_never_waits_for_redis() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &format!("{{url: '{}', timeout: 1m}}", redis.url()), MANUAL);
    bans(&nodes[0], "add 127.0.0.2 --for 1h");
    await_banned(&nodes, "127.0.0.2", true);

    redis.process.signal(Signal::STOP);

    assert!(is_banned(&nodes[1], "127.0.0.2"));
}

#[test]
fn the_ladder_is_the_fleets() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let yaml = "limits: {quota: 1/h}\nbans: {after: 2, sustained_for: 0s, durations: [3s, 1h], action: reject}";
    let nodes = fleet::<2>(&origin, &redis.patient(), yaml);

    assert_eq!(earn_ban(&nodes[..1], "127.0.0.2")["step"], 1);
    nodes[1].await_metric("tanggul_bans_active", 1.0);
    nodes[1].await_metric("tanggul_bans_active", 0.0);

    assert_eq!(earn_ban(&nodes[1..], "127.0.0.2")["step"], 2);
    eventually("the first node has the long ban", || bans(&nodes[0], "list")[0]["step"] == 2);
}

#[test]
fn violations_spread_over_nodes_add_up_to_a_ban() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let yaml = "limits: {quota: 1/h}\nbans: {after: 5, sustained_for: 0s, action: reject}";
    let nodes = fleet::<3>(&origin, &redis.patient(), yaml);
    redis.await_followers(3);

    // Two violations on each node.
    assert_eq!(in_turn(&nodes, "127.0.0.2", 7), [200, 429, 429, 429, 429, 429, 429]);

    nodes.iter().for_each(|node| node.await_metric("tanggul_bans_active", 1.0));
    assert_eq!(nodes.iter().map(|node| node.metric("tanggul_bans_total")).sum::<f64>(), 1.0);
}

#[test]
fn a_ban_earned_after_an_operators_ban_has_ended_reaches_the_fleet() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let yaml = "limits: {quota: 1/h}\nbans: {after: 2, sustained_for: 0s, action: reject}";
    let nodes = fleet::<2>(&origin, &redis.patient(), yaml);
    bans(&nodes[0], "add 127.0.0.2 --for 1s");
    nodes[0].await_metric("tanggul_bans_active", 0.0);

    assert_eq!(earn_ban(&nodes[..1], "127.0.0.2")["step"], 1);

    eventually("the other node has it", || bans(&nodes[1], "list")[0]["step"] == 1);
}

#[test]
fn a_new_node_catches_up_on_every_ban() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let [old] = fleet(&origin, &redis.patient(), MANUAL);
    for client in 0..600 {
        let order = format!(r#"{{"client": "127.1.{}.{}", "for": "1h"}}"#, client / 250, client % 250);
        let request = old.admin("POST", "/api/v1/bans").header("Content-Type", "application/json");
        assert_eq!(request.body(order).status(), 201);
    }

    let [new] = fleet(&origin, &redis.patient(), MANUAL);

    new.await_metric("tanggul_bans_active", 600.0);
    assert!(is_banned(&new, "127.1.2.99"));
}

#[test]
fn bans_from_both_sides_of_an_outage_meet_when_redis_comes_back_empty() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &redis.patient(), MANUAL);
    bans(&nodes[0], "add 127.0.0.2 --for 1h");
    redis.process.signal(Signal::KILL);
    assert!(!run(&nodes[1], "bans add 127.0.0.3 --for 1h").0);

    let redis = redis.restart();

    let new = fleet::<1>(&origin, &redis.patient(), MANUAL);
    for client in ["127.0.0.2", "127.0.0.3"] {
        await_banned(&nodes, client, true);
        await_banned(&new, client, true);
    }
}

#[test]
fn a_flushed_redis_is_refilled() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let [node] = fleet(&origin, &redis.patient(), MANUAL);
    let stored = || redis.run::<bool>("HEXISTS tanggul:v1:{fleet}:bans 127.0.0.2/32");
    bans(&node, "add 127.0.0.2 --for 1h");
    eventually("the ban is stored", stored);

    redis.run::<()>("FLUSHALL");

    eventually("the ban is stored again", stored);
}

#[test]
fn a_node_that_missed_a_lift_does_not_bring_the_ban_back_to_an_empty_redis() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &redis.patient(), MANUAL);
    let [stale, informed] = &nodes;
    bans(informed, "add 127.0.0.2 --for 1h");
    await_banned(&nodes, "127.0.0.2", true);
    redis.process.signal(Signal::KILL);
    assert!(!run(informed, "bans remove 127.0.0.2").0);

    // The stale node is the first to reach the empty Redis.
    informed.process.signal(Signal::STOP);
    let redis = redis.restart();
    eventually("the stale ban is stored", || redis.run("HEXISTS tanggul:v1:{fleet}:bans 127.0.0.2/32"));
    assert!(is_banned(stale, "127.0.0.2"));
    informed.process.signal(Signal::CONT);

    await_banned(&nodes, "127.0.0.2", false);
    assert!(redis.run::<String>("HGET tanggul:v1:{fleet}:bans 127.0.0.2/32").contains("lifted"));
}
