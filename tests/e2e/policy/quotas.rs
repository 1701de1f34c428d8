//! Limits on routes, on one node and on two.

use super::{BEHIND_PROXY, limited, passes};
use crate::support::{Node, Origin, RedisServer, free_port};

#[test]
fn no_spelling_of_a_path_escapes_its_quota() {
    let origin = Origin::ok();
    let node = Node::start(
        &origin,
        "
        limits: {search: 1/h}
        bans: {enabled: false}
        routes:
          - {upstream: site, match: {paths: [/static]}}
          - {upstream: site, match: {paths: [/search]}, limits: [search]}
          - {upstream: site}",
    );

    assert_eq!(node.get("/search").status(), 200);
    for target in ["/search?page=2", "//search", "/%73earch", "/static/../search", "/search/..%2fstatic/x"] {
        assert_eq!(node.get(target).status(), 429, "{target}");
    }
    assert_eq!([node.get("/static/x").status(), node.get("/searching").status()], [200, 200]);
}

#[test]
fn fifty_requests_at_once_spend_only_what_was_allowed() {
    let origin = Origin::ok();
    let node = Node::start(
        &origin,
        "
        limits: {strict: 5/h, loose: 100/d}
        bans: {enabled: false}
        routes:
          - {upstream: site, match: {paths: [/both]}, limits: [loose, strict]}
          - {upstream: site, limits: [loose]}",
    );

    std::thread::scope(|scope| (0..50).for_each(|_| drop(scope.spawn(|| node.get("/both").status()))));

    assert_eq!(origin.count(), 5);
    assert_eq!(node.get("/").send().number("x-ratelimit-remaining"), 94);
}

#[test]
fn routes_share_a_limit_and_each_pays_its_cost() {
    let origin = Origin::ok();
    let node = Node::start(
        &origin,
        "
        limits: {shared: 10/h}
        routes:
          - {upstream: site, match: {paths: [/a]}, limits: [shared], cost: 4}
          - {upstream: site, match: {paths: [/b]}, limits: [shared]}",
    );

    assert_eq!([passes(&node.get("/a"), 3), passes(&node.get("/b"), 3)], [2, 2]);
}

#[test]
fn a_flood_of_new_addresses_stays_within_the_cap_and_frees_no_offender() {
    let origin = Origin::ok();
    let node = limited(&origin, "2/h", &[BEHIND_PROXY, "max_tracked_keys: 50"]);
    let offender = node.get("/").for_client("203.0.113.7");
    assert_eq!(offender.statuses(3), [200, 200, 429]);

    let mut connection = offender.connect().unwrap();
    for n in 0..250 {
        assert_eq!(connection.ask(&node.get("/").for_client(&format!("10.0.0.{n}"))).unwrap().status, 200);
    }

    assert!(node.metric("tanggul_tracked_keys") <= 50.0);
    assert_eq!(offender.status(), 429);
}

#[test]
fn two_nodes_share_one_budget_through_redis() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let section = format!("redis: {{url: '{}', timeout: 2s}}", redis.url());
    let nodes = [(); 2].map(|()| limited(&origin, "5/h", &[&section]));
    nodes.iter().for_each(|node| node.await_metric("tanggul_redis_up", 1.0));

    let statuses: Vec<u16> = (0..8).map(|turn| nodes[turn % 2].get("/").status()).collect();

    assert_eq!(statuses, [200, 200, 200, 200, 200, 429, 429, 429]);
    assert_eq!(nodes[1].metric(r#"tanggul_limit_refusals_total{limit="only",layer="global"}"#), 2.0);
}

#[test]
fn with_redis_absent_at_start_local_limits_hold_until_it_comes() {
    let (origin, port) = (Origin::ok(), free_port());
    let node = limited(&origin, "3/h", &[&format!("redis: {{url: 'redis://127.0.0.1:{port}', timeout: 2s}}")]);

    assert_eq!(node.get("/").statuses(4), [200, 200, 200, 429]);
    assert_eq!((node.metric("tanggul_redis_up"), node.admin("GET", "/readyz").status()), (0.0, 200));

    let _redis = RedisServer::start_on(port, "");
    node.await_metric("tanggul_redis_up", 1.0);
}
