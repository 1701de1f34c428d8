//! Challenges by rule, and by a route's budget for newcomers. The shield is off in all of these.

use super::{GOOGLEBOT, as_browser, assert_says, node_with, why};
use crate::support::{Browser, DnsServer, Node, Origin, RedisServer, Reply, Request, eventually};

const EASY: &str = "shield: {challenge_bits: 8}";
const DIRECT: &str = "client_ip: {}";
const IS_IN: &str = "document.querySelector('h1')?.textContent == 'News'";
const THREE_NEWCOMERS: &str = "routes: [{name: site, upstream: site, newcomers: 3/h}]";

fn news() -> Origin {
    Origin::new(|_| Reply::new(200, "<h1>News</h1>").header("Content-Type", "text/html"))
}

fn url(node: &Node, target: &str) -> String {
    format!("http://news.test:{}{target}", node.listeners[0].port())
}

fn is_challenged(request: Request) -> bool {
    let response = as_browser(request).send();
    response.status == 503 && response.text().contains("const challenge")
}

#[test]
fn a_browser_solves_a_rules_challenge_once_for_the_fleet_and_then_meets_the_next_rule() {
    let (origin, redis, mut browser) = (news(), RedisServer::start(), Browser::start());
    let rules = "rules: [{name: check, action: challenge}, {match: {paths: [/admin]}, action: deny}]";
    let redis_line = format!("redis: {}", redis.patient());
    let [first, second] = [(); 2].map(|()| node_with(&origin, &[], &[rules, EASY, DIRECT, &redis_line]));

    browser.open(&url(&first, "/search?q=banjir"));
    browser.until(IS_IN);

    assert_eq!(origin.received()[0].target, "/search?q=banjir");
    browser.open(&url(&second, "/admin"));
    browser.until("document.body.textContent.includes('403')");
    assert_eq!(second.metric(r#"tanggul_requests_total{decision="challenged"}"#), 0.0);
    let program = first.get("/").send();
    assert_eq!(program.status, 403);
    assert_says(&why(&first, &program), &["Decision challenged", "`check`"]);
}

#[test]
fn a_browser_without_scripts_is_told_what_a_rules_challenge_needs() {
    let origin = news();
    let node = node_with(&origin, &[], &["rules: [{action: challenge}]", DIRECT]);
    let mut browser = Browser::start();
    browser.call("Emulation.setScriptExecutionDisabled", serde_json::json!({"value": true}));

    browser.open(&url(&node, "/"));

    browser.until("document.getElementById('say')?.textContent.includes('JavaScript')");
    browser.screenshot("challenge-by-rule");
    assert_eq!(browser.evaluate("document.querySelector('meta[http-equiv=refresh]') === null"), true);
}

#[test]
fn addresses_that_ask_once_share_a_budget_while_readers_and_crawlers_pass() {
    let (origin, dns) = (news(), DnsServer::start());
    dns.host("192.0.2.1", "crawl-1.googlebot.com");
    let bots = format!("bots: {{verify: [google], resolvers: ['{}'], timeout: 20s}}", dns.address);
    let node = node_with(&origin, &[], &[THREE_NEWCOMERS, &bots]);
    let first = as_browser(node.get("/")).for_client("198.51.100.1").send();
    let cookie = first.header("set-cookie").unwrap().split(';').next().unwrap();
    assert_eq!(first.header("x-ratelimit-limit"), None);

    let scraper = |n: usize| node.get(&format!("/articles/{n}")).for_client(&format!("10.{n}.0.1"));
    assert_eq!((0..100).filter(|n| is_challenged(scraper(*n))).count(), 98);

    let program = scraper(100).send();
    assert!(program.status == 429 && program.number("retry-after") > 0);
    assert_says(&why(&node, &program), &["`newcomers` budget"]);
    for request in [
        as_browser(node.get("/")).for_client("203.0.113.1").header("Cookie", cookie),
        node.get("/").for_client("192.0.2.1").header("User-Agent", GOOGLEBOT),
        node.get("/logo.png").for_client("203.0.113.2"),
    ] {
        assert_eq!(request.statuses(5), [200; 5]);
    }
    assert!((101..200).filter(|n| is_challenged(scraper(*n).header("Cookie", cookie))).count() > 90);
    assert_eq!(node.metric("tanggul_bans_active"), 0.0);
}

#[test]
fn a_new_reader_gets_in_by_the_challenge_when_the_fleets_budget_is_spent() {
    let (origin, redis, mut browser) = (news(), RedisServer::start(), Browser::start());
    let redis_line = format!("redis: {}", redis.patient());
    let [first, second] = [(); 2].map(|()| node_with(&origin, &[], &[THREE_NEWCOMERS, EASY, DIRECT, &redis_line]));
    let mut addresses = (2..250).map(|n| format!("127.0.0.{n}"));
    for node in [&first, &second] {
        eventually("the budget is spent", || is_challenged(node.get("/").from(&addresses.next().unwrap())));
    }
    assert!(origin.count() <= 5, "each node may run one ahead of Redis");

    browser.open(&url(&second, "/articles/1"));

    browser.until(IS_IN);
    assert_eq!(second.metric(r#"tanggul_shield_solutions_total{result="accepted"}"#), 1.0);
}
