//! What `explain` says of one request.

use super::{ACME, GOOGLEBOT, KEY, Trial, assert_says, complaint};

#[test]
fn it_names_the_route_the_limits_and_why_earlier_routes_were_passed_over() {
    let trial = Trial::new(
        "
        limits: {general: {rate: 5/s, burst: 30}, search: {rate: 30/m, key: subnet, algorithm: sliding_log}}
        routes:
          - {name: post, match: {methods: [POST]}, upstream: site}
          - {name: api, match: {hosts: [api.example]}, upstream: site}
          - {name: search, match: {paths: [/search]}, upstream: site, limits: [general, search], cost: 2}",
    );
    assert_says(
        &trial.explain(&["get", "https://news.example/%53earch?q=x", "--ip", "198.51.100.7"]),
        &[
            "post (line 3): not among its `methods`",
            "api (line 4): not among its `hosts`",
            "is matched as /search",
            "Route search (line 5)",
            "general base 5/s, burst 30, token_bucket 2 client 198.51.100.7 refusals can earn a ban",
            "search base 30/m, sliding_log 2 subnet 198.51.100.0/24",
        ],
    );
}

#[test]
fn a_listed_key_shows_its_holder_and_tier_and_an_unlisted_one_is_anonymous() {
    let trial = Trial::limited("{rate: 5/s, tiers: {partner: 50/s}}", &format!("api_keys: {{keys: [{ACME}]}}"));
    let with_key = |key: &str| trial.explain(&["GET", "/", "--header", &format!("X-API-Key: {key}")]);
    assert_says(&with_key(KEY), &["API key acme", "Tier partner", "only partner 50/s, burst 50", "client acme"]);
    assert_says(&with_key("other"), &["is not listed", "only base 5/s", "client 192.0.2.1"]);
}

#[test]
fn no_key_cookie_parameter_or_password_is_printed() {
    let limit = r#"{rate: 5/s, key: [client, "header:x-api-key", "cookie:id", "query:token"]}"#;
    let trial = Trial::limited(limit, &format!("api_keys: {{keys: [{ACME}]}}"));
    for key in [KEY, "unlisted-secret"] {
        let (header, cookie) = (format!("X-API-Key: {key}"), format!("Cookie: id={key}"));
        let url = format!("https://{key}:{key}@news.example/?token={key}");
        let said = trial.explain(&["GET", &url, "-H", &header, "-H", &cookie]);
        assert_says(&said, &["Host news.example", "header:x-api-key + cookie:id + query:token"]);
        let refused = complaint(&mut trial.command("explain", &["GET", "/", "-H", key]));
        assert!(!said.contains(key) && !refused.contains(key), "{said}\n{refused}");
    }
}

#[test]
fn it_says_whose_word_is_taken_for_the_clients_address() {
    let trial = Trial::limited("5/s", "client_ip: {trusted_proxies: [10.0.0.0/8]}");
    let from = |peer| trial.explain(&["GET", "/", "--ip", peer, "-H", "X-Forwarded-For: 2001:db8::7"]);
    assert_says(&from("10.0.0.1"), &["Client 2001:db8::/64 (named in x-forwarded-for by the trusted proxy 10.0.0.1)"]);
    assert_says(&from("192.0.2.9"), &["Client 192.0.2.9", "its x-forwarded-for is ignored"]);
}

#[test]
fn a_crawler_is_ordinary_until_it_is_taken_as_verified() {
    let (trial, agent) = (Trial::limited("5/s", "bots: {verify: [google]}"), format!("User-Agent: {GOOGLEBOT}"));
    assert_says(&trial.explain(&["GET", "/", "-H", &agent]), &["claims to be google", "only base 5/s"]);
    assert_says(&trial.explain(&["GET", "/", "-H", &agent, "--verified"]), &["Tier verified_bot", "exempt from: only"]);
    assert_says(&trial.explain(&["GET", "/", "--verified"]), &["--verified changes nothing"]);
}

#[test]
fn it_says_what_happens_to_a_request_that_meets_no_limit() {
    let trial = Trial::new(
        "
        access: {allow: [192.0.2.8], deny: [192.0.2.9]}
        api_keys: {usage_path: /a/usage}
        routes: [{match: {paths: [/a]}, upstream: site}]",
    );
    for (url, peer, outcome) in [
        ("/a", "192.0.2.1", "meets no limit"),
        ("news.example/a?next=http://other.example/b", "192.0.2.8", "skips every limit"),
        ("/a", "192.0.2.9", "403"),
        ("/b", "192.0.2.1", "404"),
        ("/a/usage", "192.0.2.1", "the node answers itself"),
    ] {
        assert_says(&trial.explain(&["GET", url, "--ip", peer]), &[outcome]);
    }
}

#[test]
fn a_mistyped_request_is_shown_the_right_form() {
    let trial = Trial::limited("5/s", "");
    assert_says(&complaint(&mut trial.command("explain", &["/search", "GET"])), &["the method comes first"]);
    assert_says(&complaint(&mut trial.command("explain", &["GET", "ftp://a/b"])), &["write the URL like"]);
}
