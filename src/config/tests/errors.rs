//! What errors and warnings say, and what they keep to themselves.

use super::{assert_says, completed, errors, loaded, read};

#[test]
fn an_error_has_its_file_line_column_snippet_and_fix() {
    let expected = "\
test.yaml:5:23: error: unknown key `brust`
 5 |   search: {rate: 5/s, brust: 9}
   |                       ^^^^^
   = help: did you mean `burst`?

";
    assert_eq!(errors("limits:\n  search: {rate: 5/s, brust: 9}"), expected);
}

#[test]
fn all_errors_come_at_once_in_the_order_of_the_file_and_none_twice() {
    let yaml = "\
routes:
  - {upstream: sitte, limits: [broken, serch]}
limits:
  broken: {rate: fast}
  search: {rate: 5/s}
access: {deny: [10.0.0.0/40]}
bans: {action: tarpitt}";

    let report = errors(yaml);

    let places: Vec<&str> = report.lines().filter_map(|line| Some(line.split_once(": error")?.0)).collect();
    assert_eq!(places, ["5:16", "5:40", "7:18", "9:17", "10:16"].map(|place| format!("test.yaml:{place}")));
    assert_says(&report, &["did you mean `site`?", "did you mean `search`?", "did you mean `tarpit`?"]);
}

#[test]
fn an_empty_list_in_a_match_is_an_error_and_not_a_match_for_everything() {
    let report = errors("routes:\n  - upstream: site\n    match:\n      paths:\n");
    assert_says(&report, &["test.yaml:7:7", "this list is empty"]);
}

#[test]
fn a_huge_duration_or_message_is_an_error() {
    for huge in ["18446744073709551615s1000ms", "18446744 073709551 615s 1000ms", "584542046090y 19769615s 1000ms"] {
        assert_says(&errors(&format!("bans: {{forget_after: {huge}}}")), &["is not a duration"]);
    }
    assert_says(&errors(&format!("refusal: {{message: {}}}", "x".repeat(1025))), &["longer than 1 KiB"]);
}

#[test]
fn a_burst_of_zero_is_an_error_with_its_line() {
    assert_says(&errors("limits:\n  a: {rate: 5/s, burst: 0}"), &["test.yaml:5:25", "out of range"]);
}

#[test]
fn a_cost_above_any_burst_is_an_error_with_its_line() {
    let route = "routes: [{upstream: site, limits: [a], cost: 4}]";
    assert_says(&errors(&format!("limits: {{a: {{rate: 5/s, burst: 3}}}}\n{route}")), &["test.yaml:5:", "burst of 3"]);
    assert_says(&errors(&format!("limits: {{a: {{rate: 5/s, tiers: {{free: 2/s}}}}}}\n{route}")), &["tier `free`"]);
}

#[test]
fn a_tier_defined_twice_is_an_error_with_both_lines() {
    let report = errors("limits:\n  a:\n    rate: 5/s\n    tiers:\n      gold: 9/s\n      gold: 8/s");
    assert_says(&report, &["test.yaml:9:7", "duplicate key `gold`", "line 8"]);
}

#[test]
fn an_empty_file_names_each_required_section() {
    let report = read("# nothing yet\n").unwrap_err().to_string();
    assert_says(&report, &["`listeners` is missing", "`upstreams` is missing", "`routes` is missing"]);
}

#[test]
fn common_slips_are_named_with_their_fix() {
    for (yaml, fix) in [
        ("bans:\n\tafter: 3", "indent with spaces"),
        ("bans: {after:3}", "space after the colon"),
        ("routes: [{upstream: site, match: {paths: [search]}}]", "write `/search`"),
        ("routes: [{upstream: site, match: {paths: ['/a?b']}}]", "query: [name]"),
        ("routes:\n- upstream: site\n  match:\n    paths: /search, /find", "[/a, /b]"),
        ("routes: [{upstream: site, match: {paths: ['/articles/:id']}}]", "write `*`"),
        ("routes: [{upstream: site, match: {paths: ['/articles/{id}/comments']}}]", "write `*`"),
        ("routes: [{upstream: site, match: {query: [s&q]}}]", "each by itself"),
        ("routes: [{upstream: site, match: {hosts: [*.news.example]}}]", "in quotes"),
        ("routes: [{name: a, upstream: site}, {name: a, upstream: site}]", "duplicate route name"),
        ("limits: {a: {rate: 5/s, burst: 9, algorithm: fixed_window}}", "`burst` has no meaning"),
        ("limits: {a: {burst: 9}}", "`rate` is missing"),
        ("bots: {verify: [googel]}", "did you mean `google`?"),
        ("admin:\n  address:\u{a0}127.0.0.1:9480", "no-break space"),
        ("bans:\n\u{a0}\u{a0}after: 3", "no-break space"),
        ("```", "code fence"),
        ("---\nthreads: 2", "second YAML document"),
    ] {
        assert_says(&errors(yaml), &[fix]);
    }
}

#[test]
fn a_shadowed_route_is_a_warning() {
    let routes = |first: &str, second: &str| {
        let yaml = format!("routes:\n- {{upstream: site, match: {first}}}\n- {{upstream: site, match: {second}}}");
        loaded(&yaml).warnings.to_string()
    };
    assert_says(&routes("{paths: [/a]}", "{paths: [/A/b]}"), &["test.yaml:6:", "warning", "shadowed", "line 5"]);
    assert_says(&routes("{}", "{methods: [POST]}"), &["shadowed"]);
    assert_eq!(routes("{paths: [/a/b]}", "{paths: [/a]}"), "");
    assert_eq!(routes("{paths: [/a], methods: [POST]}", "{paths: [/a]}"), "");
    assert_eq!(routes("{paths: [/shop]}", "{paths: [/shopping]}"), "");
}

#[test]
fn what_is_legal_but_unlikely_is_a_warning() {
    let key = format!("api_keys: {{keys: [{{name: a, sha256: '{}', tier: gold}}]}}", "ab".repeat(32));
    for (yaml, warning) in [
        ("limits: {spare: 5/s}", "`spare` is unused"),
        ("limits: {a: {rate: 5/s, key: 'cookie:id'}}\nroutes: [{upstream: site, limits: [a]}]", "can make up"),
        ("client_ip: {trusted_proxies: [0.0.0.0/0]}", "every peer is trusted"),
        ("bots: {verify: [duckduckgo]}", "can never be verified"),
        (&key, "no limit lists the tier `gold`"),
    ] {
        assert_says(&loaded(yaml).warnings.to_string(), &[warning]);
    }
}

#[test]
fn no_report_repeats_a_secret_even_when_the_fault_is_beside_it() {
    const SECRET: &str = "0123456789abcdef0123";
    for yaml in [
        "redis: {url: 'redis://user:SECRET@host:port'}",
        "redis: {url: 'redis://user:SECRET@127.0.0.1', timeout: soon}",
        "redis: {url: 'redis://127.0.0.1', password: SECRET, prefx: a}",
        "redis:\n  url: redis://127.0.0.1\n  pasword: SECRET",
        "redis:\n  url: redis://127.0.0.1\n  password: *SECRET",
        "redis:\n  url: redis://127.0.0.1\n  password: [a, SECRET]",
        "admin: {address: nowhere, token: 'a, SECRET'}",
        "admin: {\"address\": \"nowhere\", \"token\": \"SECRET\"}",
        "admin: {token:SECRET}",
        "shield: {mode: atuo, secrets: [the first of the secrets, SECRET]}",
        "shield:\n  secrets: [SECRET, short]",
        "admin:\n  token:SECRET",
        "admin:\n  token: SECRET\n  token: SECRET",
        "api_keys: {keys: [{name: a, sha256: SECRET}]}",
        "api_keys: {keys: [{name: a, sha256: SECRET, teir: b}]}",
        "api_keys: {keys: [{name: a, key: tg_SECRET}]}",
        "api_keys: {keys: [tg_SECRET]}",
        "routes: [{upstream: sight, request_headers: {set: {Authorization: Bearer SECRET}}}]",
    ] {
        let report = errors(&yaml.replace("SECRET", SECRET));
        assert!(!report.contains(SECRET), "{report}");
    }
    let config = loaded(&format!("admin: {{token: {SECRET}}}\nredis: 'redis://:{SECRET}@127.0.0.1'")).config;
    assert!(!format!("{config:?}").contains(SECRET));
}

#[test]
fn a_report_holds_nothing_that_a_terminal_would_obey() {
    let report = read(&completed("threads: \"\\e[2J\" # \u{202e}")).unwrap_err().to_string();
    assert!(!report.contains(['\u{1b}', '\u{202e}']), "{report:?}");
}
