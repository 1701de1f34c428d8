//! Purges, on one node and across a fleet.

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::support::RedisServer;

fn purge(node: &Node, url: &str, prefix: bool) -> Response {
    let order = json!({"url": url, "prefix": prefix}).to_string();
    node.admin("POST", "/api/v1/purge").header("Content-Type", "application/json").body(order).send()
}

/// Fetches each `host/path`, and says which were hits.
fn hits<const N: usize>(node: &Node, urls: [&str; N]) -> [bool; N] {
    urls.map(|url| {
        let (host, target) = url.split_at(url.find('/').unwrap());
        is_hit(&node.get(target).header("Host", host).send())
    })
}

/// Two nodes, of which the second is known to hear the first's purges.
fn pair(origin: &Origin, redis: &RedisServer) -> [Node; 2] {
    let yaml = format!("redis: {}\n{CACHING}", redis.patient());
    let nodes = [(); 2].map(|()| Node::start(origin, &yaml));
    eventually("the fleet is in touch", || {
        purge(&nodes[0], "/nothing", false).status == 200 && nodes[1].metric("tanggul_cache_purges_total") > 0.0
    });
    nodes
}

#[test]
fn a_purge_by_url_takes_every_variant_of_that_url_alone() {
    let origin = numbering("Cache-Control: max-age=600\nVary: Accept-Language");
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {drop_query: [ref]}}]");
    let urls = ["a.example/1", "a.example:81/1", "a.example/10", "a.example/1?page=2", "b.example/1"];
    let english = node.get("/1").header("Host", "a.example").header("Accept-Language", "en");
    hits(&node, urls);
    english.send();

    let answer = purge(&node, "https://A.example/1?ref=mail", false);

    assert_eq!(answer.json(), json!({"purged": "a.example/1?ref=mail", "fleet": false}));
    assert_eq!(hits(&node, urls), [false, false, true, true, true]);
    assert!(!is_hit(&english.send()));
    assert_eq!(hits(&node, urls), [true; 5]);
}

#[test]
fn a_purge_takes_a_prefix_or_a_path_on_every_host() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, CACHING);
    let urls =
        ["a.example/news/1", "a.example/news/2?page=2", "a.example/sport", "b.example/news/1", "b.example/sport"];
    hits(&node, urls);

    purge(&node, "http://a.example/news/", true);
    assert_eq!(hits(&node, urls), [false, false, true, true, true]);

    purge(&node, "/sport", false);
    assert_eq!(hits(&node, urls), [true, true, false, true, false]);
}

#[test]
fn what_is_not_a_url_is_refused_and_no_client_can_purge() {
    let origin = Origin::new(|request| reply(if request.method == "GET" { 200 } else { 405 }, FRESH, ""));
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    assert_eq!(purge(&node, "ftp://localhost/", true).status, 400);
    assert_eq!(node.request("PURGE", "/").status(), 405);

    assert!(is_hit(&node.get("/").send()));
}

#[test]
fn a_page_that_was_being_fetched_during_a_purge_is_not_kept() {
    for prefix in [false, true] {
        let (latch, wait) = Latch::new();
        let origin = scripted(move |number, _| {
            wait();
            reply(200, FRESH, number.to_string())
        });
        let node = Node::start(&origin, CACHING);
        let early = Crowd::send(&node, node.get("/page"), 1);
        await_count(&origin, 1);

        purge(&node, "localhost/page", prefix);
        let late = Crowd::send(&node, node.get("/page"), 1);
        latch.open();

        assert_eq!([early.bodies(), late.bodies()], [["1"], ["2"]]);
    }
}

#[test]
fn a_purged_page_does_not_stand_in_for_a_failing_origin() {
    let origin = numbering("Cache-Control: max-age=60, stale-if-error=600\nAge: 100");
    let node = Node::start(&origin, CACHING);
    node.get("/page").send();
    origin.stop();

    purge(&node, "localhost/page", false);

    assert_eq!(node.get("/page").status(), 502);
}

#[test]
fn a_purge_reaches_the_other_nodes() {
    let (origin, redis) = (numbering(FRESH), RedisServer::start());
    let [first, second] = pair(&origin, &redis);
    hits(&second, ["a.example/page", "a.example/news/1", "a.example/kept"]);

    assert_eq!(purge(&first, "a.example/page", false).json()["fleet"], true);
    purge(&first, "a.example/news", true);

    eventually("the prefix is purged", || hits(&second, ["a.example/news/1"]) == [false]);
    assert_eq!(hits(&second, ["a.example/page", "a.example/kept"]), [false, true]);
}

#[test]
fn a_node_that_was_out_of_touch_catches_up_on_purges() {
    let (origin, redis) = (numbering(FRESH), RedisServer::start());
    let [first, second] = pair(&origin, &redis);
    hits(&second, ["a.example/page", "a.example/kept"]);

    second.process.signal(Signal::STOP);
    redis.run::<u64>("CLIENT KILL TYPE normal");
    eventually("the purge is announced", || purge(&first, "a.example/page", false).status == 200);
    second.process.signal(Signal::CONT);

    eventually("the page is purged", || hits(&second, ["a.example/page"]) == [false]);
    assert_eq!(hits(&second, ["a.example/kept"]), [true]);
}

#[test]
fn a_node_that_missed_more_purges_than_redis_keeps_empties_its_cache() {
    let (origin, redis) = (numbering(FRESH), RedisServer::start());
    let [_first, second] = pair(&origin, &redis);
    let stream = redis.run::<Vec<String>>("KEYS *purges*").remove(0);
    hits(&second, ["a.example/page"]);

    second.process.signal(Signal::STOP);
    redis.run::<u64>("CLIENT KILL TYPE normal");
    redis.run::<()>(&format!("EVAL for\ti=1,1000\tdo\tredis.call('XADD',KEYS[1],'*','json','')end 1 {stream}"));
    second.process.signal(Signal::CONT);

    eventually("the cache is emptied", || hits(&second, ["a.example/page"]) == [false]);
}

#[test]
fn a_purge_that_the_fleet_cannot_hear_is_an_error_but_applies_here() {
    let (origin, redis) = (numbering(FRESH), RedisServer::start());
    let [node, _] = pair(&origin, &redis);
    hits(&node, ["a.example/page"]);

    drop(redis);

    assert_eq!(purge(&node, "a.example/page", false).status, 503);
    assert_eq!(hits(&node, ["a.example/page"]), [false]);
}

#[test]
fn the_command_purges_and_says_what() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, CACHING);
    let urls = ["a.example/news/1", "a.example/sport", "a.example/sports"];
    hits(&node, urls);

    let prefix = node.command(&["purge", "http://a.example/news/", "--prefix"]);
    let exact = node.command(&["purge", "http://a.example/sport"]);

    assert!(prefix.stdout.starts_with(b"Purged a.example/news/*") && exact.status.success(), "{prefix:?}");
    assert_eq!(hits(&node, urls), [false, false, true]);
    assert_eq!(node.command(&["purge", "ftp://a.example/"]).status.code(), Some(1));
}
