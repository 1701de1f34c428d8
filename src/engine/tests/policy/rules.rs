//! What rules do, and under which spellings.

use proptest::prelude::*;
use test_case::test_case;

use super::paths::respelt;
use super::{Site, seeded};
use crate::engine::Decision::{Allowed, Banned, Challenged, Denied, Limited};
use crate::engine::{BotStatus, Cause};

const KEYS: &str = "api_keys: {keys: [{name: a, sha256: hash-of-gold, tier: gold}, {name: b, sha256: hash-of-plain}]}";

#[test]
fn tier_limits_and_dry_runs_let_the_search_go_on_and_allow_ends_it() {
    let site = Site::ruled(
        "{name: dry, action: deny, dry_run: true}, {name: tier, tier: gold}, {name: slow, limits: [two]},
         {name: open, match: {paths: [/open]}, action: allow}, {name: rest, action: deny}, {name: never, action: allow}",
        "limits: {two: {rate: 1/h, tiers: {gold: 2/h}}}",
    );
    assert_eq!(site.get("/").rules(), ["dry", "tier", "slow", "rest"]);
    assert_eq!(site.get("/open").rules(), ["dry", "tier", "slow", "open"]);
    assert_eq!((site.get("/").decision(), site.get("/open").passes(5)), (Denied, 2));
}

#[test]
fn a_keys_tier_comes_before_a_rules() {
    let site =
        Site::limited("{rate: 1/h, tiers: {gold: 5/h, carrier: 3/h}}", &format!("{KEYS}\nrules: [{{tier: carrier}}]"));
    assert_eq!(["gold", "plain", "none"].map(|key| site.get("/").header("X-Api-Key", key).passes(9)), [5, 3, 3]);
}

#[test]
fn a_verified_crawler_meets_only_the_limits_of_rules_that_name_crawlers() {
    let more = "bots: {verify: google}\nlimits: {one: {rate: 1/h, ban: false}, two: {rate: 2/h, ban: false}}";
    let site = Site::ruled("{limits: [one]}, {match: {bots: [search]}, limits: [two]}", more);
    let crawler = site.get("/").header("User-Agent", "Googlebot");
    crawler.dns_says(BotStatus::Verified);
    assert_eq!(crawler.passes(5), 2);
}

#[test_case("{paths: [/xmlrpc.php]}")]
#[test_case("{exact: [/xmlrpc.php]}")]
#[test_case("{extensions: [php]}")]
#[test_case(r"{path_regex: ['^/xmlrpc\.php$']}")]
#[test_case(r"{path_regex: ['^/.*XMLRPC\.php$']}")]
fn no_spelling_escapes_a_denial(condition: &str) {
    let site = Site::ruled(&format!("{{match: {condition}, action: deny}}"), "");
    for target in [
        "/xmlrpc.php?a=.jpg",
        "//xmlrpc.php",
        "/XMLRPC.PHP",
        "/%78mlrpc%2ephp",
        "/xmlrpc.php/",
        "/xmlrpc.php/a.jpg",
        "/xmlrpc.php%2fa%0a",
        "/xmlrpc.php;a.jpg",
        "/a/%2e%2e/xmlrpc.php",
        "/a\\..\\xmlrpc.php",
        "/xmlrpc.php/..%2fa",
        "http://news.example/xmlrpc.php#a",
    ] {
        assert_eq!(site.get(target).decision(), Denied, "{target}");
    }
    assert_eq!(site.get("/xmlrpc.phpx").decision(), Allowed);
}

#[test_case("{match: {paths: [/public]}, action: allow}, {action: deny}")]
#[test_case("{match: {path_regex: ['^/public/']}, action: allow}, {action: deny}")]
#[test_case("{match: {not: {paths: [/public]}}, action: deny}")]
#[test_case("{match: {not: {path_regex: ['^/public/']}}, action: deny}")]
fn no_spelling_of_another_path_meets_an_allow_or_a_not(rules: &str) {
    let site = Site::ruled(rules, "");
    for target in ["/public/a", "/public/", "/public/A%20b/", "/secret/../public/a", "/public/index.php/a"] {
        assert_eq!(site.get(target).decision(), Allowed, "{target}");
    }
    for target in
        ["/secret/..%2fpublic/a", "/public/..%2fsecret", "/public/%2e%2e/secret", "/public/..;/secret", "/PUBLIC/a"]
    {
        assert_eq!(site.get(target).decision(), Denied, "{target}");
    }
}

#[test_case("tier: gold")]
#[test_case("action: allow")]
fn no_spelling_escapes_the_limits_of_a_rule_that_also_grants(grant: &str) {
    let rule = format!("{{name: search, match: {{paths: [/search]}}, {grant}, limits: [few]}}");
    let limits = "limits: {few: {rate: 2/h, tiers: {gold: 4/h}, ban: false}}";
    for target in ["/SEARCH", "/search/..%2fa", "/a/..%2fsearch"] {
        assert_eq!(Site::ruled(&rule, limits).get(target).passes(9), 2, "{target}");
        assert_eq!(
            Site::ruled(&format!("{rule}, {{action: deny}}"), limits).get(target).decision(),
            Denied,
            "{target}"
        );
    }
    assert_eq!(Site::ruled(&rule, limits).get("/other").passes(9), 9);
}

#[test]
fn an_exception_by_ending_is_not_met_by_what_follows_a_script() {
    let site = Site::ruled(
        "{match: {paths: [/wp-admin], not: [{extensions: [css]}, {paths: [/wp-admin/api.php/open]}]}, action: deny}",
        "",
    );
    let decisions = ["a.css", "api.php/open", "options.php/a.css", "options.php;.css"]
        .map(|rest| site.get(format!("/wp-admin/{rest}")).decision());
    assert_eq!(decisions, [Allowed, Allowed, Denied, Denied]);
}

#[test]
fn a_script_with_an_odd_name_is_still_a_script() {
    let site = Site::ruled("{match: {paths: [/uploads], extensions: [php]}, action: deny}", "");
    for name in ["a;.php/x", "a%3b.php/x", "a;.%70hp", "a%5c..%5c..%5cb.php/x"] {
        assert_eq!(site.get(format!("/uploads/{name}")).decision(), Denied, "{name}");
    }
}

#[test]
fn a_path_too_long_for_regular_expressions_meets_no_route() {
    let (with, without) = (
        Site::ruled("{match: {path_regex: a$}, action: deny}", ""),
        Site::ruled("{match: {paths: /a}, action: deny}", ""),
    );
    let routes = |site: &Site, len| site.get(format!("/{}", "b".repeat(len))).routes().len();
    assert_eq!([routes(&with, 8191), routes(&with, 8192), routes(&without, 8192)], [1, 0, 1]);
}

#[test]
fn a_trap_bans_for_its_length_even_with_bans_off() {
    let site = Site::ruled("{name: trap, match: {exact: [/.env]}, ban: 1h}", "bans: {enabled: false}");
    let (verdict, ban) = site.get("/.env").judge();
    assert_eq!((verdict.decision, ban.unwrap().rule()), (Banned, Some("trap")));
    site.wait(3599.0);
    assert_eq!([site.get("/").decision(), site.get("/.env").decision()], [Banned; 2]);
    site.wait(2.0);
    assert_eq!(site.get("/").decision(), Allowed);
}

#[test]
fn a_trap_only_denies_those_whom_a_ban_would_wrong() {
    let more = format!("{KEYS}\naccess: {{allow: 10.0.0.1}}\nclient_ip: {{trusted_proxies: 10.0.0.2}}");
    let site = Site::ruled("{match: {exact: [/.env]}, ban: 1h}", &more);
    let trap = || site.get("/.env");
    for visit in [
        trap().from("10.0.0.1"),
        trap().from("10.0.0.2"),
        trap().header("X-Api-Key", "gold"),
        trap().header("Sec-Fetch-Site", "cross-site"),
        trap().header("Sec-Fetch-Dest", "image"),
        trap().header("Accept", "image/webp,*/*"),
        trap().header("Sec-Purpose", "prefetch"),
        trap().header("X-Moz", "prefetch"),
        trap().header("Next-Router-Prefetch", "1"),
        trap().header("Host", "news.example").header("Referer", "http://other.example/"),
    ] {
        let (verdict, ban) = visit.judge();
        assert_eq!((verdict.decision, ban), (Denied, None));
    }
}

#[test]
fn keys_and_allowed_networks_go_past_a_challenge_to_the_next_rule() {
    let site = Site::ruled(
        "{action: challenge}, {match: {paths: [/a]}, action: deny}",
        &format!("{KEYS}\naccess: {{allow: 10.0.0.1}}"),
    );
    for (target, after) in [("/", Allowed), ("/a", Denied)] {
        let visits =
            [site.get(target), site.get(target).from("10.0.0.1"), site.get(target).header("X-Api-Key", "plain")];
        assert_eq!(visits.map(|visit| visit.decision()), [Challenged, after, after]);
    }
}

#[test]
fn no_block_list_shuts_out_a_trusted_proxy_and_no_proxy_opens_the_back_office() {
    let more = "lists: {private: [10.0.0.0/8], office: [192.0.2.0/24]}\nclient_ip: {trusted_proxies: 10.0.0.2}";
    let rules =
        "{match: {lists: [private]}, action: deny}, {match: {paths: [/admin], not: {lists: [office]}}, action: deny}";
    for site in [Site::ruled(rules, more), Site::ruled(rules, &format!("{more}\naccess: {{deny_lists: private}}"))] {
        let proxy = |target| site.get(target).from("10.0.0.2");
        let visits = [proxy("/"), proxy("/admin"), proxy("/").header("X-Forwarded-For", "10.0.0.3")];
        assert_eq!(visits.map(|visit| visit.decision()), [Allowed, Denied, Denied]);
    }
}

#[test]
fn between_access_and_its_lists_the_longest_prefix_wins() {
    let site = Site::ruled(
        "",
        "lists: {a: [10.0.0.0/8, 10.1.1.0/24], b: [10.1.0.0/16]}\naccess: {deny_lists: a, allow_lists: b, allow: 10.1.1.1}",
    );
    let decisions =
        ["10.0.0.1", "10.1.0.1", "10.1.1.2", "10.1.1.1"].map(|client| site.get("/").from(client).decision());
    assert_eq!(decisions, [Denied, Allowed, Denied, Allowed]);
}

#[test]
fn guessing_keys_spends_the_guessers_budget_and_no_shared_one() {
    let site = Site::new(&format!(
        "{KEYS}\nlimits: {{own: 3/h, shared: {{rate: 2/h, key: all}}}}
routes: [{{match: {{paths: [/v1]}}, upstream: site, limits: [own, shared], require_key: true}}, {{upstream: site}}]"
    ));
    let guess = |target| site.get(target).header("X-Api-Key", "guess").send();
    for target in ["/v1", "/V1/a", "/v1/..%2fopen"] {
        assert_eq!((guess(target).decision, guess("/open").decision), (Denied, Allowed), "{target}");
    }
    assert_eq!((guess("/v1").decision, guess("/v1").cause), (Limited, None));
    assert_eq!(site.get("/v1").from("10.0.0.1").send().cause, Some(Cause::NoKey));
    assert_eq!(site.get("/v1").header("X-Api-Key", "plain").passes(3), 2);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_denial_holds_wherever_a_routes_limits_do(a in respelt("wp-admin"), b in respelt("users"), rest in r"(/|a|\.\.|%2f|%2e|;){0,5}") {
        let site = Site::new(
            "rules: [{match: {paths: [/wp-admin]}, action: deny, dry_run: true}, {match: {path_regex: ['^/wp-admin(/|$)']}, action: deny}]
routes: [{name: guarded, match: {paths: [/wp-admin]}, upstream: site}, {upstream: site}]",
        );
        let visit = site.get(a + &b + &rest);
        prop_assert_eq!(visit.rules().len(), if visit.routes().contains(&"guarded") { 2 } else { 0 });
    }
}
