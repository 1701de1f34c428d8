//! What each action answers, and where its rule is named.

use serde_json::json;

use super::{GOOGLEBOT, as_browser, assert_says, node_with, try_offline, why};
use crate::support::{DnsServer, Origin};

#[test]
fn the_log_the_metrics_why_explain_and_replay_name_the_rule() {
    let origin = Origin::ok();
    let rules = "rules:
  - {name: trial, match: {user_agents: [curl]}, action: deny, dry_run: true}
  - {name: back_office, match: {paths: [/wp-admin], not: {networks: [192.0.2.0/24]}}, action: deny}
  - {name: trap, match: {exact: [/.env]}, ban: 1h}";
    let node = node_with(&origin, &[], &[rules, "bans: {action: reject}"]);

    assert_eq!(node.get("/wp-admin").for_client("192.0.2.1").header("User-Agent", "curl/8").status(), 200);
    let responses = ["/wp-admin", "/.env", "/"].map(|target| node.get(target).for_client("198.51.100.1").send());

    assert_eq!(responses.each_ref().map(|response| response.status), [403, 429, 429]);
    assert!(responses[1].number("retry-after") > 3500 && origin.count() == 1);
    let logged: Vec<_> =
        node.access_log(4).iter().map(|line| json!([line["decision"], line["rule"], line["dry_run"]])).collect();
    let expected = json!([
        ["allowed", "trial", ["trial"]],
        ["denied", "back_office", null],
        ["banned", "trap", null],
        ["banned", null, null]
    ]);
    assert_eq!(json!(logged), expected);
    for rule in ["trial", "back_office", "trap"] {
        assert_eq!(node.metric(&format!(r#"tanggul_rule_matches_total{{rule="{rule}"}}"#)), 1.0);
    }
    for (response, cause) in responses.iter().zip(["`back_office` denied it", "`trap` banned it", "by the rule `trap`"])
    {
        assert_says(&why(&node, response), &[cause]);
    }
    let explained = try_offline(&node, "explain", &["GET", "/WP-Admin/", "--ip", "198.51.100.1"]);
    assert_says(&explained, &["trial (line 2): not among its `user_agents`", "Rule back_office (line 3): deny", "403"]);
    assert_says(
        &try_offline(&node, "replay", &["access.log"]),
        &["trial, dry run 1 1", "back_office (1), trap (1)", "denied 1"],
    );
}

#[test]
fn a_redirect_and_a_response_reach_no_origin_and_spend_no_routes_limit() {
    let origin = Origin::ok();
    let rules = "rules:
  - {match: {hosts: [news.example]}, redirect: 'https://www.news.example{path}{query}'}
  - {match: {paths: [/app], user_agents: [Android]}, redirect: {to: 'https://store.example/', status: 302}}
  - {name: closed, match: {paths: [/shop]}, respond: {status: 503, page: closed.html, headers: {retry-after: 600}}}
  - {match: {exact: [/ads.json]}, respond: {body: '[]', headers: {content-type: application/json}}}
  - {match: {exact: [/ping]}, respond: 204}";
    let limited = "limits: {one: 1/h}\nroutes: [{upstream: site, limits: [one]}]";
    let node = node_with(&origin, &[("closed.html", b"<p>Back soon, {{request_id}}")], &[rules, limited]);

    let apex = |method| node.request(method, "/a%0d%0ab?c=<d>").header("Host", "News.Example").send();
    assert_eq!((apex("GET").status, apex("POST").status, apex("GET").header("cache-control")), (301, 308, None));
    assert_eq!(apex("GET").header("location"), Some("https://www.news.example/a%0d%0ab?c=%3Cd%3E"));
    let app = node.get("/app").header("User-Agent", "Android").send();
    assert_eq!((app.status, app.header("cache-control")), (302, Some("no-store")));
    let closed = node.get("/shop/cart").send();
    assert_eq!(
        (closed.status, closed.all("retry-after"), closed.header("cache-control")),
        (503, vec!["600"], Some("no-store"))
    );
    assert_eq!(closed.text(), format!("<p>Back soon, {}", closed.header("x-request-id").unwrap()));
    assert_says(&why(&node, &closed), &["`closed` answered it"]);
    let ads = node.get("/ads.json").send();
    assert_eq!((ads.json(), ads.all("content-type")), (json!([]), vec!["application/json"]));
    let mut connection = node.get("/").connect().unwrap();
    let in_turn = [node.get("/ping"), node.request("HEAD", "/shop"), node.get("/")];
    assert_eq!(in_turn.map(|request| connection.ask(&request).unwrap().status), [204, 503, 200]);
    assert_eq!(origin.count(), 1);
}

#[test]
fn a_browser_gets_the_operators_page_for_an_error_and_a_program_a_line() {
    let origin = Origin::ok();
    let lines = ["rules: [{match: {path_regex: [^/a]}, action: deny}]", "pages: {403: no.html, 502: no.html}"];
    let node = node_with(&origin, &[("no.html", b"<h1>Error {{status}}</h1>")], &lines);
    origin.stop();

    assert_eq!(
        ["/a", "/b"].map(|target| as_browser(node.get(target)).send().text()),
        ["<h1>Error 403</h1>", "<h1>Error 502</h1>"]
    );
    assert!(node.get("/a").send().text().starts_with("403 Forbidden"));
    assert_eq!(node.get(&"/a".repeat(5000)).status(), 414);
}

#[test]
fn a_rule_against_impostors_waits_for_dns_and_never_denies_on_an_open_claim() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    dns.host("192.0.2.1", "crawl-1.googlebot.com");
    let bots = format!("bots: {{verify: [google], resolvers: ['{}'], timeout: 20s}}", dns.address);
    let routes = "routes: [{name: crawlers, match: {verified_bot: true}, upstream: site}, {upstream: site}]";
    let node = node_with(
        &origin,
        &[],
        &[&bots, routes, "rules: [{name: fake, match: {bots: [google], verified_bot: false}, action: deny}]"],
    );
    let claim = |address| node.get("/").header("User-Agent", GOOGLEBOT).for_client(address).send();

    assert_eq!([claim("192.0.2.1").status, claim("192.0.2.1").status, claim("192.0.2.2").status], [200, 200, 403]);
    assert_eq!(node.metric(r#"tanggul_requests_total{route="crawlers",decision="allowed"}"#), 2.0);

    dns.set_failing(true);
    let open = claim("192.0.2.3");
    assert_eq!((open.status, claim("192.0.2.3").status), (503, 503));
    assert_says(&why(&node, &open), &["`fake`", "could not be checked"]);
}

#[test]
fn explain_shows_what_another_spelling_leaves_of_a_rule_and_a_routes_exception() {
    let origin = Origin::ok();
    let policy = "rules: [{name: search, match: {paths: [/search]}, action: allow, limits: [few]}]
limits: {few: 2/h}
routes: [{name: rest, match: {not: {paths: [/search]}}, upstream: site}, {upstream: site}]";
    let node = node_with(&origin, &[], &[policy]);
    let explain = |target| try_offline(&node, "explain", &["GET", target]);

    assert_says(&explain("/search"), &["search (line 1): allow, limit few", "rest (line 3): its `not` holds"]);
    assert_says(&explain("/SEARCH"), &["search (line 1): limit few"]);
}
