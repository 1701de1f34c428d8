//! Every way in which Redis fails, each under load.

use std::time::Duration;

use rustix::process::Signal;

use super::rig::{TWO_AN_HOUR, assert_global, assert_local, await_redis, config, fleet, under_load};
use crate::support::{Node, Origin, RedisServer, Wire, eventually, free_port, within};

const BEGAN: &str = "Redis is unavailable";
const ENDED: &str = "Redis is back";

/// Breaks and mends Redis under load, and checks all that an outage promises.
fn outage(fail: impl FnOnce(&RedisServer), mend: impl FnOnce(RedisServer) -> RedisServer) {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &format!("{{url: '{}', timeout: 1s}}", redis.url()), TWO_AN_HOUR);
    let waited = || nodes.iter().map(|node| node.metric("tanggul_redis_fallbacks_total")).sum::<f64>();
    let mut mended = None;

    let longest = under_load(&nodes, || {
        assert_global(&nodes, "127.0.0.2");

        fail(&redis);
        nodes.iter().for_each(|node| node.await_log(BEGAN));
        await_redis(&nodes, false);
        // Each steady client has one request under way, which may still be counted.
        for node in &nodes {
            let answered = node.metric("tanggul_requests_total");
            eventually("another is answered", || node.metric("tanggul_requests_total") > answered);
        }
        let before = waited();
        assert_local(&nodes, "127.0.0.3");
        assert_eq!(waited(), before, "no request waits for a Redis that is known to be down");

        mended = Some(mend(redis));
        let back = || nodes.iter().all(|node| node.metric("tanggul_redis_up") == 1.0);
        within(Duration::from_secs(5), "global limits are back", back);
        assert_global(&nodes, "127.0.0.4");
    });

    assert!(longest < Duration::from_secs(3), "a request waited {longest:?}");
    for node in &nodes {
        node.await_log(ENDED);
        let log = node.process.output();
        let about_redis = log.lines().skip_while(|line| !line.contains(BEGAN)).filter(|line| line.contains("Redis"));
        assert_eq!(about_redis.count(), 2, "{log}");
    }
}

fn obey(redis: RedisServer, words: &str) -> RedisServer {
    redis.run::<()>(words);
    redis
}

#[test]
fn a_killed_redis_leaves_local_limits_until_it_restarts() {
    outage(|redis| redis.process.signal(Signal::KILL), RedisServer::restart);
}

#[test]
fn a_frozen_redis_leaves_local_limits_until_it_thaws() {
    outage(
        |redis| redis.process.signal(Signal::STOP),
        |redis| {
            redis.process.signal(Signal::CONT);
            redis
        },
    );
}

#[test]
fn a_demoted_redis_leaves_local_limits_until_it_is_promoted() {
    outage(|redis| redis.run(&format!("REPLICAOF 127.0.0.1 {}", free_port())), |redis| obey(redis, "REPLICAOF NO ONE"));
}

#[test]
fn a_full_redis_leaves_local_limits_until_it_has_room() {
    outage(|redis| redis.run("CONFIG SET maxmemory 1"), |redis| obey(redis, "CONFIG SET maxmemory 0"));
}

#[test]
fn flushed_scripts_are_no_outage() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &redis.patient(), TWO_AN_HOUR);

    under_load(&nodes, || {
        for client in ["127.0.0.2", "127.0.0.3", "127.0.0.4"] {
            redis.run::<()>("SCRIPT FLUSH");
            assert_global(&nodes, client);
        }
    });

    for node in &nodes {
        assert_eq!(node.metric("tanggul_redis_fallbacks_total"), 0.0);
        assert!(!node.process.output().contains(BEGAN));
    }
}

#[test]
fn global_limits_resume_after_a_restart_between_two_requests() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &redis.patient(), TWO_AN_HOUR);
    assert_global(&nodes, "127.0.0.2");

    let redis = redis.restart();

    assert_eq!(nodes[0].get("/load").status(), 200);
    redis.await_followers(2);
    await_redis(&nodes, true);
    assert_global(&nodes, "127.0.0.3");
}

#[test]
fn a_node_starts_without_redis_and_joins_when_it_appears() {
    let (origin, port) = (Origin::ok(), free_port());
    let yaml = config(&format!("{{url: 'redis://127.0.0.1:{port}', timeout: 5s}}"), TWO_AN_HOUR);
    let nodes = [Node::start(&origin, &yaml), Node::start(&origin, &yaml)];
    assert_local(&nodes, "127.0.0.2");

    let _redis = RedisServer::start_on(port, "");

    await_redis(&nodes, true);
    assert_global(&nodes, "127.0.0.3");
}

#[test]
fn a_limit_that_needs_redis_answers_503_without_it() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let [node] = fleet(&origin, &redis.patient(), "limits: {quota: {rate: 9/h, on_redis_failure: refuse}}");
    assert_eq!(node.get("/").status(), 200);

    drop(redis);

    let response = node.get("/").send();
    assert_eq!((response.status, response.number("retry-after")), (503, 1));
    assert_eq!(response.json()["error"], "overloaded");
    assert_eq!(node.metric(r#"tanggul_requests_total{decision="shed"}"#), 1.0);
}

#[test]
fn a_quiet_spell_longer_than_the_servers_idle_timeout_is_no_failure() {
    let (origin, redis) = (Origin::ok(), RedisServer::start_on(free_port(), "timeout 3"));
    let nodes = fleet::<2>(&origin, &redis.patient(), TWO_AN_HOUR);

    std::thread::sleep(Duration::from_secs(5));

    assert_global(&nodes, "127.0.0.2");
    assert!(nodes.iter().all(|node| !node.process.output().contains(BEGAN)));
}

#[test]
fn global_limits_stay_on_while_one_call_in_fifty_is_slow() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let wire = Wire::to(redis.port);
    let [node] = fleet(&origin, &format!("{{url: '{}', timeout: 200ms}}", wire.url()), "limits: {quota: 100000/s}");

    wire.delay(50, Duration::from_millis(300));
    for _ in 0..40 {
        assert_eq!((node.get("/").statuses(10), node.metric("tanggul_redis_up")), (vec![200; 10], 1.0));
    }

    assert!(node.metric("tanggul_redis_fallbacks_total") > 0.0 && node.metric("tanggul_redis_calls_total") > 380.0);
    assert!(!node.process.output().split_once("admin on").unwrap().1.contains(BEGAN));
}
