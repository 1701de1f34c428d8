//! The proof-of-work page and its solutions.

use super::{Site, cookie_of, is_challenge, page, press};
use crate::support::{Browser, Node, RedisServer, solution};

const EASY: &str = "shield: {mode: always, challenge_bits: 8}";

/// Fetches a challenge, and returns the target that redeems it.
fn solve(node: &Node, from: &str) -> String {
    solution(&page(node, "/", from).send())
}

#[test]
fn chromium_solves_the_challenge_under_pressure_and_returns_to_the_page() {
    let (site, mut browser) = (Site::start(), Browser::start());
    let node = site.node_with_budget("max_concurrent: 1, max_wait: 25s", "shield: {mode: auto}");
    let url = format!("http://news.test:{}/story?id=7", node.listeners[0].port());
    press(&node);

    browser.call("Page.navigate", serde_json::json!({"url": url}));

    node.await_metric(r#"tanggul_shield_solutions_total{result="accepted"}"#, 1.0);
    site.open();
    browser.until("document.querySelector('h1')?.textContent == 'News'");
    assert_eq!(browser.evaluate("location.href"), url);
    assert_eq!(node.metric(r#"tanggul_requests_total{decision="challenged"}"#), 1.0);
    assert!(node.metric(r#"tanggul_shield_requests_total{class="vouched",outcome="admitted"}"#) >= 1.0);
}

#[test]
fn the_page_shows_its_progress_and_loads_nothing_else() {
    let (site, mut browser) = (Site::start(), Browser::start());
    let node = site.node("shield: {mode: always, challenge_bits: 24}");

    browser.open(&format!("http://{}/", node.listeners[0]));

    browser.screenshot("challenge");
    assert_eq!(browser.evaluate("document.querySelector('progress').max"), 8);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
}

#[test]
fn a_solution_earns_its_own_client_one_pass() {
    let site = Site::start();
    let node = site.node(EASY);
    let solution = node.request("POST", &solve(&node, "127.0.0.2"));

    let [thief, owner, again] = ["127.0.0.3", "127.0.0.2", "127.0.0.2"].map(|from| solution.clone().from(from).send());

    assert_eq!([thief.status, owner.status, again.status], [403, 200, 403]);
    assert_eq!(site.origin.count(), 0);
    assert_eq!(page(&node, "/", "127.0.0.2").header("Cookie", &cookie_of(&owner)).status(), 200);
    assert_eq!(node.metric(r#"tanggul_shield_solutions_total{result="rejected"}"#), 2.0);
}

#[test]
fn a_solution_is_redeemed_once_in_the_whole_fleet_and_its_pass_works_everywhere() {
    let (site, redis) = (Site::start(), RedisServer::start());
    let [first, second] = site.pair(&redis, EASY);
    let solution = solve(&first, "127.0.0.2");

    let [redeemed, again] = [&second, &first].map(|node| node.request("POST", &solution).from("127.0.0.2").send());

    assert_eq!([redeemed.status, again.status], [200, 403]);
    assert_eq!(page(&first, "/", "127.0.0.2").header("Cookie", &cookie_of(&redeemed)).status(), 200);
}

#[test]
fn a_challenge_is_never_stored_and_a_route_can_do_without() {
    let site = Site::start();
    let routes =
        "routes: [{match: {paths: [/embed]}, upstream: site, challenge: false}, {upstream: site, cache: true}]";
    let node = Node::start(&site.origin, &format!("{EASY}\n{routes}"));

    let challenge = page(&node, "/cached", "127.0.0.2").send();

    assert!(is_challenge(&challenge) && challenge.number("retry-after") >= 1);
    assert_eq!(challenge.header("cache-control"), Some("no-store"));
    assert_eq!(node.get("/cached").status(), 200);
    assert_eq!(page(&node, "/embed", "127.0.0.2").status(), 200);
}

#[test]
fn programs_that_never_claimed_to_be_a_browser_are_served_while_there_is_room() {
    let site = Site::start();
    let node = site.node(EASY);

    for (agent, accept) in [
        ("Mozilla/5.0", "application/rss+xml, text/html;q=0.5"),
        ("facebookexternalhit/1.1", "text/html"),
        ("WhatsApp/2.23", "text/html"),
        ("Mozilla/5.0 (compatible; Discordbot/2.0; +https://discordapp.com)", "text/html"),
        ("curl/8.5.0", "text/html"),
    ] {
        assert_eq!(node.get("/rss.php").header("User-Agent", agent).header("Accept", accept).status(), 200, "{agent}");
    }
}

#[test]
fn the_61st_reader_behind_one_address_gets_in() {
    let site = Site::start();
    let node = site.node(EASY);

    for _ in 0..61 {
        let pass = cookie_of(&node.request("POST", &solve(&node, "127.0.0.2")).from("127.0.0.2").send());

        assert_eq!(page(&node, "/", "127.0.0.2").header("Cookie", &pass).status(), 200);
    }
}

#[test]
fn a_pass_serves_three_addresses_and_no_pool() {
    let site = Site::start();
    let node = site.node(EASY);
    let pass = cookie_of(&node.request("POST", &solve(&node, "127.0.0.2")).from("127.0.0.2").send());

    let statuses =
        [2, 3, 4, 5, 2].map(|host| page(&node, "/", &format!("127.0.0.{host}")).header("Cookie", &pass).status());

    assert_eq!(statuses, [200, 200, 200, 503, 200]);
}
