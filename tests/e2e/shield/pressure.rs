//! What each client gets once pressure has raised the shield.

use std::time::Duration;

use super::{Site, cookie_of, hold_a_place, in_background, is_challenge, page, press};
use crate::support::{RedisServer, eventually};

const ONE_PLACE: &str = "max_concurrent: 1, max_wait: 25s";

#[test]
fn readers_from_before_keep_their_place_while_a_stranger_is_challenged() {
    let site = Site::start();
    let node = site.node_with_budget(ONE_PLACE, "shield: {mode: auto}");
    let cookie = cookie_of(&page(&node, "/", "127.0.0.2").send());
    for _ in 0..2 {
        // Requests closer together are one visit.
        std::thread::sleep(Duration::from_millis(1100));
        page(&node, "/", "127.0.0.2").header("Cookie", &cookie).send();
    }
    press(&node);

    let by_address = in_background(page(&node, "/a", "127.0.0.2"));
    let by_cookie = in_background(page(&node, "/b", "127.0.0.3").header("Cookie", &cookie));
    node.await_metric("tanggul_origin_waiting", 3.0);
    let stranger = page(&node, "/c", "127.0.0.4").send();
    site.open();

    assert!(is_challenge(&stranger) && cookie_of(&stranger).starts_with("tanggul_wait="));
    assert_eq!([by_address, by_cookie].map(|reader| reader.join().unwrap()), [200, 200]);
    node.await_log("the shield is raised");
    assert_eq!(node.metric(r#"tanggul_shield_requests_total{class="known",outcome="admitted"}"#), 2.0);
    assert_eq!(node.metric(r#"tanggul_shield_requests_total{class="stranger",outcome="challenged"}"#), 1.0);
    assert_eq!(node.metric(r#"tanggul_requests_total{decision="challenged"}"#), 1.0);
    let log = node.access_log(8);
    let line = log.iter().find(|line| line["decision"] == "challenged").unwrap();
    assert_eq!((&line["shield"], &line["status"]), (&"stranger".into(), &503.into()));
    node.await_log("the shield has stood down");
}

#[test]
fn a_stranger_gets_a_stale_copy_before_a_challenge() {
    let site = Site::start();
    let node = site.node_with_budget("max_concurrent: 1, max_wait: 0s", "shield: {mode: always}");
    node.get("/stale").send();
    node.await_metric("tanggul_origin_in_flight", 0.0);
    hold_a_place(&node);

    eventually("the copy is given out stale", || {
        assert_eq!(page(&node, "/stale", "127.0.0.4").send().text(), "<h1>News</h1>");
        node.metric(r#"tanggul_shield_requests_total{outcome="stale"}"#) > 0.0
    });
    assert_eq!(node.request("HEAD", "/stale").from("127.0.0.4").status(), 200);
    assert_eq!(site.origin.received().iter().filter(|seen| seen.target == "/stale").count(), 1);
}

#[test]
fn feeds_apis_and_robots_txt_get_a_plain_503_and_nobody_is_banned() {
    let site = Site::start();
    let yaml = "shield: {mode: always}\nbans: {after: 1, sustained_for: 0s}";
    let node = site.node_with_budget("max_concurrent: 1, max_wait: 0s", yaml);
    let held = hold_a_place(&node);
    let ask = |target| page(&node, target, "127.0.0.4");

    let post = node.request("POST", "/").from("127.0.0.4").header("Accept", "text/html");
    for request in
        [ask("/robots.txt"), ask("/feed"), ask("/a.rss"), ask("/api/1"), ask("/").header("X-Api-Key", "x"), post]
    {
        let response = request.send();
        assert!(response.status == 503 && response.number("retry-after") >= 1 && !is_challenge(&response));
    }
    assert_eq!(ask("/").statuses(20), [503; 20]);

    site.open();
    held.join().unwrap();
    node.await_metric("tanggul_origin_in_flight", 0.0);
    assert_eq!((ask("/feed").status(), node.metric("tanggul_bans_active")), (200, 0.0));
}

#[test]
fn a_floods_signature_is_logged_with_both_shares_and_reaches_the_fleet() {
    let (site, redis) = (Site::start(), RedisServer::start());
    let yaml = format!("shield: auto\nredis: {}", redis.patient());
    let [flooded, other] = [(); 2].map(|()| site.node_with_budget("max_concurrent: 1, max_wait: 0s", &yaml));
    let reader = flooded.get("/").header("User-Agent", "reader");
    let mut connection = reader.connect().unwrap();
    for _ in 0..450 {
        connection.ask(&reader).unwrap();
        std::thread::sleep(Duration::from_millis(15));
    }
    hold_a_place(&flooded);

    let bot = |node: &crate::support::Node| node.get("/").from("127.0.0.5").header("User-Agent", "flood");
    let mut connection = bot(&flooded).connect().unwrap();
    eventually("the other node has the signature", || {
        (0..50).for_each(|_| assert_eq!(connection.ask(&bot(&flooded)).unwrap().status, 503));
        other.metric("tanggul_shield_signatures") == 1.0
    });

    flooded.await_log(r#"in 100% of the excess and 0.00% of usual traffic: user_agent="flood""#);
    let state = other.admin("GET", "/api/v1/shield").send().json();
    assert_eq!(state["signatures"][0]["description"], r#"user_agent="flood""#);
    super::order(&other, "always");
    assert_eq!(bot(&other).from("127.0.0.6").status(), 200, "a suspect is served while there is room");
    assert_eq!(other.metric(r#"tanggul_shield_requests_total{class="suspect"}"#), 1.0);

    let id = state["signatures"][0]["id"].as_str().unwrap();
    assert!(String::from_utf8_lossy(&other.command(&["status"]).stdout).contains(id));
    let added = other.command(&["rules", "add", "flood", "--for", "1h", "--signature", id, "--action", "deny"]);
    assert!(String::from_utf8_lossy(&added.stdout).contains(r#"user_agent="flood""#), "{added:?}");
    eventually("the rule reaches the flooded node", || bot(&flooded).status() == 403);
    assert_eq!(other.get("/").header("User-Agent", "reader").status(), 200);
}
