//! `key: reader`.

use std::sync::Arc;

use serde_json::json;
use tempfile::TempDir;
use test_case::test_case;

use super::{CARRIER, bans, served, shipped, site};
use crate::support::{Browser, Node, Reader, RedisServer, eventually, is_challenge};

const BY_READER: &str =
    "limits: {pages: {rate: 1/h, burst: 3, key: reader}}\nroutes: [{upstream: site, limits: [pages]}]";

fn with_cookie(node: &Node, address: &str) -> Reader {
    let mut reader = Reader::at(address);
    assert_eq!((reader.open(node, "/").status, reader.cookies.is_empty()), (200, false));
    reader
}

#[test_case("news")]
#[test_case("wordpress")]
fn a_crowd_reads_the_cached_home_page_with_no_challenge_and_keeps_its_connections(policy: &str) {
    let origin = site();
    let node = shipped(policy, &origin, "");
    let mut crowd = vec![Reader::at(CARRIER); 200];

    for _ in 0..3 {
        assert!(crowd.iter_mut().all(|reader| reader.send(node.get("/")).status == 200));
    }
    let request = node.get("/").from(CARRIER);
    let mut open: Vec<_> = (0..300).map(|_| request.connect().unwrap()).collect();

    assert!(open.iter_mut().all(|connection| connection.ask(&request).unwrap().status == 200));
    assert_eq!((bans(&node), origin.count()), (0.0, 1));
}

#[test_case("news")]
#[test_case("wordpress")]
fn a_crowd_gets_the_origins_pages_after_one_challenge_each_while_a_scraper_is_banned(policy: &str) {
    let origin = site();
    let node = shipped(policy, &origin, "");
    let (mut crowd, scraper) = (vec![Reader::at(CARRIER); 100], node.get("/missing").from(CARRIER));

    for round in 0..3 {
        for (number, reader) in crowd.iter_mut().enumerate() {
            assert_eq!(reader.open(&node, &format!("/articles/{round}-{number}")).status, 200);
        }
        assert_eq!((bans(&node), served(&scraper, 20)), (round.min(1).into(), 0));
    }

    assert_eq!(scraper.send().json()["error"], "banned");
    assert_eq!(Reader::at(CARRIER).open(&node, "/articles/late").status, 200);
    assert_eq!(crowd.iter().map(|reader| reader.challenges).max(), Some(1));
}

#[test]
fn a_browsers_quota_is_its_own_wherever_it_goes_and_no_challenge_renews_it() {
    let origin = site();
    let node = Node::start(&origin, BY_READER);
    let [mut one, mut other] = [(); 2].map(|()| with_cookie(&node, CARRIER));

    let statuses = ["127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5"].map(|address| {
        one.address = address.to_owned();
        one.send(node.get("/")).status
    });

    assert_eq!((statuses, other.send(node.get("/")).status), ([200, 200, 200, 429], 200));
    other.cookies.insert("tanggul_reader".into(), "01".repeat(32));
    assert_eq!(served(&other.dress(node.get("/")), 3), 1, "a forged cookie is the address");
    assert!(origin.received().iter().all(|request| request.header("cookie").is_none()));
}

#[test]
fn a_hoard_of_cookies_buys_eight_quotas_in_a_whole_fleet() {
    let (origin, redis) = (site(), RedisServer::start());
    let yaml = format!("{BY_READER}\nredis: {}\nshield: {{secrets: [{}]}}", redis.patient(), "s".repeat(32));
    let nodes = [(); 2].map(|()| Node::start(&origin, &yaml));
    redis.await_followers(2);
    let mut hoard: Vec<_> = (1..=40)
        .map(|n| Reader { address: CARRIER.into(), ..with_cookie(&nodes[0], &format!("127.0.{n}.1")) })
        .collect();

    let got: usize =
        hoard.iter().zip(nodes.iter().cycle()).map(|(reader, node)| served(&reader.dress(node.get("/")), 3)).sum();

    assert_eq!(got, 8 * 3);
    assert!(is_challenge(&hoard[39].send(nodes[1].get("/"))), "an honest holder of a free cookie can prove itself");
}

#[test]
fn a_ban_falls_on_one_browser_in_the_whole_fleet_outlives_a_restart_and_is_lifted_by_its_address() {
    let (origin, redis, folder) = (site(), RedisServer::start(), Arc::new(TempDir::new().unwrap()));
    let alone =
        format!("{BY_READER}\nbans: {{sustained_for: 0s, action: reject}}\nshield: {{secrets: [{}]}}", "s".repeat(32));
    let yaml = format!("{alone}\nredis: {}", redis.patient());
    let first = Node::start_in(folder.clone(), &origin, &format!("{yaml}\nstate_dir: state"));
    let second = Node::start(&origin, &yaml);
    redis.await_followers(2);
    let [offender, neighbour] = [(); 2].map(|()| with_cookie(&first, CARRIER));
    let is_banned = |node: &Node| offender.dress(node.get("/")).send().text().contains("\"banned\"");

    eventually("it is banned", || is_banned(&first));
    second.await_metric("tanggul_bans_active", 1.0);

    assert!(is_banned(&second));
    assert_eq!([neighbour.dress(second.get("/")).status(), second.get("/").from(CARRIER).status()], [200, 200]);
    eventually("it is written down", || {
        std::fs::read_to_string(first.path("state/bans.jsonl")).unwrap().contains("offender")
    });
    drop(first);
    let again = Node::start_in(folder, &origin, &format!("{alone}\nstate_dir: state"));
    let listed = again.admin("GET", "/api/v1/bans").send().json();
    assert_eq!(
        json!([listed[0]["client"], listed[0]["scope"], is_banned(&again)]),
        json!([CARRIER, "one browser", true])
    );
    assert!(again.command(&["bans", "remove", CARRIER]).status.success() && !is_banned(&again));
}

#[test]
fn a_ban_by_hand_stops_every_browser_at_the_address() {
    let origin = site();
    let node = Node::start(&origin, &format!("{BY_READER}\nbans: {{action: reject}}"));
    let mut reader = with_cookie(&node, CARRIER);

    assert!(node.command(&["bans", "add", CARRIER, "--for", "1h"]).status.success());

    assert_eq!([reader.send(node.get("/")).status, Reader::at(CARRIER).send(node.get("/")).status], [429, 429]);
}

#[test_case("news", "/articles/1/comments")]
#[test_case("wordpress", "/wp-comments-post.php")]
fn twelve_comments_close_commenting_and_reading_goes_on(policy: &str, path: &str) {
    let origin = site();
    let node = shipped(policy, &origin, "");
    let comment = node.request("POST", path).body("comment=first");

    assert_eq!(served(&comment, 12), 3);

    assert_eq!(comment.send().json()["error"], "banned");
    assert_eq!([node.get("/articles/1").status(), node.get("/?s=x").status()], [200, 200]);
    let listed = String::from_utf8(node.command(&["bans", "list"]).stdout).unwrap();
    assert!(listed.contains("127.0.0.1") && listed.contains("routes with the limit comments"), "{listed}");
}

#[test]
fn at_its_bound_a_crowds_idle_connections_make_room() {
    let origin = site();
    let node = Node::start(
        &origin,
        &format!("{}\nconnections: {{per_client: 8}}", BY_READER.replace("burst: 3", "burst: 9999")),
    );
    let request = with_cookie(&node, CARRIER).dress(node.get("/"));
    let connect = || request.connect().ok().and_then(|mut open| open.ask(&request).ok().map(|_| open));

    let mut open = Vec::new();
    eventually("it has had twenty", || {
        open.extend(connect());
        open.len() == 20
    });

    node.await_metric("tanggul_connections_open", 9.0);
}

#[test]
fn chromium_earns_its_own_quota_at_a_spent_address() {
    let (origin, mut browser) = (site(), Browser::start());
    let node = Node::start(&origin, &format!("{BY_READER}\nshield: {{challenge_bits: 8}}"));
    assert_eq!(served(&node.get("/"), 4), 3);

    browser.open(&format!("http://news.test:{}/story", node.listeners[0].port()));

    browser.until("document.querySelector('h1')?.textContent == 'News'");
    assert_eq!(node.metric(r#"tanggul_requests_total{decision="challenged"}"#), 1.0);
    browser.call("Network.deleteCookies", json!({"name": "tanggul_pass", "domain": "news.test", "path": "/"}));
    assert_eq!(browser.evaluate("fetch('/story').then(answer => answer.status)"), 200, "it outlasts its pass");
}

#[test]
fn chromium_with_no_cookies_gets_in_by_itself_when_its_address_has_quota_again() {
    let blocked = json!({"profile": {"default_content_setting_values": {"cookies": 2}}});
    let (origin, mut browser) = (site(), Browser::with_preferences(blocked));
    let node = Node::start(&origin, &BY_READER.replace("1/h", "5/m"));
    eventually("the address has run short", || node.get("/").status() == 429);

    browser.open(&format!("http://news.test:{}/story", node.listeners[0].port()));

    browser.until("document.querySelector('h1')?.textContent == 'News'");
    assert!(node.metric(r#"tanggul_requests_total{decision="challenged"}"#) >= 1.0);
}
