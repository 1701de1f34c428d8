//! The shipped policies, as their users meet them.

use std::sync::Arc;

use tempfile::TempDir;

use super::{GOOGLEBOT, passes};
use crate::support::{DnsServer, Node, Origin, RedisServer, tanggul};

const NEWS: &str = include_str!("../../../conf/tanggul.yaml");

/// A shipped file with each text replaced, so that it stays on loopback.
fn shipped(origin: &Origin, file: &str, changes: &[(&str, &str)]) -> Node {
    let upstream = origin.url();
    let local =
        [("0.0.0.0:8080", "127.0.0.1:0"), ("127.0.0.1:9480", "127.0.0.1:0"), ("http://127.0.0.1:3000", &upstream)];
    let yaml = local.iter().chain(changes).fold(file.to_owned(), |yaml, (old, new)| {
        assert!(yaml.contains(old), "the file no longer has {old}");
        yaml.replace(old, new)
    });
    Node::start(origin, &yaml)
}

fn news(origin: &Origin, dns: &DnsServer) -> Node {
    let bots = format!("\nbots:\n  resolvers: ['{}']\n  timeout: 20s\n", dns.address);
    let changes = [("trusted_proxies: []", "trusted_proxies: [127.0.0.1]"), ("\nbots:\n", &bots)];
    shipped(origin, NEWS, &changes)
}

#[test]
fn with_only_an_upstream_search_is_cut_off_before_articles() {
    let origin = Origin::ok();
    let arguments = ["run", "--upstream", &origin.url(), "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];
    let node = Node::launch(tanggul().args(arguments), Arc::new(TempDir::new().unwrap()));

    let searches = node.get("/search?q=flood").statuses(15);

    assert!(searches.starts_with(&[200; 10]) && searches.contains(&429), "{searches:?}");
    assert_eq!(node.get("/articles/1").statuses(5), [200; 5]);
    node.await_log(r#""route":"search","decision":"limited","limit":"search""#);
}

#[test]
fn each_kind_of_page_has_its_own_budget() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    let node = news(&origin, &dns);

    for (method, target, budget) in [
        ("GET", "/", Some("30")),
        ("GET", "/articles/1", Some("30")),
        ("GET", "/?s=flood", Some("10")),
        ("GET", "/search/x.css", Some("10")),
        ("POST", "/articles/1/comments", Some("3")),
        ("POST", "/poll", Some("2")),
        ("POST", "/login", Some("5")),
        ("GET", "/images/a.jpg", Some("600")),
        ("GET", "/robots.txt", None),
        ("GET", "/robots.txt/x", Some("30")),
    ] {
        assert_eq!(node.request(method, target).send().header("x-ratelimit-limit"), budget, "{method} {target}");
    }
}

#[test]
fn partner_and_enterprise_keys_get_their_larger_budgets() {
    let origin = Origin::ok();
    let entry = |tier: &str| {
        let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, tier.as_bytes()));
        format!("{{name: {tier}, sha256: '{hash}', tier: {tier}}}")
    };
    let keys = format!("keys: [{}, {}]", entry("partner"), entry("enterprise"));
    let node = shipped(&origin, NEWS, &[("keys: []", &keys)]);

    let budget = |key| node.get("/articles/1").header("X-API-Key", key).send().number("x-ratelimit-limit");

    assert_eq!(["partner", "enterprise", "made-up"].map(budget), [500, 5000, 30]);
}

#[test]
fn hopping_between_neighbouring_addresses_buys_few_votes() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    let node = news(&origin, &dns);
    let vote = |address: &str| node.request("POST", "/vote").for_client(address).status();

    let statuses: Vec<u16> = (1..=40).map(|n| vote(&format!("203.0.113.{n}"))).collect();

    assert!(statuses.starts_with(&[200; 15]) && statuses.contains(&429), "{statuses:?}");
    assert_eq!(vote("198.51.100.1"), 200);
}

#[test]
fn a_real_googlebot_reads_freely_and_a_forged_one_does_not() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    dns.host("192.0.2.1", "crawl-1.googlebot.com");
    let node = news(&origin, &dns);
    let crawl = |address| node.get("/articles/1").header("User-Agent", GOOGLEBOT).for_client(address);

    assert_eq!(passes(&crawl("192.0.2.1"), 80), 80);
    assert!((0..500).any(|_| crawl("203.0.113.7").status() == 429));
}

#[test]
fn the_api_gateway_gives_anonymous_callers_sixty_and_believes_only_cloudflare() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let url = format!("\"{}\"\n  timeout: 2s", redis.url());
    let changes = [("\"${REDIS_URL:-redis://127.0.0.1:6379}\"", &*url), ("103.21.244.0/22", "127.0.0.1")];
    let node = shipped(&origin, include_str!("../../../conf/api-gateway.yaml"), &changes);
    let export = || node.get("/v1/exports").header("CF-Connecting-IP", "203.0.113.7");

    let first = export().send();
    assert_eq!([first.number("x-ratelimit-limit"), first.number("x-ratelimit-remaining")], [60, 50]);
    assert!(export().statuses(9).contains(&429));
    assert_eq!(export().from("127.0.0.2").status(), 200);
}
